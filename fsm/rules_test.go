package fsm_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/testharness"
)

func drain(policy events.Policy, workloads ...string) *testharness.Scenario {
	policy.Act = true
	return testharness.NewScenarioWith(events.Terms{Policy: policy}, "node/n", workloads...)
}

func plain(workloads ...string) *testharness.Scenario { return drain(events.Policy{}, workloads...) }

func presuming() *testharness.Scenario {
	return drain(events.Policy{AcceptPresumed: true}, "a").Vanishes("a")
}

func view(stale string) events.Event {
	return events.Event{Type: events.TypeView, View: &events.View{Stale: stale}}
}

func check(after int, holds ...events.Blocker) events.Event {
	return events.Event{Type: events.TypeCheck, Check: &events.Check{After: after, Holds: holds}}
}

func pod(rev uint64, phase events.Phase, ignored string) events.Event {
	return port.Workload(events.Workload{UID: "u", Name: "p", Host: "n", Rev: rev, Phase: phase, Ignored: ignored})
}

func TestRules(t *testing.T) {
	fenced := func(unreachable bool) events.Event {
		return port.Host(events.Host{Name: "n", Fenced: true, Unreachable: unreachable})
	}
	gone := port.Target(events.TargetState{Closed: true, Gone: true})
	readBeforeStop := plain("a")
	readBeforeStop.Stops("a").Observe(check(len(readBeforeStop.Log()) - 3))

	for name, c := range map[string]struct {
		scenario *testharness.Scenario
		state    events.State
		evidence events.Evidence
		blocker  events.Reason
	}{
		"an unreachable, empty node":    {plain().Unreachable().Check(), events.Waiting, "", events.ReasonNodeUnreachable},
		"an empty scope is confirmed":   {plain().Check(), events.Complete, events.Confirmed, ""},
		"not asked":                     {plain("a").Check(), events.Draining, "", events.ReasonRunning},
		"asked is not stopped":          {plain("a").Asked("a").Check(), events.Waiting, "", events.ReasonStopping},
		"stopped needs the last read":   {plain("a").Stops("a"), events.Waiting, "", events.ReasonFinalCheck},
		"a read from before the stop":   {readBeforeStop, events.Waiting, "", events.ReasonFinalCheck},
		"stopped and read":              {plain("a").Stops("a").Check(), events.Complete, events.Confirmed, ""},
		"a late arrival":                {plain("a").Stops("a").Arrives("b").Check(), events.Draining, "", events.ReasonRunning},
		"a namesake is new":             {plain("a").Stops("a").Arrives("a").Stops("a").Arrives("a"), events.Draining, "", events.ReasonReturning},
		"a budget":                      {plain("a").Budget("shop/web", "a"), events.Draining, "", events.ReasonDisruptionBudget},
		"deleted is not stopped":        {plain("a").Vanishes("a").After(time.Hour).Heartbeat().Check(), events.Waiting, "", events.ReasonUnverified},
		"the proof outlives the record": {plain("a").Stops("a").Vanishes("a").Check(), events.Complete, events.Confirmed, ""},

		"presumed":                     {presuming().After(31 * time.Second).Heartbeat().Check(), events.Complete, events.Presumed, ""},
		"presumed needs the grace":     {presuming().After(29 * time.Second).Heartbeat().After(time.Hour).Check(), events.Waiting, "", events.ReasonUnverified},
		"presumed needs a heartbeat":   {presuming().After(time.Hour).Check(), events.Waiting, "", events.ReasonUnverified},
		"presumed after a partition":   {presuming().Unreachable().After(time.Hour).Heartbeat().Check(), events.Waiting, "", events.ReasonUnverified},
		"unreachable":                  {plain("a").Asked("a").Unreachable().Check(), events.Waiting, "", events.ReasonNodeUnreachable},
		"attested":                     {plain("a").Unreachable().Attest("off").Check(), events.Complete, events.Attested, ""},
		"attested while reachable":     {plain("a").Asked("a").Attest("off").Unreachable().Check(), events.Waiting, "", events.ReasonNodeUnreachable},
		"a heartbeat voids the word":   {plain("a").Asked("a").Unreachable().Attest("off").Heartbeat().Unreachable().Check(), events.Waiting, "", events.ReasonNodeUnreachable},
		"fenced while reachable":       {plain("a").Asked("a").Observe(fenced(false)).Check(), events.Waiting, "", events.ReasonStopping},
		"fenced, then unreachable":     {plain("a").Observe(fenced(false)).Observe(fenced(true)).Check(), events.Complete, events.Attested, ""},
		"a stale view":                 {plain("a").Stops("a").Observe(view("down")), events.Waiting, "", events.ReasonStaleView},
		"a read from before the break": {plain().Observe(view("down")).Observe(view("")).Observe(check(4)), events.Waiting, "", events.ReasonFinalCheck},
		"a gate":                       {plain().Observe(check(9, events.Blocker{Reason: events.ReasonVolumeAttached})), events.Waiting, "", events.ReasonVolumeAttached},

		"a lagging watcher":         {plain().Observe(pod(9, events.PhaseRunning, "")).Observe(pod(8, events.PhaseStopped, "")).Check(), events.Draining, "", events.ReasonRunning},
		"no leaving by relabelling": {plain().Observe(pod(1, events.PhaseRunning, "")).Observe(pod(2, events.PhaseRunning, "daemon")).Check(), events.Draining, "", events.ReasonRunning},
		"ignored":                   {plain().Observe(pod(1, events.PhaseRunning, "daemon")).Check(), events.Complete, events.Confirmed, ""},

		"reopened":               {plain("a").Stops("a").Reopen().Check(), events.Cancelled, "", ""},
		"node deleted, unproven": {plain("a").Asked("a").Observe(gone), events.Failed, "", events.ReasonStopping},
		"node deleted, proven":   {plain("a").Stops("a").Observe(gone).Check(), events.Complete, events.Confirmed, ""},
		"killed":                 {plain("a").Killed("a").Check(), events.Complete, events.Confirmed, ""},
		"fail on killed":         {drain(events.Policy{FailOnKilled: true}, "a").Killed("a").Check(), events.Failed, "", ""},
		"settling":               {drain(events.Policy{Settle: events.Duration(time.Minute)}).After(59 * time.Second).Check(), events.Waiting, "", events.ReasonSettling},
		"settled":                {drain(events.Policy{Settle: events.Duration(time.Minute)}).After(time.Minute).Check(), events.Complete, events.Confirmed, ""},
		"an arrival restarts the pause": {drain(events.Policy{Settle: events.Duration(time.Minute)}).After(50 * time.Second).
			Arrives("a").Stops("a").After(50 * time.Second).Check(), events.Waiting, "", events.ReasonSettling},
		"the deadline": {testharness.NewScenarioWith(events.Terms{Deadline: time.Now().Add(time.Hour)}, "node/n", "a").
			After(2 * time.Hour).Stops("a").Check(), events.TimedOut, "", events.ReasonRunning},
	} {
		t.Run(name, func(t *testing.T) {
			verdict, err := c.scenario.Log().Replay()
			if err != nil {
				t.Fatal(err)
			}
			blocked := slices.ContainsFunc(verdict.Blockers, func(b events.Blocker) bool { return b.Reason == c.blocker })
			if verdict.State != c.state || verdict.Evidence != c.evidence || c.blocker != "" && !blocked {
				t.Fatalf("got %s %q with %v; want %s %q with %q", verdict.State, verdict.Evidence, verdict.Blockers, c.state, c.evidence, c.blocker)
			}
		})
	}
}

