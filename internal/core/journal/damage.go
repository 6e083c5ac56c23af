package journal

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// replicaLag is how long a replica of the log gets to catch up with a trace, before its end counts as lost.
const replicaLag = 50 * time.Millisecond

// damage is the evidence that a log has lost events, since it last said so itself.
type damage struct {
	// from and to are the first events that are missing in the middle, and open whether the drain had not ended by then.
	from, to int
	open     bool
	// outcome is the one among the records that follow them.
	outcome    events.Decision
	unreadable bool
	traces     []port.Trace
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

// stranded reports whether lost events lie between the log and a record. Its writer's guard tells that from a stray message.
func (j *Journal) stranded(record port.Record, batch []events.Event) bool {
	if len(batch) == 0 || batch[0].N <= j.Count+1 || record.After == 0 {
		return false
	}
	if record.After != j.Last && j.damage.from == 0 {
		j.damage.from = j.Count + 1
		j.damage.to = batch[0].N - 1
		j.damage.open = !j.Drain.State().Ended()
	}
	for _, event := range batch {
		if j.damage.from > 0 && event.Decision != nil && event.Decision.State.Ended() {
			j.damage.outcome = *event.Decision
		}
	}
	return j.damage.from > 0
}

// Inspect reads the log, and looks for traces of an end that it lacks. Claims, which may be nil, add the stored
// outcome to those. Target says where to look for that if the log has lost its opening.
func (j *Journal) Inspect(ctx context.Context, claims port.Claims, target events.Opened) error {
	if err := j.Sync(ctx); err != nil || j.Drain.State().Ended() {
		return err
	}
	status, err := j.store.StatusTrace(ctx, j.id)
	traces := []port.Trace{status}
	target = j.opening(target, traces)
	if err == nil && claims != nil && target.Target.Kind != "" && !status.Verdict.State.Ended() {
		var outcome port.Trace
		outcome, err = claims.OutcomeTrace(ctx, target)
		traces = append(traces, outcome)
	}
	if err != nil {
		return err
	}
	return j.Compare(ctx, traces...)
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

// ahead returns the trace that has got furthest beyond the log, or nil.
func (j *Journal) ahead() (furthest *events.Verdict) {
	ended := j.Drain.State().Ended()
	for i, trace := range j.damage.traces {
		seen := &j.damage.traces[i].Verdict
		beyond := trace.Sequence > j.Last && j.Drain.Loss() == nil || !ended && (seen.State.Ended() || seen.UpdatedAt.After(j.Drain.UpdatedAt()))
		if seen.ID == j.id && beyond && (furthest == nil || seen.State.Ended()) {
			furthest = seen
		}
	}
	return furthest
}

// Loss returns what the log has lost and does not yet say so itself, or nil.
func (j *Journal) Loss() *events.Loss {
	d := &j.damage
	trace := j.ahead()
	var loss events.Loss
	switch {
	case d.from > 0 && d.from == d.to:
		loss.What = fmt.Sprintf("event %d is lost", d.from)
	case d.from > 0:
		loss.What = fmt.Sprintf("events %d to %d are lost", d.from, d.to)
	case trace == nil && !d.unreadable:
		return nil
	case j.Count == 0:
		loss.What = "all its events are lost"
	default:
		loss.What = fmt.Sprintf("the events after %d are lost", j.Count)
	}
	if j.Drain.State().Ended() {
		loss.Outcome = j.Drain.State()
		loss.MayHideWork = d.open
		return &loss
	}
	outcome := d.outcome
	if trace != nil && trace.State.Ended() {
		outcome = events.Decision{State: trace.State, Evidence: trace.Evidence}
	}
	loss.Outcome = outcome.State
	loss.MayHideWork = outcome.Evidence != events.Confirmed
	return &loss
}

// Damaged returns the Loss as an error, unless that holds only notes which followed the outcome.
func (j *Journal) Damaged() error {
	if loss := j.Loss(); loss != nil && (!j.Drain.State().Ended() || j.damage.open) {
		return &DamageError{j.id, *loss}
	}
	return nil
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

// Detach has later appends only handed to a brief journal's function, and not stored.
func (j *Journal) Detach() { j.store = discard{j.store} }

type discard struct{ port.Log }

func (discard) Append(context.Context, string, uint64, []byte) (uint64, error) {
	return math.MaxUint64, nil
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

// Doubt is fsm.Drain.Doubt, also for a log that has yet to be sealed.
func (j *Journal) Doubt() (drain string, attestation *events.Statement) {
	if loss := j.Loss(); loss != nil && loss.MayHideWork {
		return j.id, nil
	} else if loss != nil && !j.Drain.State().Ended() {
		return "", nil // it went on to complete on its node's word
	}
	return j.Drain.Doubt()
}

// Target returns the drain's, which a trace may know if the log has lost its opening.
func (j *Journal) Target() events.Target { return j.opening(events.Opened{}, j.damage.traces).Target }
