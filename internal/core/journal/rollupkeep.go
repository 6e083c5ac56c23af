package journal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Prune removes the rolls that last changed before the cutoff, each whole, and returns how many. It spares those that
// a command runs, or that the same command would resume.
func (r *Rolls) Prune(ctx context.Context, cutoff time.Time) (removed int, _ error) {
	err := r.locked(ctx, func() error {
		entries, last, err := r.catalog(ctx)
		if err != nil {
			return err
		}
		expired := map[string]bool{}
		keptFrom := last + 1
		for _, e := range entries {
			if e.OpenedAt.Before(cutoff) {
				expired[e.ID], err = r.hasExpired(ctx, e.ID, cutoff)
				if err != nil {
					return err
				}
			}
			if !expired[e.ID] && e.indexedAt > 0 {
				keptFrom = min(keptFrom, e.indexedAt)
			}
		}
		count, err := r.removeAll(ctx, entries, expired)
		removed += count
		indexIsWhole := last > 0 && last != port.PastUnreadable
		if err != nil || count == 0 || !indexIsWhole {
			return err
		}
		return r.store.RemoveFacts(ctx, indexLog, keptFrom)
	})
	return removed, err
}

func (r *Rolls) hasExpired(ctx context.Context, id string, cutoff time.Time) (bool, error) {
	j, err := r.load(ctx, id)
	if err != nil {
		return false, err
	}
	roll, err := FoldRoll(j.Whole())
	if err != nil {
		return false, err
	}
	resumes := roll.Resumable() && time.Since(roll.UpdatedAt) < fsm.RollResumeWindow
	return roll.UpdatedAt.Before(cutoff) && !resumes && !r.first.runs(id), nil
}

// removeAll takes each trace before its log, so that a removal which is cut short does not look like a loss.
func (r *Rolls) removeAll(ctx context.Context, entries []entry, expired map[string]bool) (removed int, _ error) {
	gone, err := r.first.prune(ctx, r.store, expired)
	for i, e := range slices.Backward(entries) {
		if err != nil {
			break
		}
		if e.firstFormat && slices.Contains(gone, e.ID) {
			removed++
		}
		// A roll that format 1 still has would come back as it was there.
		if !expired[e.ID] || e.firstFormat || r.first.rolls.Get(e.ID) != nil {
			continue
		}
		if i == 0 {
			err = r.store.RemoveTrace(ctx, newestTrace)
		}
		delete(r.kept, e.ID)
		err = errors.Join(err, r.store.RemoveTrace(ctx, e.ID))
		if err == nil {
			err = r.store.RemoveFacts(ctx, e.ID, 0)
		}
		if err == nil {
			removed++
		}
	}
	return removed, err
}

// Rewrite replaces what the store has of a roll, and makes it known. No command may be running it.
func (r *Rolls) Rewrite(ctx context.Context, facts []events.RollFact) error {
	return r.locked(ctx, func() error {
		j := newRoll(r.store, facts[0].Roll)
		delete(r.kept, j.id)
		if err := j.apply(facts...); err != nil {
			return port.Permanent(err)
		}
		if err := errors.Join(r.first.fence(ctx, r.store), r.store.RemoveFacts(ctx, j.id, 0)); err != nil {
			return err
		}
		if err := j.write(ctx, facts); err != nil {
			return err
		}
		return r.leaveTrace(ctx, j, j.Machine.Settled())
	})
}

// Retrace gives a roll that has a log its trace, if that is missing. Call Relist after the last.
func (r *Rolls) Retrace(ctx context.Context, j *Roll) error {
	if j.firstFormat || j.trace.ID != "" {
		return nil
	}
	return Retry(ctx, func() error { return r.leaveTrace(ctx, j, j.Machine.Settled()) })
}

// Relist puts every roll that has a trace into the index.
func (r *Rolls) Relist(ctx context.Context) error {
	return r.locked(ctx, func() error {
		entries, last, err := r.catalog(ctx)
		for _, e := range slices.Backward(entries) {
			if err == nil && e.indexedAt == 0 && !e.firstFormat {
				last, err = r.index(ctx, e.RollIdentity, last)
			}
		}
		if err != nil || len(entries) == 0 || entries[0].firstFormat {
			return err
		}
		return r.store.PutTrace(ctx, newestTrace, entries[0].RollTrace)
	})
}
