package archive

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
)

// Pruning says which drains are removed: those of the cluster that ended before the cutoff.
type Pruning struct {
	Cluster string
	Cutoff  time.Time
	// Keep, unless nil, picks drains that are spared.
	Keep func(context.Context, events.Opened) bool
}

// Prune removes drains, each whole, and returns how many.
func Prune(ctx context.Context, store PruneStore, how Pruning) (removed int, err error) {
	removed, err = removeExpired(ctx, store, how)
	if removed == 0 {
		return 0, err
	}
	ctx = context.WithoutCancel(ctx) // copies of the log must learn of what is gone
	noteErr := journal.Retry(ctx, func() error { return store.NotePruned(ctx, how.Cutoff) })
	return removed, errors.Join(err, noteErr)
}

// PruneWithRolls also removes the cluster's rolls, whether or not that worked for its drains.
func PruneWithRolls(ctx context.Context, store RollPruneStore, how Pruning) (drains, rolls int, _ error) {
	drains, drainsErr := Prune(ctx, store, how)
	rolls, rollsErr := journal.NewRolls(store, how.Cluster).Prune(ctx, how.Cutoff)
	return drains, rolls, errors.Join(drainsErr, rollsErr)
}

func removeExpired(ctx context.Context, store PruneStore, how Pruning) (removed int, _ error) {
	for id, err := range journal.IDs(ctx, store) {
		if err != nil {
			return removed, err
		}
		j := journal.Brief(store, id, nil)
		if err := journal.Retry(ctx, func() error { return j.Sync(ctx) }); err != nil {
			return removed, err
		}
		verdict := j.Drain.Verdict()
		opened := j.Drain.Opened()
		if !verdict.StartedAt.Before(how.Cutoff) {
			break // nor did any that follows
		}
		if !how.picks(ctx, opened, verdict) || warnsNextDrain(ctx, store, j) {
			continue
		}
		holder, err := store.Holder(ctx, opened)
		if err != nil {
			return removed, err
		}
		if holder == id {
			continue // it has yet to be announced
		}
		if err := journal.Retry(ctx, func() error { return store.Remove(ctx, opened, verdict.Subject) }); err != nil {
			return removed, err
		}
		removed++
	}
	return removed, nil
}

func (p Pruning) picks(ctx context.Context, opened events.Opened, verdict events.Verdict) bool {
	expired := verdict.State.Ended() && verdict.EndedAt.Before(p.Cutoff)
	if opened.Cluster != p.Cluster || !expired {
		return false
	}
	return p.Keep == nil || !p.Keep(ctx, opened)
}

// warnsNextDrain reports whether the target's next drain may have to learn from this one that lost events can hide work.
func warnsNextDrain(ctx context.Context, store PruneStore, j *journal.Journal) bool {
	if damaged, attestation := j.Past().LostRecords(); damaged == "" || attestation != nil {
		return false
	}
	latest, err := store.Retired(ctx, j.Drain.Opened())
	return err != nil || slices.Contains(latest, j.ID())
}
