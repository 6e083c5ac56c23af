// Package pace holds the few ways in which allclear waits. All of them end with their context.
//
// Load must make allclear slower, and never make more load:
//
//   - Requests queue inside the process: at most 64 at a time go to a cluster, and 32 to the store. Final reads, the
//     shared watches and the lease go first. Other work goes by drain in rotation, and gets at least one request in five.
//   - A time limit does not run during that wait. So a backlog causes no retry, and never reads as a node's silence.
//     The exception is the write of a final read, which must stay fresh.
//   - An action that has waited is first checked against the log again.
//   - A replica keeps acting for 30 s while the store is only slow, unless it sees that another has the lease.
package pace

import (
	"context"
	"sync"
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

// Mutex is a lock that may be held across a request. Unlike with sync.Mutex, simulated time passes while others wait for it.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock implements sync.Locker.
func (m *Mutex) Lock() {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	m.held <- struct{}{}
}

// Unlock implements sync.Locker.
func (m *Mutex) Unlock() { <-m.held }

// Yield follows work whose cost grows with a drain's size. It rests for a few times as long as that
// took, so that more changes share the next pass. A small drain never rests.
func Yield(ctx context.Context, began time.Time) {
	if took := time.Since(began); took > 2*time.Millisecond {
		Pause(ctx, min(4*took, 200*time.Millisecond))
	}
}
