package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Current loads a drain. It first ends one whose deadline passed while nothing ran it, or whose log has
// lost events. A damaged log whose outcome is on record gives a *journal.DamageError.
func (e *Engine) Current(ctx context.Context, id string) (*journal.Journal, error) {
	return e.current(ctx, id, func(loss *events.Loss) bool { return loss.Outcome == "" })
}

func (e *Engine) current(ctx context.Context, id string, seals func(*events.Loss) bool) (j *journal.Journal, err error) {
	var seen int
	err = journal.Retry(ctx, func() error {
		j = journal.New(e.Store, id)
		if err := j.Inspect(ctx, e.Store, events.Opened{}); err != nil {
			return err
		}
		seen = len(j.Log)
		switch damage := j.Damaged(); {
		case damage != nil && seals(j.Loss()):
			return j.Seal(ctx, events.Opened{}, e.Clock.Now())
		case damage != nil:
			return port.Permanent(damage)
		case seen == 0:
			return port.Permanent(fmt.Errorf("%w: %s", journal.ErrUnknown, id))
		}
		return e.endIfOverdue(ctx, j)
	})
	if err != nil || len(j.Log) == seen {
		return j, err
	}
	return j, e.publish(ctx, j, seen)
}

func (e *Engine) endIfOverdue(ctx context.Context, j *journal.Journal) error {
	now := e.Clock.Now()
	deadline := j.Drain.Opened().Deadline
	if j.Drain.State().Ended() || deadline.IsZero() || now.Before(deadline) {
		return nil
	}
	_, err := j.Append(ctx, []events.Event{port.CurrentRules(), port.TimePassed()}, now)
	return err
}

// latest returns the latest drain of the very same target, open or not, or nil.
func (e *Engine) latest(ctx context.Context, target events.Opened) (*journal.Journal, error) {
	if j, err := e.holder(ctx, target); j != nil || err != nil {
		return j, err
	}
	return e.retired(ctx, target)
}

// holder returns the drain that has claimed the target, or nil.
func (e *Engine) holder(ctx context.Context, target events.Opened) (j *journal.Journal, err error) {
	err = journal.Retry(ctx, func() error {
		j = nil
		id, err := e.Store.Holder(ctx, target)
		if id == "" {
			return err
		}
		j = journal.New(e.Store, id)
		return j.Inspect(ctx, e.Store, target)
	})
	if j != nil && len(j.Log) == 0 && j.Loss() == nil { // a claim that has no log yet
		return nil, err
	}
	return j, err
}

// retired returns the drain that the target's next one inherits from, or nil. Its log may be damaged.
func (e *Engine) retired(ctx context.Context, target events.Opened) (last *journal.Journal, _ error) {
	ids, err := e.Store.Retired(ctx, target)
	for _, id := range ids {
		j := journal.New(e.Store, id)
		if err := j.Inspect(ctx, e.Store, target); err != nil {
			return nil, err
		}
		// A drain that has lost its opening has no UID, and was stored anew after later ones.
		uid := j.Drain.Opened().UID
		lostOpening := uid == "" && cmp.Or(j.Loss(), j.Drain.Loss()) != nil
		ofTarget := uid == target.UID || lostOpening
		isLatest := last == nil || j.Began().After(last.Began())
		if ofTarget && isLatest {
			last = j
		}
	}
	return last, err
}

// isOpen reports whether there is a drain, and it can go on. It takes nil.
func isOpen(j *journal.Journal) bool {
	return j != nil && j.Damaged() == nil && !j.Drain.State().Ended()
}
