package engine

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// ordersFreshFor is how long a read of the log vouches for the work that followed from it.
	ordersFreshFor = 200 * time.Millisecond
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
	// intended holds the changes that this process's actor has set out to make.
	intended map[events.Change]bool
	// reading is set from the start of a final read until its result is pending.
	reading bool
	// heldReads counts the final reads in a row that did not end the drain.
	heldReads  int
	nextReadAt time.Time
}

func newInbox(clock port.Clock) *inbox {
	return &inbox{clock: clock, wake: pace.NewSignal(), nextPass: make(chan struct{}), intended: map[events.Change]bool{}}
}

// observe implements port.Sink.
func (in *inbox) observe(observations ...events.Event) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.add(observations...)
	if slices.ContainsFunc(observations, isLease) { // a kubelet that was silent may answer now
		in.resetReadPause()
	}
}

func isLease(event events.Event) bool { return event.Heard == events.SignLease }

func (in *inbox) resetReadPause() {
	in.heldReads = 0
	in.nextReadAt = time.Time{}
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
	in.mu.Lock()
	in.intended[events.Change{Kind: action.Kind, UID: action.UID}] = true
	in.add(port.Intent(action))
	own := in.arrivals
	in.mu.Unlock()
	return in.await(ctx, own)
}

func (in *inbox) hasIntended(change events.Change) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.intended[change]
}

// vouch returns once the log has just shown the drain open.
func (in *inbox) vouch(ctx context.Context) error { return in.await(ctx, 0) }

// await returns once so many arrivals are stored, and the log has just shown the drain open.
func (in *inbox) await(ctx context.Context, arrivals uint64) error {
	asked := in.clock.Now()
	for ctx.Err() == nil {
		nextPass, vouched := in.vouches(arrivals, asked)
		if vouched {
			break
		}
		select {
		case <-nextPass:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// vouches asks the runner to read the log again, if only that is lacking.
func (in *inbox) vouches(arrivals uint64, asked time.Time) (nextPass <-chan struct{}, vouched bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stored < arrivals {
		return in.nextPass, false
	}
	freshFor := ordersFreshFor
	if !in.readAt.Before(asked) {
		freshFor = slowStorePatience
	}
	if in.clock.Since(in.readAt) < freshFor {
		return nil, true
	}
	in.rereadWanted.Store(true)
	in.wake.Raise()
	return in.nextPass, false
}
