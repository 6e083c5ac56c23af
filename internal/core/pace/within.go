package pace

import (
	"context"
	"errors"
	"sync"
	"time"
)

// clock is a time limit that can be stopped.
type clock struct {
	outer *clock

	mu    sync.Mutex
	timer *time.Timer
	// left is what remained at startedAt, and stops counts those who wait for a slot.
	left      time.Duration
	startedAt time.Time
	stops     int
}

type clockKey struct{}

type limited struct{ context.Context }

func (l limited) Err() error {
	if errors.Is(context.Cause(l.Context), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return l.Context.Err()
}

// Within is context.WithTimeout, less the time spent waiting for slots. That is allclear's own delay, and
// must never read as the silence of whoever is asked.
func Within(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	c := &clock{left: limit, startedAt: time.Now(), timer: time.AfterFunc(limit, func() { cancel(context.DeadlineExceeded) })}
	c.outer, _ = parent.Value(clockKey{}).(*clock)
	return limited{context.WithValue(ctx, clockKey{}, c)}, func() {
		c.stop()
		cancel(nil)
	}
}

// Apart returns a context for work that others share. It keeps its place in the queue, and has no end, time limit or recheck.
func Apart(ctx context.Context) context.Context {
	return context.WithValue(context.WithValue(context.WithoutCancel(ctx), clockKey{}, nil), recheckKey{}, nil)
}

// StopClocks keeps a wait out of the limits that Within has set.
func StopClocks(ctx context.Context) (restart func()) {
	innermost, _ := ctx.Value(clockKey{}).(*clock)
	for c := innermost; c != nil; c = c.outer {
		c.stop()
	}
	return func() {
		for c := innermost; c != nil; c = c.outer {
			c.restart()
		}
	}
}

func (c *clock) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stops++
	if c.stops == 1 {
		c.timer.Stop()
		c.left -= time.Since(c.startedAt)
	}
}

func (c *clock) restart() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stops--
	if c.stops == 0 {
		c.startedAt = time.Now()
		c.timer.Reset(c.left)
	}
}

// Outlast returns a context that ends so long after its parent does.
func Outlast(parent context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	stop := context.AfterFunc(parent, func() {
		Pause(ctx, grace)
		cancel()
	})
	return ctx, func() {
		stop()
		cancel()
	}
}
