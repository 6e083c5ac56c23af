package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// ordersShelfLife is how long a read of the log vouches for the work that followed from it.
	ordersShelfLife = 200 * time.Millisecond
	// slowStorePatience applies instead to a read that began after the actor asked.
	slowStorePatience = time.Second
)

// inbox is where an observer's and an actor's goroutines meet the runner.
type inbox struct {
	clock port.Clock
	wake  pace.Signal
	// rereadWanted asks the runner to read the log again.
	rereadWanted atomic.Bool

	mu      sync.Mutex
	pending []events.Event // a final read's At is when it ended
	// arrivals counts the events that have ever been pending, and stored those that are in the log or changed nothing.
	arrivals, stored uint64
	// readAt is when the log was last seen to be open, and nextPass closes when that or stored changes.
	readAt   time.Time
	nextPass chan struct{}
	// reading is set from the start of a final read until its result is pending.
	reading bool
	// heldReads counts the final reads in a row that did not end the drain.
	heldReads  int
	nextReadAt time.Time
}

func newInbox(clock port.Clock) *inbox {
	return &inbox{clock: clock, wake: pace.NewSignal(), nextPass: make(chan struct{})}
}

// observe implements port.Sink.
func (in *inbox) observe(observations ...events.Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.add(observations...)
	if len(observations) == 0 {
		in.heldReads = 0
		in.nextReadAt = time.Time{}
	}
}

func (in *inbox) add(observations ...events.Event) {
	in.pending = append(in.pending, observations...)
	in.arrivals = in.arrivals + uint64(len(observations))
	in.wake.Raise()
}

// take adds what is pending to the batch.
func (in *inbox) take(batch []events.Event) ([]events.Event, uint64) {
	in.mu.Lock()
	defer in.mu.Unlock()
	batch = append(batch, in.pending...)
	in.pending = nil
	return batch, in.arrivals
}

// passed tells actors that so many arrivals are stored, and that the drain was open at that time.
func (in *inbox) passed(stored uint64, readAt time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	close(in.nextPass)
	in.stored = stored
	in.readAt = readAt
	in.nextPass = make(chan struct{})
}

// intend implements port.Intend. If the drain has ended, the runner ends the context instead.
func (in *inbox) intend(ctx context.Context, action events.Action) error {
	return in.vouch(ctx, port.Intent(action))
}

// vouch returns once the events are stored, and the log has just shown the drain open.
func (in *inbox) vouch(ctx context.Context, intents ...events.Event) error {
	in.mu.Lock()
	defer in.mu.Unlock()
	var own uint64
	if len(intents) > 0 {
		in.add(intents...)
		own = in.arrivals
	}
	for asked := in.clock.Now(); ctx.Err() == nil; in.mu.Lock() {
		if age := in.clock.Since(in.readAt); in.stored >= own {
			if age < ordersShelfLife || !in.readAt.Before(asked) && age < slowStorePatience {
				break
			}
			in.rereadWanted.Store(true)
			in.wake.Raise()
		}
		next := in.nextPass
		in.mu.Unlock()
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