func TestReplayCatchesForgedAndMissingDecisions(t *testing.T) {
	open := plain("a").Asked("a").Log()
	forged := append(open, events.Event{
		Format: events.Format, N: len(open) + 1, At: time.Now(), Type: events.TypeDecision,
		Decision: &events.Decision{State: events.Complete, Evidence: events.Confirmed},
	})
	whole := plain().Check().Log()
	for name, log := range map[string]testharness.Log{"forged": forged, "missing": whole[:len(whole)-1]} {
		if _, err := log.Replay(); !errors.Is(err, fsm.ErrDisagrees) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestReturningWorkloadsAreStoppedEverMoreSlowly(t *testing.T) {
	scenario, last := plain().Arrives("a").Stops("a"), time.Duration(0)
	for range 4 {
		d, err := fsm.Fold(scenario.Arrives("a").Log())
		if err != nil {
			t.Fatal(err)
		}
		pause := d.Work().WakeAt.Sub(d.Verdict().UpdatedAt)
		if len(d.Work().Stop) != 0 || pause <= last {
			t.Fatalf("after a pause of %s came one of %s, with %d to stop", last, pause, len(d.Work().Stop))
		}
		if d, _ = fsm.Fold(scenario.After(pause).Log()); len(d.Work().Stop) != 1 {
			t.Fatal("it is not asked once the pause is over")
		}
		last = pause
		scenario.Stops("a")
	}
}
