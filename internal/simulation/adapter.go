package simulation

import (
	"context"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// watchedCluster is a real adapter. It shows the oracle when each final read is made, and for which drain each request is.
type watchedCluster struct {
	port.Cluster
	process *process
}

type drainKey struct{}

// undoKey holds the undoing that a request is for.
type undoKey struct{}

type undoing struct {
	drain  string
	change events.Change
}

func (c watchedCluster) Undo(ctx context.Context, drain events.Opened, change events.Change) (string, error) {
	return c.Cluster.Undo(context.WithValue(ctx, undoKey{}, undoing{drain.ID, change}), drain, change)
}

func (c watchedCluster) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	observer, actor, err := c.Cluster.Attach(memory, func(observations ...events.Event) {
		// Adapters read the system's clock, which in a real process is the engine's too.
		observations = slices.Clone(observations)
		for i, event := range observations {
			if event.Host != nil && !event.Host.AliveAfter.IsZero() {
				observations[i].Host = new(*event.Host)
				observations[i].Host.AliveAfter = event.Host.AliveAfter.Add(c.process.skew)
			}
		}
		sink(observations...)
	})
	return watchedObserver{observer, c.process, memory.Opened.ID}, watchedActor{actor, memory.Opened.ID}, err
}

type watchedObserver struct {
	port.Observer
	process *process
	id      string
}

func (o watchedObserver) Observe(ctx context.Context) {
	o.Observer.Observe(context.WithValue(ctx, drainKey{}, o.id))
}

func (o watchedObserver) FinalRead(ctx context.Context) (events.Check, error) {
	world := o.process.world
	before := world.cluster.Truth()
	check, err := o.Observer.FinalRead(ctx)
	if err == nil && ctx.Err() == nil {
		world.oracle.read(o.process, o.id, &finalRead{before, world.cluster.Truth()})
	}
	return check, err
}

type watchedActor struct {
	port.Actor
	id string
}

func (a watchedActor) Act(ctx context.Context, intend port.Intend) error {
	return a.Actor.Act(context.WithValue(ctx, drainKey{}, a.id), intend)
}
