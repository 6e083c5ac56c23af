package engine

import (
	"context"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// readFreshFor is how long a final read may wait to be stored. One that sat out a frozen
	// process or an outage of the store is no longer fresh.
	readFreshFor = 2 * time.Second
	// finalWritePatience bounds the write that follows, with its wait in the limiter.
	finalWritePatience = 3 * time.Second
	maxReadPause       = 2 * time.Second
)

// finalRead starts one if it is due, and returns how long the loop may rest.
func (r *runner) finalRead(ctx context.Context) time.Duration {
	in := r.inbox
	after := r.work.CheckAfter
	in.mu.Lock()
	defer in.mu.Unlock()
	if after == 0 && !r.work.Gated {
		in.resetReadPause()
	}
	if after == 0 || in.reading || len(in.pending) > 0 {
		return journal.Recheck
	}
	now := in.clock.Now()
	if rest := in.nextReadAt.Sub(now); rest > 0 {
		return rest
	}
	if rest := r.timers.beforeFinalRead(); rest > 0 {
		in.nextReadAt = now.Add(rest)
		if rest > time.Second {
			in.add(readPutOff(after, now, rest))
		}
		return rest
	}
	in.reading = true
	go r.read(ctx, after)
	return journal.Recheck
}

// read makes a final read, and leaves its result in the inbox.
func (r *runner) read(ctx context.Context, after int) {
	in := r.inbox
	froze := watchForFreeze(in.clock)
	check, err := r.observer.FinalRead(pace.Urgent(ctx))
	check.After = after
	endedAt := in.clock.Now()
	fresh := !froze()
	in.mu.Lock()
	defer in.mu.Unlock()
	in.reading = false
	if err == nil && fresh {
		in.add(events.Event{Type: events.TypeCheck, At: endedAt, Check: &check})
	}
	in.nextReadAt = in.clock.Now().Add(pace.BackOff(in.heldReads, maxReadPause))
	in.heldReads++
	in.wake.Raise()
}

// watchForFreeze returns a function, to be called once, that reports whether the process has stood
// still since for longer than a read keeps. A read's length cannot tell, since it may rightly wait.
func watchForFreeze(clock port.Clock) (froze func() bool) {
	asked := make(chan struct{})
	answer := make(chan bool)
	go func(last time.Time) {
		ticker := time.NewTicker(readFreshFor / 4)
		defer ticker.Stop()
		stoodStill := false
		for watching := true; watching; {
			select {
			case <-ticker.C:
			case <-asked:
				watching = false
			}
			now := clock.Now()
			stoodStill = stoodStill || clock.Since(last) > readFreshFor
			last = now
		}
		answer <- stoodStill
	}(clock.Now())
	return func() bool {
		close(asked)
		return <-answer
	}
}

// finalReadLast moves a final read behind the other observations, and drops one that has aged.
func finalReadLast(batch []events.Event, clock port.Clock) []events.Event {
	var read events.Event
	batch = slices.DeleteFunc(batch, func(event events.Event) bool {
		final := isFinalRead(event)
		if final {
			read = event
		}
		return final
	})
	if read.Check != nil && clock.Since(read.At) < readFreshFor {
		batch = append(batch, read)
	}
	return batch
}

func isFinalRead(event events.Event) bool {
	return event.Type == events.TypeCheck && !event.Check.Interim
}

// hurryIfFinal keeps a final read from ageing in the store's queue.
func hurryIfFinal(ctx context.Context, batch []events.Event) (context.Context, context.CancelFunc) {
	if len(batch) == 0 || !isFinalRead(batch[len(batch)-1]) {
		return ctx, func() {}
	}
	return context.WithTimeout(pace.Urgent(ctx), finalWritePatience)
}
