package engine

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
)

// publish hands on the journal, whose events from the given index are this engine's own, and finishes
// a drain that has ended. Every step is safe to repeat, and the claim goes last, so a crash loses none.
func (e *Engine) publish(ctx context.Context, j *journal.Journal, from int, own ...events.Change) error {
	e.Publisher.Announce(ctx, j, from)
	published := e.Publisher.Publish(ctx, j)
	listed := journal.NoteUnsettled(ctx, e.Store, j.Drain)
	if err := errors.Join(published, listed); err != nil || !j.Drain.State().Ended() {
		return err
	}
	return e.finish(ctx, j, own)
}

// finish undoes what is due, and then frees the target. What cannot be undone stays listed, and does not hold the target.
// This engine's own changes are undone even if the ledger has them as paid.
func (e *Engine) finish(ctx context.Context, j *journal.Journal, own []events.Change) error {
	if err := journal.NoteOwing(ctx, e.Store, j.Drain); err != nil {
		return err
	}
	var unpaid error
	if e.mayActFor(j.Drain.Opened().Policy) {
		unpaid = journal.Retry(ctx, func() error {
			_, err := e.pay(ctx, j, own)
			return err
		})
	}
	return errors.Join(unpaid, journal.Retry(ctx, func() error { return e.release(ctx, j) }))
}

// release frees the target for its next drain, which inherits from this one.
func (e *Engine) release(ctx context.Context, j *journal.Journal) error {
	opened := j.Drain.Opened()
	if err := e.Store.Retire(ctx, opened, j.First); err != nil {
		return err
	}
	if opened.UID == "" { // lost with the log's opening
		return e.Store.Abandon(ctx, opened.Cluster, opened.Target.Kind.Orchestrator(), opened.ID)
	}
	return e.Store.Release(ctx, opened)
}
