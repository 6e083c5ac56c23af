package nomad

import (
	"context"
	"sync/atomic"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// actor implements port.Actor for one drain. Once the target is closed, Nomad stops the allocations itself.
type actor struct {
	observer *observer
	// wanted is set while the drain asks for its target to be closed.
	wanted  atomic.Bool
	steered pace.Signal
	// closedBefore is set once this actor has closed the target.
	closedBefore bool
}

func newActor(o *observer) *actor { return &actor{observer: o, steered: pace.NewSignal()} }

func (a *actor) Steer(work fsm.Work) {
	before := a.wanted.Swap(work.Close)
	if before != work.Close {
		a.steered.Raise()
	}
}

func (a *actor) Act(ctx context.Context, intend port.Intend) error {
	for a.steered.Await(ctx, rereadInterval) {
		if !a.wanted.Load() {
			continue
		}
		err := a.observer.whileOpen(a.closedBefore, func() error { return a.close(ctx, intend) })
		if forbidden(err) {
			return a.observer.adapter.explain(err)
		}
	}
	return nil
}

func (a *actor) close(ctx context.Context, intend port.Intend) error {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	err := a.observer.scope.close(ctx, func(undo string) error {
		return intend(ctx, events.Action{Kind: events.ActionClose, Undo: undo})
	})
	a.observer.sink(port.Result(events.Action{Kind: events.ActionClose}, a.observer.adapter.explain(err)))
	if err == nil {
		a.closedBefore = true
	}
	return err
}
