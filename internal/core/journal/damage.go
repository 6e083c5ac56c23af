package journal

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// replicaLag is how long a replica of the log gets to catch up with a trace, before its end counts as lost.
const replicaLag = 50 * time.Millisecond

// Outcomes are those that subscribers have been told.
type Outcomes interface {
	OutcomeTrace(ctx context.Context, opened events.Opened) (port.Trace, error)
}

// damage is the evidence that a log has lost events, since it last said so itself.
type damage struct {
	// gap is nil unless events are missing in the middle.
	gap *gap
	// unreadable is set if the store has the last record, and cannot read it.
	unreadable bool
	// traces show a lost end, if one is ahead of the log.
	traces []port.Trace
}

// gap is the first run of events that are missing. No record after it is applied.
type gap struct {
	from, to int
	// whileOpen is set if the drain had not ended before it.
	whileOpen bool
	// outcome is the one among the records that follow it, if any.
	outcome events.Decision
}

// DamageError is a log that has lost events.
type DamageError struct {
	ID string
	events.Loss
}

func (e *DamageError) Error() string {
	text := fmt.Sprintf("the log of drain %s is damaged: %s", e.ID, e.What)
	if e.Outcome != "" {
		text += "; it had ended as " + string(e.Outcome)
	}
	return text + "; allclear verify says how to recover"
}

// followsGap reports whether lost events lie between the log and a record. The sequence that its writer
// named tells that from a stray message, which names none, or the very record before it.
func (j *Journal) followsGap(record port.Record, batch []events.Event) bool {
	skipsEvents := len(batch) > 0 && batch[0].N > j.Count+1
	if !skipsEvents || record.After == 0 {
		return false
	}
	return j.damage.gap != nil || record.After != j.Last
}

// noteGap takes the events of a record that follows a gap.
func (j *Journal) noteGap(batch []events.Event) {
	if j.damage.gap == nil {
		j.damage.gap = &gap{from: j.Count + 1, to: batch[0].N - 1, whileOpen: !j.ended()}
	}
	for i := range batch {
		if isOutcome(&batch[i]) {
			j.damage.gap.outcome = *batch[i].Decision
		}
	}
}

func (j *Journal) ended() bool { return j.Drain.State().Ended() }

// Inspect reads the log, and looks for traces of an end that it lacks: in the drain's status, and among the
// outcomes unless those are nil. Target says where to look there if the log has lost its opening.
func (j *Journal) Inspect(ctx context.Context, outcomes Outcomes, target events.Opened) error {
	if err := j.Sync(ctx); err != nil || j.ended() {
		return err
	}
	status, err := j.store.StatusTrace(ctx, j.id)
	if err != nil {
		return err
	}
	target = j.opening(target, []port.Trace{status})
	if outcomes == nil || target.Target.Kind == "" || status.Verdict.State.Ended() {
		return j.Compare(ctx, status)
	}
	outcome, err := outcomes.OutcomeTrace(ctx, target)
	if err != nil {
		return err
	}
	return j.Compare(ctx, status, outcome)
}

// Compare holds the log against traces. It reads on if one is ahead, since the drain may have gone on meanwhile.
func (j *Journal) Compare(ctx context.Context, traces ...port.Trace) error {
	j.damage.traces = traces
	for tries := range 3 {
		if j.ahead() == nil || !pace.Pause(ctx, time.Duration(tries)*replicaLag/2) {
			break
		}
		if err := j.Sync(ctx); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// ahead returns a trace that is beyond the log, or nil. It prefers one that shows an outcome.
func (j *Journal) ahead() (furthest *events.Verdict) {
	for i := range j.damage.traces {
		trace := &j.damage.traces[i]
		if !j.isBehind(trace) {
			continue
		}
		if furthest == nil || trace.Verdict.State.Ended() {
			furthest = &trace.Verdict
		}
	}
	return furthest
}

// isBehind reports whether the trace is of this drain, and has seen more of it than the log has.
func (j *Journal) isBehind(trace *port.Trace) bool {
	seen := &trace.Verdict
	if seen.ID != j.id {
		return false
	}
	sealed := j.Drain.Loss() != nil // its traces may still name the records that it has lost
	if trace.Sequence > j.Last && !sealed {
		return true
	}
	wentOn := seen.State.Ended() || seen.UpdatedAt.After(j.Drain.UpdatedAt())
	return wentOn && !j.ended()
}

// Loss returns what the log has lost and does not yet say so itself, or nil.
func (j *Journal) Loss() *events.Loss {
	gap := j.damage.gap
	trace := j.ahead()
	if gap == nil && trace == nil && !j.damage.unreadable {
		return nil
	}
	if j.ended() {
		return &events.Loss{What: j.whatIsLost(), Outcome: j.Drain.State(), MayHideWork: j.lostWhileOpen()}
	}
	var outcome events.Decision
	if gap != nil {
		outcome = gap.outcome
	}
	if trace != nil && trace.State.Ended() {
		outcome = events.Decision{State: trace.State, Evidence: trace.Evidence}
	}
	return &events.Loss{What: j.whatIsLost(), Outcome: outcome.State, MayHideWork: outcome.Evidence != events.Confirmed}
}

func (j *Journal) whatIsLost() string {
	gap := j.damage.gap
	switch {
	case gap != nil && gap.from == gap.to:
		return fmt.Sprintf("event %d is lost", gap.from)
	case gap != nil:
		return fmt.Sprintf("events %d to %d are lost", gap.from, gap.to)
	case j.Count == 0:
		return "all its events are lost"
	}
	return fmt.Sprintf("the events after %d are lost", j.Count)
}

func (j *Journal) lostWhileOpen() bool { return j.damage.gap != nil && j.damage.gap.whileOpen }

// Damaged returns the Loss as an error, unless that holds only notes which followed the outcome.
func (j *Journal) Damaged() error {
	loss := j.Loss()
	onlyNotes := j.ended() && !j.lostWhileOpen()
	if loss == nil || onlyNotes {
		return nil
	}
	return &DamageError{j.id, *loss}
}

// opening returns the log's own, or else what is known of it. Such a drain only observes.
func (j *Journal) opening(target events.Opened, traces []port.Trace) events.Opened {
	if j.Count > 0 {
		return j.Drain.Opened()
	}
	target.ID = j.id
	target.Terms = events.Terms{}
	for _, trace := range traces {
		if seen := trace.Verdict; seen.ID == j.id {
			target.Cluster = cmp.Or(target.Cluster, seen.Cluster)
			target.Target = cmp.Or(target.Target, seen.Target)
			target.By = seen.By
		}
	}
	return target
}

// Seal writes the Loss into the log, if there is one, which ends an open drain. Target stands in for a lost opening.
func (j *Journal) Seal(ctx context.Context, target events.Opened, now time.Time) error {
	loss := j.Loss()
	if loss == nil {
		return nil
	}
	seal := []events.Event{{Type: events.TypeTick, Loss: loss, Rules: fsm.Rules}}
	if trace := j.ahead(); trace != nil && trace.State.Ended() {
		now = trace.EndedAt
	}
	if j.Count == 0 {
		target = j.opening(target, j.damage.traces)
		if target.Target.Kind == "" {
			return port.Permanent(j.Damaged())
		}
		if began, ok := startOf(j.id); ok {
			now = began
		}
		seal = append([]events.Event{{Type: events.TypeOpened, Opened: &target}}, seal...)
	}
	_, err := j.append(ctx, seal, now)
	return err
}

// Target returns the drain's, which a trace may know if the log has lost its opening.
func (j *Journal) Target() events.Target { return j.opening(events.Opened{}, j.damage.traces).Target }
