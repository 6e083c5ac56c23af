package source

import (
	"context"
	"time"
)

// Signal wakes a loop. Several raises before it wakes count as one.
type Signal chan struct{}

// NewSignal returns a lowered signal.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Await returns when the signal is raised or the limit passes, and false once the context has ended.
func (s Signal) Await(ctx context.Context, limit time.Duration) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-s:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// Pause waits, and returns false once the context has ended.
func Pause(ctx context.Context, pause time.Duration) bool { return Signal(nil).Await(ctx, pause) }

// BackOff returns the pause after so many failures in a row: 100 ms, doubling up to the limit.
func BackOff(failures int, limit time.Duration) time.Duration {
	return min(100*time.Millisecond<<min(failures, 16), limit)
}

// Yield follows work whose cost grows with a drain's size. It rests for a few times as long as that
// took, so that more changes share the next pass. A small drain never rests.
func Yield(ctx context.Context, began time.Time) {
	if took := time.Since(began); took > 2*time.Millisecond {
		Pause(ctx, min(4*took, 200*time.Millisecond))
	}
}
