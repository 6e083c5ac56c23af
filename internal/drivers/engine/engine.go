// Package engine runs drains: it feeds observations through the rules into the log, and
// carries out what the stored events call for. Any number of engines may run one drain at once.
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
func Site(ctx context.Context, adapter port.Cluster) (events.Site, error) {
	identity, err := adapter.Identity(ctx)
	return events.Site{Endpoint: adapter.Endpoint(), Identity: identity}, err
}

// Predict implements wire.Service.
func (e *Engine) Predict(ctx context.Context, request wire.Request) (wire.Forecast, error) {
	if err := request.Misuse(); err != nil {
		return wire.Forecast{}, err
	}
	adapter, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Forecast{}, err
	}
	if glancer, can := adapter.(port.Glancer); can && request.Glance {
		forecast, err := glancer.Glance(ctx, resolved, e.effective(request), request.Recordless)
		forecast.UID = resolved.UID
		return forecast, err
	}
	forecast, err := adapter.Forecast(ctx, resolved, e.effective(request))
	if rehearser, can := adapter.(port.Rehearser); can && err == nil && request.Rehearsal != nil {
		err = rehearser.Rehearse(ctx, resolved, e.effective(request), *request.Rehearsal, &forecast)
	}
	if server, can := adapter.(port.DryRunner); can && err == nil && request.Rehearsal != nil && request.Policy.Act {
		err = server.DryRun(ctx, resolved, e.effective(request), &forecast)
	}
	forecast.UID = resolved.UID
	return forecast, err
}

// effective returns the request's policy as this engine runs it.
func (e *Engine) effective(request wire.Request) events.Policy {
	policy := request.Effective()
	if e.RequireNodeCheck && request.Target.Kind == events.KindNode {
		policy.RequireNodeCheck = true
	}
	return policy
}

// Machines implements wire.Service.
func (e *Engine) Machines(ctx context.Context, request wire.Request) ([]wire.Machine, error) {
	adapter, err := e.Adapter(request.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	machines, err := adapter.Machines(ctx, request.Target)
	inspector, can := adapter.(port.Inspector)
	if err == nil && len(machines) == 0 && len(request.Awaited) > 0 {
		machines = []wire.Machine{{Target: request.Target}} // its workloads' owners outlive it
	}
	if err != nil || !can || len(machines) == 0 {
		return machines, err
	}
	machine := &machines[0]
	for _, owner := range request.Awaited {
		if shortfall, err := inspector.Shortfall(ctx, owner); err != nil {
			return nil, err
		} else if shortfall != "" {
			machine.Shortfalls = append(machine.Shortfalls, shortfall)
		}
	}
	for _, daemon := range request.Missed {
		if inspector.Removed(ctx, daemon) {
			machine.Removed = append(machine.Removed, daemon.Owner)
		}
	}
	if request.Recordless && machine.Ready {
		machine.Recordless = inspector.Recordless(ctx, machine.Target)
	}
	if request.Daemons {
		machine.Daemons, err = inspector.Daemons(ctx, machine.Target)
	}
	return machines, err
}

// Current loads a drain. It first ends one whose deadline passed while nothing ran it, or whose log has
// lost events. A damaged log whose outcome is on record gives a *journal.DamageError.
func (e *Engine) Current(ctx context.Context, id string) (*journal.Journal, error) {
	return e.current(ctx, id, func(loss *events.Loss) bool { return loss.Outcome == "" })
}

func (e *Engine) current(ctx context.Context, id string, seals func(*events.Loss) bool) (j *journal.Journal, err error) {
	var seen int
	err = journal.Retry(ctx, func() error {
		j = journal.New(e.Store, id)
		if err := j.Inspect(ctx, e.Store, events.Opened{}); err != nil {
			return err
		}
		seen = len(j.Log)
		now := e.Clock.Now()
		deadline := j.Drain.Opened().Deadline
		switch damage := j.Damaged(); {
		case damage != nil && seals(j.Loss()):
			return j.Seal(ctx, events.Opened{}, now)
		case damage != nil:
			return port.Permanent(damage)
		case seen == 0:
			return port.Permanent(fmt.Errorf("%w: %s", journal.ErrUnknown, id))
		case j.Drain.State().Ended() || deadline.IsZero() || now.Before(deadline):
			return nil
		}
		_, err := j.Append(ctx, []events.Event{{Type: events.TypeTick}}, now)
		return err
	})
	if err != nil || len(j.Log) == seen {
		return j, err
	}
	return j, e.publish(ctx, j, seen)
}
