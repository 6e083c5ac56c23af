package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Store is what an engine reads and writes. It holds no read model.
type Store interface {
	port.Log
	port.Claims
}

// Publisher is handed a drain's log once events are stored in it. The engine reads nothing back.
type Publisher interface {
	// Announce tells of the open states that the events from the index entered.
	Announce(ctx context.Context, j *journal.Journal, from int)
	// Refresh updates the drain's status without waiting.
	Refresh(ctx context.Context, j *journal.Journal)
	// Publish updates the status too. It returns nil once any outcome is stored.
	Publish(ctx context.Context, j *journal.Journal) error
}

// Engine implements wire.Service on a store.
type Engine struct {
	Store     Store
	Publisher Publisher
	Clock     port.Clock
	Cluster   string
	// Adapter is called only when a cluster is needed, so reading the log needs no credentials.
	Adapter func(events.Orchestrator) (port.Cluster, error)
	// Machine, where a service watches the cluster, returns how a machine stands now.
	Machine func(context.Context, events.Target) (port.MachineState, error)
	// MayAct allows changes to clusters.
	MayAct bool
	// Guard has the guard and the pod rules under which it answers other tools' evictions. A gentle one may detach pods.
	Guard events.Policy
	// RequireNodeCheck adds that gate to every drain of a Kubernetes node that this engine opens.
	RequireNodeCheck bool

	running atomic.Int64
}

// ErrObserveOnly refuses a change where the engine may not act.
var ErrObserveOnly = errors.New("this service only observes: use allclear wait, or start serve with --allow-drain")

func (e *Engine) resolve(ctx context.Context, target events.Target) (port.Cluster, port.Resolved, error) {
	if err := target.Validate(); err != nil {
		return nil, port.Resolved{}, wire.Usagef("%v", err)
	}
	adapter, err := e.Adapter(target.Kind.Orchestrator())
	if err != nil {
		return nil, port.Resolved{}, err
	}
	resolved, err := adapter.Resolve(ctx, target)
	return adapter, resolved, err
}

// adapterFor refuses credentials for another cluster than the drain's, where its target would look deleted.
func (e *Engine) adapterFor(ctx context.Context, opened events.Opened) (port.Cluster, error) {
	adapter, err := e.Adapter(opened.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	// Without an answer the addresses are compared, and the watcher reports the outage.
	if here, _ := Site(ctx, adapter); here.Same(opened.Site) {
		return adapter, nil
	}
	if resolved, err := adapter.Resolve(ctx, opened.Target); err == nil && resolved.UID == opened.UID {
		return adapter, nil
	}
	return nil, fmt.Errorf("drain %s belongs to another cluster than the one these credentials reach", opened.ID)
}

// Site returns which real cluster the adapter reaches. With an error, it holds the address alone.
func Site(ctx context.Context, adapter port.Identified) (events.Site, error) {
	identity, err := adapter.Identity(ctx)
	return events.Site{Endpoint: adapter.Endpoint(), Identity: identity}, err
}

// effective returns the request's policy as this engine runs it.
func (e *Engine) effective(request wire.Request) events.Policy {
	policy := request.Effective()
	if e.RequireNodeCheck && request.Target.Kind == events.KindNode {
		policy.RequireNodeCheck = true
	}
	return policy
}

// mayActFor reports whether this engine makes and undoes the changes of a drain with that policy.
func (e *Engine) mayActFor(policy events.Policy) bool {
	return e.MayAct || e.Guard.Guard.Gentle && policy.Guard.Gentle && !policy.Act
}
