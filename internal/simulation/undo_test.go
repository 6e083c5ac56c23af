package simulation

import (
	"slices"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
)

// stalled starts a gentle drain whose replacement has no place, and returns once its pod is detached.
func (s scene) stalled(timeout time.Duration) *invocation {
	s.t.Helper()
	s.cluster.SetFull(true)
	run := s.start(command{Policy: gentleCommand.Policy, timeout: timeout})
	s.heldAfter(3*time.Second, events.ReasonReplacementNotReady)
	s.detached(1)
	return run
}

// status loads the first drain as a command that may not act does.
func (s scene) status() events.Verdict {
	s.t.Helper()
	p := s.spawn("status", host{}, false)
	defer p.crash()
	unlock := s.oracle.lock()
	id := s.oracle.drains[0].ID()
	unlock()
	j, err := p.engine.Current(p.ctx, id)
	s.must(err)
	return j.Drain.Verdict()
}

func (s scene) due(want ...events.ActionKind) {
	s.t.Helper()
	var got []events.ActionKind
	for _, change := range s.status().Owed {
		if change.Due {
			got = append(got, change.Kind)
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the undos of %q are due, want %q", got, want)
	}
}

func TestWhatAnObserverLeavesOwedIsPaidByWhoeverMayAct(t *testing.T) {
	payers := map[string]func(scene){
		"serve":   func(s scene) { s.serve(host{}) },
		"restore": func(s scene) { s.must(s.restore()) },
		"drain":   func(s scene) { s.start(drainCommand) },
	}
	changes := map[events.Orchestrator]events.ActionKind{events.Kubernetes: events.ActionDetach, events.Nomad: events.ActionMigrate}
	for name, pay := range payers {
		for orchestrator, change := range changes {
			t.Run(name+" on "+string(orchestrator), func(t *testing.T) {
				play(t, orchestrator, web, func(s scene) {
					s.cluster.SetFull(true)
					run := s.start(command{Policy: gentleCommand.Policy, timeout: 2 * time.Second})
					time.Sleep(time.Second)
					run.crash()
					time.Sleep(2 * time.Second)
					s.due(change)
					pay(s)
					time.Sleep(3 * time.Second)
					s.due()
					s.cluster.SetFull(false)
				})
			})
		}
	}
}

func TestAnUndoOutlastsAnOutage(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		replica := s.serve(host{})
		s.stalled(6 * time.Second).crash()
		replica.cutOff(time.Minute)
		time.Sleep(50 * time.Second)
		s.detached(1)
		if owed := s.status().Owed; !slices.ContainsFunc(owed, func(c events.Change) bool { return c.Due && c.Fault != "" }) {
			t.Fatalf("the failure is not shown: %+v", owed)
		}
		time.Sleep(longEnough)
		s.detached(0)
		s.due()
	})
}

// The oracle requires the intent.
func TestAnotherStoresDetachmentIsPutBackThroughTheLog(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.kube.DetachBy("another-store")
		s.detached(1)
		s.serve(host{})
		time.Sleep(longEnough)
		s.detached(0)
		s.due()
	})
}
