package service

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/store/memstore"
)

// swampedCell times out while it is swamped.
type swampedCell struct {
	port.Cell
	swamped *atomic.Bool
}

func (c swampedCell) Get(ctx context.Context) ([]byte, uint64, error) {
	if c.swamped.Load() {
		return nil, 0, context.DeadlineExceeded
	}
	return c.Cell.Get(ctx)
}

func TestALeaderOutlastsASlowStoreAndYieldsToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, swamped := memstore.New().LeaseCell("default", events.Kubernetes), new(atomic.Bool)
		var terms, acting atomic.Int32
		go whileLeading(t.Context(), swampedCell{lease, swamped}, func(term context.Context) {
			terms.Add(1)
			acting.Add(1)
			<-term.Done()
			acting.Add(-1)
		})
		after := func(slow bool, period time.Duration, wantTerms, wantActing int32) {
			t.Helper()
			swamped.Store(slow)
			if time.Sleep(period); terms.Load() != wantTerms || acting.Load() != wantActing {
				t.Fatalf("%d terms, %d acting", terms.Load(), acting.Load())
			}
		}
		after(false, 1500*time.Millisecond, 1, 1)
		after(true, leasePatience/2, 1, 1)
		after(false, time.Minute, 1, 1)
		after(true, leasePatience+leaseInterval, 1, 0)
		after(false, 2*leaseInterval, 2, 1)

		swamped.Store(true)
		go whileLeading(t.Context(), lease, func(context.Context) {})
		after(true, 2*leaseDuration, 2, 1)
		after(false, leaseInterval, 2, 0)
	})
}
