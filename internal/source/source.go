// Package source is the contract between the engine and an orchestrator's adapter.
package source

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/wire"
)

// ErrNotFound marks a target that the cluster does not have.
var ErrNotFound = errors.New("not found")

// GoneRev is the revision of a target that has been deleted. A read that finds nothing has no
// revision of its own, and must still outrank whatever any watcher has seen.
const GoneRev = 1 << 53

// Resolved is a target as the cluster knows it.
type Resolved struct {
	Target events.Target
	UID    string
	// Seen holds observations from before the drain opens, which its log begins with.
	Seen []events.Event
}

// Adapter is one cluster of one orchestrator.
type Adapter interface {
	// Endpoint returns a hash of the cluster's address, and makes no request.
	Endpoint() string
	// Identity returns the cluster's own identifiers, or none if the credentials cannot read them.
	Identity(ctx context.Context) ([]string, error)
	Resolve(ctx context.Context, target events.Target) (Resolved, error)
	// Forecast changes nothing. It fails if the credentials lack a right that the policy needs.
	Forecast(ctx context.Context, target Resolved, policy events.Policy) (wire.Forecast, error)
	// Machines returns the nodes that the target's name or selector picks, in order.
	Machines(ctx context.Context, target events.Target) ([]wire.Machine, error)
	// Watch returns a watcher that carries on from what the log holds.
	Watch(memory fsm.Memory, sink Sink) Watcher
	// Halt stops whatever the orchestrator still does for a drain that ended unfinished. The target stays closed.
	Halt(ctx context.Context, opened events.Opened) error
	// Restore undoes allclear's own closing of the target, and says what it did. The receipt is from the
	// target's state in its latest drain.
	Restore(ctx context.Context, target Resolved, receipt string) (string, error)
}

// Watcher observes one drain's target, and acts on it as it is steered.
type Watcher interface {
	// Run reports a snapshot, a fresh view, and then each change, until the context ends.
	// It returns early only with a fault that trying again cannot mend.
	Run(ctx context.Context) error
	// Steer replaces the work that the watcher does. It never blocks.
	Steer(orders Orders)
	// Check reads the target afresh, and reports what it finds before it returns, with any sign of life
	// that the drained machine gave. If it fails, the watcher has reported a stale view.
	Check(ctx context.Context) (events.Check, events.Sign, error)
}

// Orders are a drain's work, with the means to learn whether it still stands.
type Orders struct {
	fsm.Work
	// Confirm returns nil once the log has just been read, and still calls for work. It comes right before
	// each change to a cluster, so that a process which was frozen or cut off does not act on old orders.
	Confirm Confirm
}

// Confirm is Orders.Confirm.
type Confirm func(context.Context) error

// Sink takes observations in order, and never blocks. With none, it says that a gate may have changed.
type Sink func(observations ...events.Event)

// Workload wraps an observation as an event.
func Workload(w events.Workload) events.Event {
	return events.Event{Type: events.TypeWorkload, Workload: &w}
}

// Target wraps an observation as an event.
func Target(t events.TargetState) events.Event {
	return events.Event{Type: events.TypeTarget, Target: &t}
}

// Host wraps an observation as an event.
func Host(h events.Host) events.Event { return events.Event{Type: events.TypeHost, Host: &h} }

// Stall wraps an observation as an event.
func Stall(uid string, blocker events.Blocker) events.Event {
	return events.Event{Type: events.TypeStall, Stall: &events.Stall{UID: uid, Blocker: blocker}}
}

// Heard wraps a sign of life from the drained machine as an event.
func Heard(sign events.Sign) events.Event { return events.Event{Type: events.TypeTick, Heard: sign} }

// Gap is the event that says that changes may have been missed.
func Gap() events.Event { return events.Event{Type: events.TypeTick, Gap: true} }
