package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/internal/source"
)

// ordersShelfLife is how long a read of the log vouches for the work that followed from it.
const ordersShelfLife = 200 * time.Millisecond

// freshness tells a watcher's goroutines how recent its orders are.
type freshness struct {
	// readAt is when the read began that the latest orders follow from.
	readAt atomic.Pointer[time.Time]
	// wanted asks the runner to read the log again.
	wanted atomic.Bool
}

// confirm implements source.Confirm. If the drain has ended, the runner ends the context instead.
func (r *runner) confirm(ctx context.Context) error {
	const patience = time.Second // a read that began after the question counts for this long, in case the store is slow
	for asked := time.Now(); ctx.Err() == nil; source.Pause(ctx, time.Millisecond+min(time.Since(asked)/10, 100*time.Millisecond)) {
		if readAt := r.orders.readAt.Load(); readAt != nil && (age(*readAt) < ordersShelfLife || readAt.After(asked) && age(*readAt) < patience) {
			break
		}
		r.orders.wanted.Store(true)
		r.wake.Raise()
	}
	return ctx.Err()
}

// age goes by the wall clock too, because the monotonic one stands still while a machine sleeps.
func age(moment time.Time) time.Duration { return max(time.Since(moment), time.Since(moment.Round(0))) }
