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

// Cluster is one cluster of one orchestrator. It is for wiring: a user names the parts that it needs.
type Cluster interface {
	Basics
	Extras
}

// Basics are what every orchestrator offers.
type Basics interface {
	Identified
	Resolver
	Forecaster
	Runner
	Undoer
	Inspector
	Forgetful
	Fleet
}

// Identified says which cluster it is, and who it takes allclear for.
type Identified interface {
	// Endpoint returns a hash of the cluster's address, and makes no request.
	Endpoint() string
	// Identity returns the cluster's own identifiers, or none if the credentials cannot read them.
	Identity(ctx context.Context) ([]string, error)
	// Caller is empty if the cluster does not say.
	Caller(ctx context.Context) string
}

// Forgetful answers for records that were removed while no drain watched, perhaps before their workloads had stopped.
type Forgetful interface {
	// Gone says what has become of workloads since their revisions. It looks where the target's are.
	Gone(ctx context.Context, target Resolved, unwatched []events.Workload) (fsm.Gone, error)
}

// Resolver finds targets.
type Resolver interface {
	Resolve(ctx context.Context, target events.Target) (Resolved, error)
	// Machines returns the nodes that the target's name or selector picks, in order.
	Machines(ctx context.Context, target events.Target) ([]wire.Machine, error)
}

// Forecaster says what a drain would meet.
type Forecaster interface {
	// Forecast changes nothing. It fails if the credentials lack a right that the policy needs.
	Forecast(ctx context.Context, target Resolved, policy events.Policy) (wire.Forecast, error)
	// Rehearse adds to a forecast how the drain would go, in its place in a roll.
	Rehearse(ctx context.Context, target Resolved, policy events.Policy, rehearsal wire.Rehearsal, forecast *wire.Forecast) error
}

// Runner watches and changes a drain's target.
type Runner interface {
	// Attach returns one drain's observer and actor, which carry on from what the log holds.
	Attach(memory fsm.Memory, sink Sink) (Observer, Actor, error)
}

// Undoer takes changes back.
type Undoer interface {
	// Undo undoes one change to the drain's target, and says what it did. It is safe to repeat, and
	// leaves what someone else has changed since.
	Undo(ctx context.Context, drain events.Opened, change events.Change) (note string, err error)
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

// Sink takes observations in order, and never blocks.
type Sink func(observations ...events.Event)
