package simulation

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// The nodes of the scenarios' pool.
const nodeA, nodeB = model.Node, "n3"

var (
	patch      = hookScript{text: "patch", takes: time.Second, downFor: time.Second}
	patchNight = rollFlags{postDrain: patch, restore: true, maxDown: 1}
)

// playRolls has a pool of two nodes, each with a pod. The oracle judges every step.
func playRolls(t *testing.T, steps func(scene)) {
	synctest.Test(t, func(t *testing.T) {
		w := newPoolWorld(2)
		defer func() {
			if result := w.Close(); len(result.Violations) > 0 || t.Failed() {
				t.Errorf("%s\n%s", strings.Join(result.Violations, "\n"), w.oracle.transcript())
			}
		}()
		w.deploy(model.App{Name: "web", Replicas: 2, Grace: 5 * time.Second, StopsIn: time.Second})
		time.Sleep(2 * time.Second)
		steps(scene{w, t})
		w.recoverRolls()
	})
}

func (s scene) exit(run *rollRun) error {
	s.t.Helper()
	select {
	case <-run.done:
	case <-time.After(2 * longEnough):
		s.t.Fatalf("%s has not ended: it waits for %q", run.name, s.waitsOf(run))
	}
	return run.err
}

func (s scene) rollsThrough(flags rollFlags) {
	s.t.Helper()
	s.must(s.exit(s.startRoll(flags)))
}

// reaches returns within a millisecond of a target's entering the step.
func (s scene) reaches(run *rollRun, step events.RollStep) {
	s.t.Helper()
	for began := time.Now(); s.rollOf(run).Tally(step) == 0; time.Sleep(time.Millisecond) {
		if time.Since(began) > longEnough {
			s.t.Fatalf("no target of %s has reached the step %s", run.name, step)
		}
	}
}

func (s scene) wantClosed(node string, closed bool) {
	s.t.Helper()
	if standing := s.standings()[node]; standing.Closed != closed {
		s.t.Fatalf("%s is %+v, want closed %t", node, standing, closed)
	}
}

func (s scene) wantReached(what string, count int) {
	s.t.Helper()
	defer s.oracle.lock()()
	if got := s.oracle.reached[what]; got != count {
		s.t.Errorf("%q was reached %d times, want %d", what, got, count)
	}
}

func (s scene) drainsByHand(node string) {
	s.t.Helper()
	s.ends(s.start(command{Policy: events.Policy{Act: true}, node: node}), events.Complete, events.Confirmed)
}

var slowly = host{latency: 10 * time.Millisecond}

var rollScenarios = map[string]func(scene){
	"a pod that tolerates every taint keeps a roll from exit 0": func(s scene) {
		s.deploy(model.App{Name: "tolerant", Replicas: 1, Tolerant: true, Grace: time.Second})
		time.Sleep(time.Second)
		if s.exit(s.startRoll(rollFlags{nodes: []string{nodeA, nodeB}})) == nil {
			s.t.Error("it exits 0")
		}
	},
	"a node that joins the pool is drained too": func(s scene) {
		run := s.startRoll(rollFlags{})
		s.reaches(run, events.StepDrain)
		s.kube.AddNode()
		s.must(s.exit(run))
		s.wantClosed("n4", true)
	},
	"no hook runs on a verdict from before a suspension": func(s scene) {
		run := s.startRoll(rollFlags{postDrain: patch, on: slowly})
		s.reaches(run, events.StepPostDrain)
		run.freeze(10 * time.Second)
		s.must(s.restore())
		s.deploy(model.App{Name: "late", Replicas: 1, Grace: time.Second})
		s.must(s.exit(run))
		s.wantReached("fact queue", 1)
	},
	"a rerun is admitted afresh": func(s scene) {
		run := s.startRoll(patchNight)
		s.reaches(run, events.StepPostDrain)
		run.interrupt()
		_ = s.exit(run)
		s.must(s.restore())
		s.kube.SetCordon(nodeB, true)
		limited := patchNight
		limited.timeout = 5 * time.Second
		if err := s.exit(s.startRoll(limited)); !errors.Is(err, fsm.ErrRollOverdue) {
			s.t.Errorf("it ends with %v", err)
		}
		s.wantClosed(nodeA, false)
	},
	"a corrected hook inherits the node of an interrupted one": func(s scene) {
		run := s.startRoll(patchNight)
		s.reaches(run, events.StepPostDrain)
		run.interrupt()
		_ = s.exit(run)
		corrected := patchNight
		corrected.postDrain.text = "corrected"
		s.rollsThrough(corrected)
		s.wantClosed(nodeA, false)
	},
	"a node that was drained by hand stays closed": func(s scene) {
		s.drainsByHand(nodeA)
		s.rollsThrough(rollFlags{restore: true})
		s.wantClosed(nodeA, true)
		s.wantClosed(nodeB, false)
	},
	"an admission that came to nothing does not claim a later drain's node": func(s scene) {
		flags := rollFlags{restore: true, on: slowly}
		run := s.startRoll(flags)
		s.reaches(run, events.StepDrain)
		run.crash()
		time.Sleep(time.Minute)
		s.drainsByHand(nodeA)
		s.rollsThrough(flags)
		s.wantClosed(nodeA, true)
	},
	"a node that was reopened just after its admission is not left closed": func(s scene) {
		s.kube.SetCordon(nodeA, true)
		run := s.startRoll(rollFlags{restore: true, on: slowly})
		s.reaches(run, events.StepDrain)
		s.kube.SetCordon(nodeA, false)
		s.must(s.exit(run))
		s.wantClosed(nodeA, false)
	},
	"a roll that wakes does not reopen a later drain's node": func(s scene) {
		run := s.startRoll(rollFlags{postDrain: patch, restore: true, on: slowly})
		s.reaches(run, events.StepPostDrain)
		time.Sleep(patch.takes / 2)
		s.kube.SetCordon(nodeA, false)
		s.reaches(run, events.StepRestore)
		time.Sleep(slowly.latency)
		s.rolls.setBack(run.process)
		run.freeze(20 * time.Second)
		time.Sleep(slowly.latency)
		s.drainsByHand(nodeA)
		s.must(s.exit(run))
		s.wantClosed(nodeA, true)
	},
	"a rerun goes on without a node that never returned": func(s scene) {
		flags := rollFlags{postDrain: patch, restore: true, expectReboot: true, rebootTimeout: 10 * time.Second}
		flags.postDrain.fault, flags.postDrain.faultyOn = hookBricks, nodeA
		if err := s.exit(s.startRoll(flags)); !errors.Is(err, fsm.ErrRollOverdue) {
			s.t.Errorf("it ends with %v", err)
		}
		s.kube.DeleteNode(nodeA)
		s.rollsThrough(flags)
		s.wantReached("fact leave-out", 1)
	},
	"a node that was replaced needs no reopening": func(s scene) {
		s.rollsThrough(rollFlags{postDrain: patch, restore: true, expectReplacement: true})
	},
	"a complete roll with a name runs no hook again": func(s scene) {
		named := patchNight
		named.name = "night"
		s.rollsThrough(named)
		s.rollsThrough(named)
		s.wantReached("hook passes", 2)
	},
}

func TestRollScenarios(t *testing.T) {
	for name, steps := range rollScenarios {
		t.Run(name, func(t *testing.T) { playRolls(t, steps) })
	}
}
