package port

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Watcher is an observer and an actor in one, which is how the adapters' exported Watch methods give
// them. It has no log, so it logs no intents.
type Watcher interface {
	Run(ctx context.Context) error
	Steer(work fsm.Work)
	Check(ctx context.Context) (events.Check, error)
}

// Watch attaches a Watcher.
func Watch(cluster Runner, memory fsm.Memory, sink Sink) Watcher {
	var w watcher
	w.observer, w.actor, w.fault = cluster.Attach(memory, sink)
	return w
}

type watcher struct {
	observer Observer
	actor    Actor
	fault    error
}

func (w watcher) Run(ctx context.Context) error {
	if w.fault != nil {
		return w.fault
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { w.observer.Observe(ctx); return nil })
	group.Go(func() error {
		return w.actor.Act(ctx, func(ctx context.Context, _ events.Action) error { return ctx.Err() })
	})
	return group.Wait()
}

func (w watcher) Steer(work fsm.Work) {
	if w.fault == nil {
		w.observer.Steer(work)
		w.actor.Steer(work)
	}
}

func (w watcher) Check(ctx context.Context) (events.Check, error) {
	if w.fault != nil {
		return events.Check{}, w.fault
	}
	return w.observer.FinalRead(ctx)
}
