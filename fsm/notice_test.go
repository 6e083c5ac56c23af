package fsm_test

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/testharness"
)

// The revisions at which the drains below see their node closed, and reopened.
const closedRev, reopenedRev = 100, 110

// noticedDrain has seen kubectl evict "a", while "b" runs.
func noticedDrain(terms events.Terms) *testharness.Scenario {
	return testharness.NewScenarioWith(terms, "node/n").
		Observe(port.Target(events.TargetState{Rev: closedRev, Closed: true, Tool: "kubectl"})).
		Observe(enters("a", events.PhaseStopping)).Observe(enters("b", events.PhaseRunning))
}

func enters(uid string, phase events.Phase) events.Event {
	return port.Workload(events.Workload{UID: uid, Name: uid, Host: "n", Rev: 1, Phase: phase})
}

func folded(t *testing.T, s *testharness.Scenario, want events.State) *fsm.Drain {
	t.Helper()
	d, err := fsm.Fold(s.Log())
	if err != nil || d.State() != want {
		t.Fatalf("the drain is %s, want %s: error %v", s.Verdict().State, want, err)
	}
	return d
}

func TestNotice(t *testing.T) {
	cancel := events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "someone"}}
	begun := func() *testharness.Scenario { return noticedDrain(events.Terms{}) }
	open := folded(t, begun(), events.Draining)
	complete := folded(t, begun().Observe(enters("a", events.PhaseStopped)).Observe(enters("b", events.PhaseStopped)).After(time.Minute).Check(), events.Complete)
	attested := folded(t, begun().Unreachable().Attest("off").After(time.Minute).Check(), events.Complete)
	calledOff := folded(t, begun().Observe(cancel), events.Cancelled)
	reopened := folded(t, begun().Observe(port.Target(events.TargetState{Rev: reopenedRev})), events.Cancelled)
	timedOut := folded(t, noticedDrain(events.Terms{Deadline: open.UpdatedAt().Add(time.Hour)}).After(2*time.Hour), events.TimedOut)
	logFailed := folded(t, begun().Observe(events.Event{Type: events.TypeTick, Loss: &events.Loss{What: "event 3 is lost"}}), events.Failed)

	live := func(uid string, phase events.Phase) []events.Workload {
		return []events.Workload{{UID: uid, Phase: phase}}
	}
	only := func(uid string) []string { return []string{uid} }
	const again = reopenedRev + 1
	ended := reopened.Verdict().EndedAt
	type machine = fsm.ClosedMachine

	for name, c := range map[string]struct {
		machine    machine
		latest     *fsm.Drain
		damage     *events.Loss
		want       events.State
		keepsGates bool
	}{
		"a bare cordon":          {},
		"a mark":                 {machine: machine{Marked: true}, want: events.Draining},
		"a likely eviction":      {machine: machine{LikelyEvicted: only("a")}, want: events.Draining},
		"a drain that is open":   {latest: open, want: events.Draining},
		"a lost all-clear":       {latest: open, damage: &events.Loss{Outcome: events.Complete}, want: events.Draining},
		"damage, and no mark":    {latest: open, damage: &events.Loss{}},
		"damage, and a mark":     {machine: machine{Marked: true}, latest: open, damage: &events.Loss{}, want: events.Draining},
		"a failed log, a mark":   {machine: machine{Marked: true}, latest: logFailed, want: events.Draining},
		"a failed log, no mark":  {latest: logFailed},
		"an all-clear holds":     {machine: machine{Marked: true, ClosedRev: closedRev}, latest: complete, want: events.Complete},
		"work lands after it":    {machine: machine{Live: live("new", events.PhaseRunning)}, latest: complete, want: events.Draining},
		"the watch lags behind":  {machine: machine{Live: live("a", events.PhaseStopping)}, latest: complete, want: events.Complete},
		"attested, and silent":   {machine: machine{Unreachable: true}, latest: attested, want: events.Complete},
		"attested, and back":     {latest: attested, want: events.Draining},
		"a second, bare cordon":  {machine: machine{ClosedRev: again}, latest: complete},
		"a later cordon":         {machine: machine{ClosedAt: ended.Add(time.Hour)}, latest: complete},
		"a second drain":         {machine: machine{ClosedRev: again, Marked: true}, latest: complete, want: events.Draining},
		"another episode":        {machine: machine{Episode: "2", Marked: true}, latest: complete, want: events.Draining},
		"a likely second drain":  {machine: machine{ClosedRev: again, LikelyEvicted: only("new")}, latest: complete, want: events.Draining},
		"a covered eviction":     {machine: machine{ClosedRev: again, LikelyEvicted: only("a")}, latest: complete},
		"timed out, and in use":  {machine: machine{Live: live("b", events.PhaseRunning)}, latest: timedOut, keepsGates: true},
		"timed out, and emptied": {latest: timedOut, want: events.Draining, keepsGates: true},
		"timed out, then anew":   {machine: machine{ClosedRev: again, Marked: true}, latest: timedOut, want: events.Draining},

		"called off": {
			machine: machine{Marked: true, Evicted: only("a"), LikelyEvicted: only("new"), ClosedAt: ended.Add(-time.Second), Live: live("a", events.PhaseStopping)}, latest: calledOff,
		},
		"called off, and evicted from again": {
			machine: machine{Marked: true, Evicted: only("b")}, latest: calledOff, want: events.Draining,
		},
		"the watch has yet to show the reopening": {
			machine: machine{Rev: closedRev, Marked: true}, latest: reopened,
		},
		"the revisions have gone back": {
			machine: machine{Rev: 1, Marked: true, ClosedAt: ended.Add(time.Hour)}, latest: reopened, want: events.Draining,
		},
		"reopened, and later cordoned": {
			machine: machine{Rev: again, ClosedAt: ended.Add(time.Second)}, latest: reopened,
		},
		"closed again before the drain heard of the reopening": {
			machine: machine{Rev: again, ClosedAt: ended.Add(-time.Second)}, latest: reopened, want: events.Draining,
		},
		"closed again while its pod is stopping": {
			machine: machine{Rev: again, Live: live("a", events.PhaseStopping)}, latest: reopened, want: events.Draining,
		},
		"closed again, with a pod that nobody evicts": {
			machine: machine{Rev: again, ClosedAt: ended.Add(-time.Second), Live: live("b", events.PhaseRunning)}, latest: reopened,
		},
	} {
		got, policy := fsm.Notice(c.machine, events.Policy{SkipData: true}, c.latest, c.damage)
		if keepsGates := !policy.SkipData; got != c.want || keepsGates != c.keepsGates {
			t.Errorf("%s: got %q and keepsGates %t, want %q and %t", name, got, keepsGates, c.want, c.keepsGates)
		}
	}
}
