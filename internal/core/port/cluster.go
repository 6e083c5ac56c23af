package port

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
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

// Cluster is one cluster of one orchestrator.
type Cluster interface {
	// Endpoint returns a hash of the cluster's address, and makes no request.
	Endpoint() string
	// Identity returns the cluster's own identifiers, or none if the credentials cannot read them.
	Identity(ctx context.Context) ([]string, error)
	Resolve(ctx context.Context, target events.Target) (Resolved, error)
	// Forecast changes nothing. It fails if the credentials lack a right that the policy needs.
	Forecast(ctx context.Context, target Resolved, policy events.Policy) (wire.Forecast, error)
	// Machines returns the nodes that the target's name or selector picks, in order.
	Machines(ctx context.Context, target events.Target) ([]wire.Machine, error)
	// Attach returns one drain's observer and actor, which carry on from what the log holds.
	Attach(memory fsm.Memory, sink Sink) (Observer, Actor, error)
	// Halt stops whatever the orchestrator still does for a drain that ended unfinished, and gives
	// back the workloads that it took from their owners. The target stays closed.
	Halt(ctx context.Context, opened events.Opened) error
	// Restore undoes allclear's own closing of the target, and says what it did. Undo is what the
	// closing left for it in the target's latest drain.
	Restore(ctx context.Context, target Resolved, undo string) (string, error)
}

// Identified is a cluster that says who it takes allclear for. That is empty if it does not.
type Identified interface {
	Caller(ctx context.Context) string
}

// Glancer is a cluster that can give a forecast's Stops and Presence with fewer requests, by checking no right or budget.
type Glancer interface {
	// Glance adds what a node runs without a record, if it is to ask that.
	Glance(ctx context.Context, target Resolved, policy events.Policy, asksNode bool) (wire.Forecast, error)
}

// Rehearser is a cluster that can add the plan to a forecast.
type Rehearser interface {
	Rehearse(ctx context.Context, target Resolved, policy events.Policy, rehearsal wire.Rehearsal, forecast *wire.Forecast) error
}

// DryRunner is a cluster that can be asked what it would deny.
type DryRunner interface {
	DryRun(ctx context.Context, target Resolved, policy events.Policy, forecast *wire.Forecast) error
}

// Observer reports facts about one drain's target. It changes nothing, and decides nothing.
type Observer interface {
	// Observe reports a snapshot, a fresh view, and then each change, until the context ends.
	Observe(ctx context.Context)
	// Steer says what the drain needs now. It never blocks.
	Steer(work fsm.Work)
	// FinalRead reads the target afresh, and reports what it finds before it returns.
	// If it fails, the observer has reported a stale view.
	FinalRead(ctx context.Context) (events.Check, error)
}

// Actor makes the changes that one drain's work calls for, and reports their results.
type Actor interface {
	// Act works until the context ends. It returns early only with a fault that trying again cannot mend.
	Act(ctx context.Context, intend Intend) error
	// Steer replaces the work. It never blocks.
	Steer(work fsm.Work)
}

// Intend comes right before each change to a cluster. It returns nil once the intent is in the log, and
// that has just been seen to be open. So a process that was frozen or cut off does not act on old orders.
type Intend func(context.Context, events.Action) error

// Sink takes observations in order, and never blocks. With none, it says that a final read is worth trying again.
type Sink func(observations ...events.Event)
