package port

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Extras are what only some orchestrators offer.
type Extras interface {
	Glancer
	Marker
	Tainter
	Budgeted
	Surveyor
	Noter
}

// Glancer gives forecasts that cost less, or that ask the cluster itself.
type Glancer interface {
	// Glance gives only a forecast's Stops and Presence, by checking no right or budget. It adds what a
	// node runs without a record, if it is to ask that.
	Glance(ctx context.Context, target Resolved, policy events.Policy, asksNode bool) (wire.Forecast, error)
	// DryRun adds what the cluster would deny to a forecast.
	DryRun(ctx context.Context, target Resolved, policy events.Policy, forecast *wire.Forecast) error
}

// Marker is a cluster in which allclear's changes leave marks, so that they can be found without their drain's log.
type Marker interface {
	// Marked returns those on a target, but for its closing.
	Marked(ctx context.Context, target Resolved) ([]events.Change, error)
	// Abandoned returns those that their drains have stopped renewing, as far as a Fleet's watch has seen.
	Abandoned() map[events.Target][]events.Change
}

// Tainter is a cluster whose scheduler can be asked to avoid a node.
type Tainter interface {
	Taint(ctx context.Context, taint wire.Taint) error
}

// Budgeted is a cluster in which a refused eviction leaves no trace.
type Budgeted interface {
	// HeldByBudgets returns when a node was cordoned, and which of its pods a budget would refuse to evict.
	HeldByBudgets(ctx context.Context, node string) (time.Time, []events.Blocker, error)
}

// Surveyor judges applications against the drain of any node.
type Surveyor interface {
	// JudgeApplications takes a namespace, or "" for all.
	JudgeApplications(ctx context.Context, namespace string, policy events.Policy) (wire.Survey, error)
}

// Noter is a cluster in which a workload's owner can be left a note.
type Noter interface {
	// LeaveNote is safe to repeat. It does not fail for want of a right, since no drain needs that.
	LeaveNote(ctx context.Context, drain events.Opened, note fsm.Note) error
}

// WithoutExtras returns a cluster whose extras find nothing, and change nothing.
func WithoutExtras(basics Basics) Cluster { return plain{basics} }

type plain struct{ Basics }

func (p plain) Glance(ctx context.Context, target Resolved, policy events.Policy, _ bool) (wire.Forecast, error) {
	return p.Forecast(ctx, target, policy)
}

func (plain) DryRun(context.Context, Resolved, events.Policy, *wire.Forecast) error { return nil }

func (plain) Marked(context.Context, Resolved) ([]events.Change, error) { return nil, nil }

func (plain) Abandoned() map[events.Target][]events.Change { return nil }

func (plain) Taint(context.Context, wire.Taint) error { return nil }

func (plain) HeldByBudgets(context.Context, string) (time.Time, []events.Blocker, error) {
	return time.Time{}, nil, nil
}

func (plain) JudgeApplications(context.Context, string, events.Policy) (wire.Survey, error) {
	return wire.Survey{}, wire.Usagef("only Kubernetes applications can be judged with no target")
}

func (plain) LeaveNote(context.Context, events.Opened, fsm.Note) error { return nil }
