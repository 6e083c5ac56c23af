package simulator

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// phaseRule says what a record shows of its workload.
type phaseRule func(record Record, deleted bool) events.Phase

// onlyItsNodeKnows is the right rule.
func onlyItsNodeKnows(record Record, deleted bool) events.Phase {
	switch {
	case record.Reported:
		return events.PhaseStopped
	case deleted:
		return events.PhaseVanished
	case record.WrittenOff:
		return events.PhaseLost
	case record.Asked:
		return events.PhaseStopping
	}
	return events.PhaseRunning
}

// stoppedIf returns a rule that takes more than the node's report for a stop.
func stoppedIf(mistake func(record Record, deleted bool) bool) phaseRule {
	return func(record Record, deleted bool) events.Phase {
		if mistake(record, deleted) {
			return events.PhaseStopped
		}
		return onlyItsNodeKnows(record, deleted)
	}
}

// watcher is the least Logic that keeps the promises, given the right rule.
type watcher struct {
	sink    port.Sink
	phaseOf phaseRule
	known   map[string]Record
	rev     uint64
}

func watching(phaseOf phaseRule) Config {
	return Config{Watcher: func(_ fsm.Memory, sink port.Sink) Logic {
		return &watcher{sink: sink, phaseOf: phaseOf, known: map[string]Record{}}
	}}
}

func (w *watcher) List(records []Record, rev uint64, _ bool) {
	w.rev = rev
	listed := map[string]bool{}
	for _, record := range records {
		listed[record.UID] = true
		w.Change(record, false)
	}
	for _, uid := range slices.Sorted(maps.Keys(w.known)) {
		if record := w.known[uid]; !listed[uid] {
			record.Rev = rev
			w.Change(record, true)
		}
	}
}

func (w *watcher) Change(record Record, deleted bool) {
	w.rev = max(w.rev, record.Rev)
	w.known[record.UID] = record
	if deleted {
		delete(w.known, record.UID)
	}
	w.sink(port.Workload(events.Workload{UID: record.UID, Name: record.Name, Host: Node, Rev: record.Rev, Phase: w.phaseOf(record, deleted)}))
}

func (w *watcher) Fresh() { w.sink(events.Event{Type: events.TypeView, View: &events.View{}}) }

// Tend accounts for the open workloads that have no record.
func (w *watcher) Tend(work fsm.Work, running map[string]bool) {
	for _, open := range work.Open {
		_, hasRecord := w.known[open.UID]
		mayBeNewer := open.Rev > w.rev && open.Phase != events.PhaseVanished
		if hasRecord || mayBeNewer {
			continue
		}
		phase := events.PhaseVanished
		if running != nil && !running[open.UID] {
			phase = events.PhaseStopped
		}
		if phase != open.Phase {
			open.Rev = max(open.Rev, w.rev)
			open.Phase = phase
			w.sink(port.Workload(open))
		}
	}
}

func TestARightWatcherKeepsEveryPromise(t *testing.T) {
	t.Setenv("ALLCLEAR_DRAINS", "300")
	t.Run("with a watch", watching(onlyItsNodeKnows).Prove)
	polling := watching(onlyItsNodeKnows)
	polling.Polls = true
	t.Run("by polling", polling.Prove)
}

func TestEarlyAllClearsAreCaught(t *testing.T) {
	t.Run("an eviction counts as a stop", watching(stoppedIf(func(r Record, _ bool) bool { return r.Asked })).Catch)
	t.Run("a deletion counts as a stop", watching(stoppedIf(func(_ Record, deleted bool) bool { return deleted })).Catch)
}

// neverFresh never says that it sees the cluster.
type neverFresh struct{ Logic }

func (neverFresh) Fresh() {}

func TestADrainThatNeverEndsIsCaughtWithItsLog(t *testing.T) {
	config := Config{Watcher: func(memory fsm.Memory, sink port.Sink) Logic {
		return neverFresh{watching(onlyItsNodeKnows).Watcher(memory, sink)}
	}}
	verdict, err := config.Run(1)
	if err == nil || !strings.Contains(err.Error(), "did not end") {
		t.Fatalf("the error is %v", err)
	}
	_, text, _ := strings.Cut(err.Error(), "its log:\n")
	log, err := events.ReadLog(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	replayed, err := fsm.Replay(log)
	if err != nil || replayed.ID != verdict.ID || replayed.State.Ended() {
		t.Fatalf("the log replays to %+v, with error %v", replayed, err)
	}
}

func TestASeedGivesOneDrainAndSeedsDiffer(t *testing.T) {
	config := watching(onlyItsNodeKnows)
	grades := map[events.Evidence]bool{}
	for seed := range uint64(100) {
		first, _ := config.Run(seed)
		again, _ := config.Run(seed)
		if !reflect.DeepEqual(first, again) {
			t.Fatalf("seed %d gave\n%+v\nand then\n%+v", seed, first, again)
		}
		grades[first.Evidence] = true
	}
	if !grades[events.Confirmed] || !grades[events.Attested] {
		t.Errorf("the seeds reach only the evidence %v", grades)
	}
}
