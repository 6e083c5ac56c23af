package engine

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
)

func marked() source.Sighting {
	return source.Sighting{Resolved: source.Resolved{Target: node.Target, UID: "a"}, Closed: true, Marked: true}
}

// notice opens a drain, and gives it the observations.
func (p process) notice(t *testing.T, sighting source.Sighting, observations ...events.Event) *journal.Journal {
	t.Helper()
	standing, err := p.Notice(t.Context(), sighting)
	if must(t, err); standing != source.InProgress {
		t.Fatalf("the standing is %d", standing)
	}
	j, err := p.previous(t.Context(), events.Opened{Target: node.Target, UID: "a"})
	must(t, err)
	_, err = j.Append(t.Context(), observations, time.Now())
	must(t, err)
	return j
}

func TestAMarkTakenBackBeforeTheFirstReadCancels(t *testing.T) {
	j := start(t, t.TempDir(), "a").notice(t, marked(), source.Target(events.TargetState{Rev: 2}))
	if j.Drain.State() != events.Cancelled {
		t.Fatal(j.Drain.State())
	}
}

func TestAnAttestedNodeThatComesBackIsNotDrained(t *testing.T) {
	p, sighting := start(t, t.TempDir(), "a"), marked()
	pod := events.Workload{UID: "u", Host: "n", Phase: events.PhaseRunning}
	sighting.Live, sighting.Unreachable = []events.Workload{pod}, true
	j := p.notice(t, sighting, source.Workload(pod), source.Host(events.Host{Name: "n", Unreachable: true, Fenced: true}))
	must(t, p.Run(t.Context(), j.Drain.Opened().ID))
	if standing, err := p.Notice(t.Context(), sighting); standing != source.Drained {
		t.Fatalf("while it is off: %d, %v", standing, err)
	}
	sighting.Unreachable = false
	if next := p.notice(t, sighting); next.Drain.State().Ended() {
		t.Fatal("no new drain")
	}
}

func TestAProvenPodStaysAccountedForInLaterDrains(t *testing.T) {
	p, sighting := start(t, t.TempDir(), "a"), marked()
	pod := events.Workload{UID: "u", Phase: events.PhaseVanished}
	sighting.Live, sighting.Seen = []events.Workload{pod}, []events.Event{source.Workload(pod)}
	pod.Phase = events.PhaseStopped
	must(t, p.Run(t.Context(), p.notice(t, sighting, source.Workload(pod)).Drain.Opened().ID))
	late := sighting
	late.Live = append(late.Live, events.Workload{UID: "late"})
	must(t, p.Run(t.Context(), p.notice(t, late).Drain.Opened().ID))
	if standing, err := p.Notice(t.Context(), sighting); standing != source.Drained {
		t.Fatalf("got %d, %v", standing, err)
	}
}
