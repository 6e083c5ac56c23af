package testharness_test

import (
	"slices"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/testharness"
)

// outcome is what a recording must replay to, and a blocker that it must show on the way.
type outcome struct {
	state    events.State
	evidence events.Evidence
	blocker  events.Reason
}

func confirmedAfter(blocker events.Reason) outcome {
	return outcome{events.Complete, events.Confirmed, blocker}
}

var outcomes = map[string]outcome{
	"sidecar":              confirmedAfter(events.ReasonStopping),
	"finalizer":            confirmedAfter(events.ReasonStopping),
	"force-deleted":        confirmedAfter(events.ReasonUnverified),
	"force-deleted-before": confirmedAfter(events.ReasonStopping),
	"late-arrival":         confirmedAfter(events.ReasonRunning),
	"returning":            confirmedAfter(events.ReasonReturning),
	"budget":               confirmedAfter(events.ReasonDisruptionBudget),
	"statefulset":          confirmedAfter(events.ReasonStopping),
	"killed":               confirmedAfter(events.ReasonStopping),
	"drain-scripts":        confirmedAfter(events.ReasonStopping),
	"api-outage":           confirmedAfter(events.ReasonStaleView),
	"watch-expired":        confirmedAfter(events.ReasonStaleView),
	"resumed":              confirmedAfter(events.ReasonStopping),
	"two-commands":         confirmedAfter(events.ReasonStopping),
	"gentle":               confirmedAfter(events.ReasonDrainOrder),
	"guard":                confirmedAfter(events.ReasonDrainOrder),
	"presumed":             {events.Complete, events.Presumed, events.ReasonUnverified},
	"attested":             {events.Complete, events.Attested, events.ReasonNodeUnreachable},
	"silent-node":          {events.Complete, events.Attested, events.ReasonNodeUnreachable},
	"nomad-lost-task":      {events.Complete, events.Attested, events.ReasonUnverified},
	"unverified":           {events.TimedOut, "", events.ReasonUnverified},
	"uncordoned":           {events.Cancelled, "", events.ReasonStopping},

	"nomad-kill-timeout":       confirmedAfter(events.ReasonStopping),
	"nomad-kill-timeout-1.5.0": confirmedAfter(events.ReasonStopping),
	"nomad-shutdown-delay":     confirmedAfter(events.ReasonStopping),
	"nomad-poststop":           confirmedAfter(events.ReasonStopping),
	"nomad-system":             confirmedAfter(events.ReasonStopping),
	"nomad-ignore-system":      confirmedAfter(events.ReasonStopping),
	"nomad-force":              confirmedAfter(events.ReasonStopping),
	"nomad-already-complete":   confirmedAfter(events.ReasonStopping),
	"nomad-parameterized":      confirmedAfter(events.ReasonStopping),
	"nomad-acl":                confirmedAfter(events.ReasonStopping),
	"nomad-deadline":           confirmedAfter(events.ReasonRunning),
	"nomad-disk":               confirmedAfter(events.ReasonDataMigrating),
	"nomad-lost":               confirmedAfter(events.ReasonNodeUnreachable),
	"nomad-missed-events":      confirmedAfter(events.ReasonStaleView),
	"nomad-server-restart":     confirmedAfter(events.ReasonStaleView),
	"nomad-attested":           {events.Complete, events.Attested, events.ReasonNodeUnreachable},
	"nomad-cancelled":          {events.Cancelled, "", events.ReasonRunning},
	"nomad-max-parallel":       {events.Cancelled, "", events.ReasonRunning},
	"nomad-disk-lost":          {events.Failed, "", events.ReasonStopping},
	"nomad-disk-unlinked":      {events.Failed, "", events.ReasonRunning},
	"nomad-acl-denied":         {events.TimedOut, "", events.ReasonStaleView},
	"nomad-acl-one-namespace":  {events.TimedOut, "", events.ReasonStaleView},
}

func TestRecordings(t *testing.T) {
	for _, name := range testharness.Recordings() {
		if _, expected := outcomes[name]; !expected {
			t.Errorf("the recording %s has no expected outcome", name)
		}
	}
	for name, want := range outcomes {
		t.Run(name, func(t *testing.T) {
			log, err := testharness.Recording(name)
			if err != nil {
				t.Fatal(err)
			}
			var verdict events.Verdict
			shown := false
			for step, err := range log.Steps() {
				if verdict = step.Verdict; err != nil {
					t.Fatal(err)
				}
				if !verdict.State.Ended() && len(verdict.Blockers) == 0 {
					t.Fatalf("nothing explains the wait after event %d", step.Event.N)
				}
				// Every log begins with a stale view, so that counts only when a watcher reports it.
				if want.blocker != events.ReasonStaleView || step.Event.View != nil {
					shown = shown || slices.ContainsFunc(verdict.Blockers, func(b events.Blocker) bool { return b.Reason == want.blocker })
				}
			}
			if verdict.State != want.state || verdict.Evidence != want.evidence || !shown {
				t.Fatalf("got %s %q, and %s shown: %t", verdict.State, verdict.Evidence, want.blocker, shown)
			}
		})
	}
}
