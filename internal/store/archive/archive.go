// Package archive keeps the store: retention, backups, finding damage, and rebuilding what is derived from the log.
package archive

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Archive works on a whole store.
type Archive struct{ Store port.Store }

// Prune removes a cluster's drains that ended before the cutoff, each whole, and returns how many.
// It spares those that keep picks, unless that is nil.
func (a Archive) Prune(ctx context.Context, cluster string, cutoff time.Time, keep func(context.Context, events.Opened) bool) (removed int, err error) {
	defer func() {
		if removed > 0 {
			ctx := context.WithoutCancel(ctx)
			err = errors.Join(err, journal.Retry(ctx, func() error { return a.Store.NotePruned(ctx, cutoff) }))
		}
	}()
	for id, err := range journal.IDs(ctx, a.Store) {
		j := journal.Brief(a.Store, id, nil)
		if err == nil {
			err = journal.Retry(ctx, func() error { return j.Sync(ctx) })
		}
		if err != nil {
			return removed, err
		}
		verdict := j.Drain.Verdict()
		opened := j.Drain.Opened()
		if !verdict.StartedAt.Before(cutoff) {
			break
		}
		if opened.Cluster != cluster || !verdict.State.Ended() || !verdict.EndedAt.Before(cutoff) || keep != nil && keep(ctx, opened) {
			continue
		}
		if doubted, attestation := j.Doubt(); doubted != "" && attestation == nil {
			if latest, err := a.Store.Retired(ctx, opened); err != nil || slices.Contains(latest, id) {
				continue // its target's next drain must still learn of the doubt
			}
		}
		if holder, err := a.Store.Holder(ctx, opened); err != nil {
			return removed, err
		} else if holder == id {
			continue // it has yet to be announced
		}
		if err := journal.Retry(ctx, func() error { return a.Store.Remove(ctx, opened, verdict.Subject) }); err != nil {
			return removed, err
		}
		removed++
	}
	return removed, nil
}
