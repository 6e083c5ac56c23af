package engine

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

func alwaysNeeded() error { return nil }

// create opens the drain with what has been seen, or returns the one that is open already.
// An error from needed stops it: before the claim, which spares a stray one, and under it, which settles a race.
func (e *Engine) create(ctx context.Context, opened events.Opened, seen []events.Event, needed func() error) (j *journal.Journal, created bool, err error) {
	err = journal.Retry(ctx, func() error {
		id, err := e.claim(ctx, opened, needed)
		if err != nil {
			return err
		}
		j = journal.New(e.Store, id)
		if id == opened.ID {
			err = j.Sync(ctx) // an earlier try may have been stored, or another opener may have used the claim
		} else {
			err = e.readHolder(ctx, j, opened)
		}
		if err != nil || len(j.Log) > 0 {
			created = err == nil && opensAs(j.Log[0], opened)
			return err
		}
		if err := needed(); err != nil {
			return err
		}
		// A claim with no log is ours, or was left by a crash. The guard lets one opener use it.
		created = true
		return e.writeOpening(ctx, j, opened, seen)
	})
	if err == nil && created {
		err = e.publish(ctx, j, 0)
	}
	return j, created, err
}

// opensAs reports whether a log's first event is that of the drain, with its terms.
func opensAs(first events.Event, own events.Opened) bool {
	stored := first.Opened
	return stored != nil && stored.ID == own.ID && stored.By == own.By && stored.Policy == own.Policy
}

// claim returns the ID that holds the target, which is the drain's own if none did.
func (e *Engine) claim(ctx context.Context, opened events.Opened, needed func() error) (string, error) {
	id, err := e.Store.Holder(ctx, opened)
	if err != nil || id != "" {
		return id, err
	}
	if err := needed(); err != nil {
		return "", err
	}
	return opened.ID, e.Store.Claim(ctx, opened)
}

// readHolder reads another's drain of the target. If that had ended, it frees the target and asks to be tried again.
func (e *Engine) readHolder(ctx context.Context, j *journal.Journal, target events.Opened) error {
	if err := j.Inspect(ctx, e.Store, target); err != nil {
		return err
	}
	if j.Damaged() != nil {
		if err := j.Seal(ctx, target, e.Clock.Now()); err != nil {
			return err
		}
		if endedByLoss(j) {
			return e.publish(ctx, j, len(j.Log))
		}
	}
	if j.Drain.State().Ended() { // its engine died before the announcement
		return errors.Join(e.publish(ctx, j, len(j.Log)), port.ErrConflict)
	}
	return nil
}

// endedByLoss reports whether the drain had no outcome when its log lost events.
func endedByLoss(j *journal.Journal) bool {
	loss := j.Drain.Loss()
	return loss != nil && loss.Outcome == ""
}

// writeOpening stores the log's first record, with what the drain inherits.
func (e *Engine) writeOpening(ctx context.Context, j *journal.Journal, opened events.Opened, seen []events.Event) error {
	opened.ID = j.ID()
	inheritance, err := e.inheritance(ctx, opened)
	if err != nil {
		return err
	}
	now := e.Clock.Now()
	_, err = j.Append(ctx, inheritance.Opening(opened, seen, now), now)
	return err
}

func (e *Engine) inheritance(ctx context.Context, opened events.Opened) (from fsm.Inheritance, _ error) {
	retired, err := e.retired(ctx, opened)
	if err != nil {
		return from, err
	}
	if retired != nil {
		from.Last = new(retired.Past())
	}
	from.Others, err = journal.Others(ctx, e.Store, e.Store, opened)
	if err != nil {
		return from, err
	}
	unwatched := from.Unwatched(opened, e.Clock.Now())
	if len(unwatched) == 0 {
		return from, nil
	}
	cluster, err := e.Adapter(opened.Target.Kind.Orchestrator())
	if err != nil {
		return from, err
	}
	from.Gone, err = cluster.Gone(ctx, port.Resolved{Target: opened.Target, UID: opened.UID}, unwatched)
	return from, err
}
