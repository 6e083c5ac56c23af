package projectors

import (
	"cmp"
	"iter"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Spent returns the time that the drain spent in a state.
func (t *Timeline) Spent(state events.State) (total time.Duration) {
	for _, step := range t.Steps {
		if step.State == state {
			total += step.To.Sub(step.From)
		}
	}
	return total
}

// waits yields how long the drain waited for each workload: for it to stop, and then for its replacement.
func (t *Timeline) waits() iter.Seq2[events.WorkloadVerdict, time.Duration] {
	replaced := map[string]time.Time{}
	var queued []Span
	for _, hold := range t.Holds {
		switch hold.Reason {
		case events.ReasonReplacementNotReady:
			replaced[OwnerName(events.WorkloadVerdict{Owner: hold.Subject, Name: hold.Subject})] = hold.Spans[len(hold.Spans)-1].To
		case events.ReasonDrainOrder:
			queued = hold.Spans
		}
	}
	return func(yield func(events.WorkloadVerdict, time.Duration) bool) {
		for _, w := range t.Verdict.Workloads {
			from := w.JoinedAt
			to := cmp.Or(w.ProvenAt, t.Verdict.UpdatedAt)
			for _, span := range queued { // its wait for earlier waves is theirs
				if !span.To.After(w.AskedAt) && span.To.After(from) {
					from = span.To
				}
			}
			for owner, at := range replaced {
				if at.After(to) && owns(owner, w) {
					to = at
				}
			}
			if w.Status != events.Ignored && !yield(w, to.Sub(from)) {
				return
			}
		}
	}
}

// owns reports whether the owner that a gate names is the workload's. A Nomad gate names a job's group.
func owns(owner string, w events.WorkloadVerdict) bool {
	own := OwnerName(w)
	return owner == own || strings.HasPrefix(strings.TrimPrefix(owner, "/"), own+".")
}

// Slowest names the owner of the workload that the drain waited for longest, and how long that was.
func (t *Timeline) Slowest() (owner string, waited time.Duration) {
	for w, took := range t.waits() {
		if took > waited {
			owner = OwnerName(w)
			waited = took
		}
	}
	return owner, waited
}

// Share is one namespace's part in a drain.
type Share struct {
	Workloads int
	// Waited is for the slowest of them.
	Waited time.Duration
}

// Shares returns those of the namespaces that had workloads in scope.
func (t *Timeline) Shares() map[string]Share {
	shares := map[string]Share{}
	for w, took := range t.waits() {
		shares[w.Namespace] = Share{shares[w.Namespace].Workloads + 1, max(shares[w.Namespace].Waited, took)}
	}
	return shares
}

// Family is OwnerName.
//
// Deprecated: the word is not Kubernetes's.
func Family(w events.WorkloadVerdict) string { return OwnerName(w) }

// OwnerName names what a workload belongs to, the same across its replacements and rollouts.
func OwnerName(w events.WorkloadVerdict) string {
	if name, replicaSet := strings.CutPrefix(w.Owner, "ReplicaSet "); replicaSet && strings.Contains(name, "-") {
		return name[:strings.LastIndex(name, "-")] // without the template's hash
	}
	_, name, _ := strings.Cut(w.Owner, " ")
	return cmp.Or(name, w.Namespace+"/"+w.Name)
}

// Early returns how long workloads ran, or data moved, after the orchestrator called a complete drain done.
func (t *Timeline) Early() time.Duration {
	done := t.Verdict.ReportedDoneAt
	if done.IsZero() || t.Verdict.State != events.Complete {
		return 0
	}
	var early time.Duration
	for _, w := range t.Verdict.Workloads {
		if w.Status == events.Stopped {
			early = max(early, min(w.ProvenAt.Sub(done), cmp.Or(w.StoppedAt, w.ProvenAt).Sub(done)))
		}
	}
	for _, hold := range t.Holds {
		if hold.Reason == events.ReasonDataMigrating {
			early = max(early, hold.Spans[len(hold.Spans)-1].To.Sub(done))
		}
	}
	return early
}

// AuditRow is a drain as audit queries see it. Its workloads and holds are the timeline's own.
type AuditRow struct {
	Timeline
	// Alias is a Nomad node's name, or the node that is drained in part.
	Alias string
	// Batch is that of the last hook that names one.
	Batch                    string
	Draining, Waiting, Ahead time.Duration
	// WaitedFor is what Slowest names, and Waited how long.
	WaitedFor string
	Waited    time.Duration
}

// NewAuditRow folds a log. For a drain that is still open, time runs up to now.
func NewAuditRow(log []events.Event, now time.Time) (AuditRow, error) {
	timeline, err := NewTimeline(log, now)
	target := timeline.Verdict.Target
	row := AuditRow{
		Timeline: timeline, Alias: cmp.Or(target.Alias, target.Node),
		Draining: timeline.Spent(events.Draining), Waiting: timeline.Spent(events.Waiting), Ahead: timeline.Early(),
	}
	row.WaitedFor, row.Waited = timeline.Slowest()
	for _, hook := range timeline.Hooks {
		row.Batch = cmp.Or(hook.Batch, row.Batch)
	}
	return row, err
}
