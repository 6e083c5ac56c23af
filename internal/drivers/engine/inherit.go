package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	presumedEarlier = "presumed stopped by an earlier drain"
	// retryWindow is how long after a drain the next is taken for a retry of it.
	retryWindow = 24 * time.Hour
)

// inherit corrects a drain's first observations by what the target's last drain knew. What that lacked
// the node's word for is added, so that a retry does not complete on an empty scope, and what it proved
// stays proven. The word that a machine was off is not handed on: nothing watched for the heartbeat that would void it.
func inherit(earlier *journal.Journal, policy events.Policy, first []events.Event, now time.Time) []events.Event {
	last := earlier.Drain
	if loss := cmp.Or(earlier.Loss(), last.Loss()); loss != nil && !loss.MayHideWork && last.State() != loss.Outcome && loss.Outcome == events.Complete {
		return first // its node's word for all that the log still shows is on record
	}
	verdict := last.Verdict()
	memory := last.Memory()
	retry := now.Sub(verdict.UpdatedAt) < retryWindow
	known := map[string]events.WorkloadVerdict{}
	for _, w := range verdict.Workloads {
		if w.Status == events.Stopping && w.Killed != nil {
			w.Evidence = events.Confirmed // its node had reported its end, and only the release was outstanding
		}
		known[w.UID] = w
	}
	var inherited []events.Event
	if receipt := memory.Target.Receipt; receipt != "" {
		inherited = append(inherited, port.Target(events.TargetState{Receipt: receipt}))
	}
	if drain, attestation := earlier.Doubt(); drain != "" && (attestation == nil || retry) {
		inherited = append(inherited, events.Event{Type: events.TypeTick, Doubt: drain, Attest: attestation})
	}
	unproven := leftovers(last, known, retry)
	inherited = append(inherited, unproven...)
	if len(unproven) > 0 && !slices.ContainsFunc(first, func(e events.Event) bool { return e.Position > 0 }) {
		// A watch from there shows how they ended, if the cluster still remembers.
		inherited = append(inherited, events.Event{Type: events.TypeTick, Position: memory.Position})
	}
	// A retry must pass the gates for what the last try stopped.
	gatesLeft := verdict.State != events.Complete || withGates(verdict.Policy, policy, nil) != verdict.Policy
	if retry && gatesLeft && memory.Target.Closed {
		for _, w := range memory.Workloads {
			w.Failure = ""
			w.Copy = nil
			w.Earlier = true
			if known[w.UID].Evidence == events.Confirmed {
				first = append([]events.Event{port.Workload(w)}, first...)
			}
		}
	}
	for _, event := range first {
		if event.Workload != nil {
			w := *event.Workload
			if before := known[w.UID]; before.Evidence == events.Confirmed {
				w.Phase = events.PhaseStopped
				w.Detail = "stopped in an earlier drain"
				w.Exit = events.Exit{HistoryCut: before.HistoryCut}
				event.Heard = ""
			} else if before.Evidence == events.Presumed && !retry || before.Detail == presumedEarlier {
				w.Ignored = presumedEarlier
			}
			event.Workload = &w
		}
		inherited = append(inherited, event)
	}
	return inherited
}

// leftovers returns the workloads that the next drain must still account for.
func leftovers(last *fsm.Drain, known map[string]events.WorkloadVerdict, retry bool) []events.Event {
	verdict := last.Verdict()
	var vouched, unproven []events.Event
	for _, w := range last.Leftovers() {
		evidence := known[w.UID].Evidence
		daemon := w.Last
		w = asInherited(w)
		switch {
		case evidence == events.Confirmed:
		case w.Phase == events.PhaseRunning && (!retry || daemon || !verdict.Target.Kind.IsMachine()):
			// Never asked to stop, so by now it is like any workload that no drain has seen.
		case evidence == events.Presumed && !retry:
		case evidence == events.Attested && w.Untracked:
			// A process that someone saw to be gone stays gone, but a retry still rests on that word, with or without its record.
			if retry {
				vouched = append(vouched, port.Workload(w))
			}
		default:
			unproven = append(unproven, port.Workload(w))
		}
	}
	if len(vouched) > 0 {
		statement := verdict.Attestations[len(verdict.Attestations)-1]
		statement.Workload = "" // no machine is known yet, so it counts for all of these and nothing else
		vouched = append(vouched, events.Event{Type: events.TypeAttest, Attest: &statement})
	}
	return append(vouched, unproven...)
}

// asInherited leaves out what was an earlier drain's own: its failure, its flags and its rollout.
func asInherited(w events.Workload) events.Workload {
	w.Inherited = true
	w.Failure = ""
	w.Copy = nil
	w.Protected = ""
	w.Last = false
	w.Revision = ""
	w.Marks = events.Marks{}
	return w
}
