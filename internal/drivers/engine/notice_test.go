package engine

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

func marked() port.MachineState {
	return port.MachineState{Resolved: port.Resolved{Target: node.Target, UID: "a"}, Closed: true, Marked: true}
}

// notice opens a drain, and gives it the observations.
func (p process) notice(t *testing.T, machine port.MachineState, observations ...events.Event) *journal.Journal {
	t.Helper()
	standing, err := p.Notice(t.Context(), machine)
	if must(t, err); standing != port.InProgress {
		t.Fatalf("the standing is %d", standing)
	}
	j, err := p.latest(t.Context(), events.Opened{Cluster: "default", Target: node.Target, UID: "a"})
	must(t, err)
	_, err = j.Append(t.Context(), observations, time.Now())
	must(t, err)
	return j
}

func TestAMarkTakenBackBeforeTheFirstReadCancels(t *testing.T) {
	j := start(t, t.TempDir(), "a").notice(t, marked(), port.Target(events.TargetState{Rev: 2}))
	if j.Drain.State() != events.Cancelled {
		t.Fatal(j.Drain.State())
	}
}

func TestAnAttestedNodeThatComesBackIsNotDrained(t *testing.T) {
	p, machine := start(t, t.TempDir(), "a"), marked()
	pod := events.Workload{UID: "u", Host: "n", Phase: events.PhaseRunning}
	machine.Live, machine.Unreachable = []events.Workload{pod}, true
	j := p.notice(t, machine, port.Workload(pod), port.Host(events.Host{Name: "n", Unreachable: true, Fenced: true}))
	must(t, p.run(t.Context(), j.Drain.Opened().ID))
	if standing, err := p.Notice(t.Context(), machine); standing != port.Drained {
		t.Fatalf("while it is off: %d, %v", standing, err)
	}
	machine.Unreachable = false
	if next := p.notice(t, machine); next.Drain.State().Ended() {
		t.Fatal("no new drain")
	}
}

func TestAProvenPodStaysAccountedForInLaterDrains(t *testing.T) {
	p, machine := start(t, t.TempDir(), "a"), marked()
	pod := events.Workload{UID: "u", Phase: events.PhaseVanished}
	machine.Live, machine.Seen = []events.Workload{pod}, []events.Event{port.Workload(pod)}
	pod.Phase = events.PhaseStopped
	must(t, p.run(t.Context(), p.notice(t, machine, port.Workload(pod)).Drain.Opened().ID))
	late := machine
	late.Live = append(late.Live, events.Workload{UID: "late"})
	must(t, p.run(t.Context(), p.notice(t, late).Drain.Opened().ID))
	if standing, err := p.Notice(t.Context(), machine); standing != port.Drained {
		t.Fatalf("got %d, %v", standing, err)
	}
}
