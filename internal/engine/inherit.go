package engine

import (
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
)

const (
	presumedEarlier = "presumed stopped by an earlier drain"
	// retryWindow is how long after an unfinished drain the next is taken for a retry of it.
	retryWindow = 24 * time.Hour
)

// inherit corrects a drain's first observations by what the target's last drain knew. What that left
// unproven is added, so that a retry does not complete on an empty scope, and what it proved stays proven.
// An attestation is not handed on: nothing watched for the heartbeat that would void it.
func inherit(last *journal.Journal, first []events.Event) []events.Event {
	if last == nil {
		return first
	}
	var inherited []events.Event
	if receipt := last.Drain.Memory().Target.Receipt; receipt != "" {
		inherited = append(inherited, source.Target(events.TargetState{Receipt: receipt}))
	}
	for _, w := range last.Drain.Leftovers() {
		w.Failure = "" // that ended the last drain; this one starts in the knowledge of it
		inherited = append(inherited, source.Workload(w))
	}
	verdict, memory := last.Drain.Verdict(), last.Drain.Memory()
	known := map[string]events.WorkloadVerdict{}
	for _, w := range verdict.Workloads {
		known[w.UID] = w
	}
	// A retry must pass the gates for what the last try stopped.
	if verdict.State != events.Complete && memory.Target.Closed && verdict.Target.Kind.IsMachine() && time.Since(verdict.EndedAt) < retryWindow {
		for _, w := range memory.Workloads {
			if w.Failure = ""; known[w.UID].Evidence == events.Confirmed {
				first = append([]events.Event{source.Workload(w)}, first...)
			}
		}
	}
	for _, event := range first {
		if event.Workload != nil {
			w := *event.Workload
			if before := known[w.UID]; before.Evidence == events.Confirmed {
				w.Phase, w.Detail, w.Exit = events.PhaseStopped, "stopped in an earlier drain", events.Exit{}
			} else if before.Evidence == events.Presumed || before.Detail == presumedEarlier {
				w.Ignored = presumedEarlier
			}
			event.Workload = &w
		}
		inherited = append(inherited, event)
	}
	return inherited
}
