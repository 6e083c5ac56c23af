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
	wanted   atomic.Bool
	steered  pace.Signal
}

func newActor(o *observer) *actor { return &actor{observer: o, steered: pace.NewSignal()} }

func (a *actor) Steer(work fsm.Work) {
	if a.wanted.Swap(work.Close) != work.Close {
		a.steered.Raise()
	}
}

func (a *actor) Act(ctx context.Context, intend port.Intend) error {
	for closed := false; a.steered.Await(ctx, rereadInterval); {
		if !a.wanted.Load() {
			continue
		}
		err := a.observer.whileOpen(closed, func(scope scope) error {
			ctx, cancel := pace.Within(ctx, requestTimeout)
			defer cancel()
			err := scope.close(ctx, func(undo string) error { return intend(ctx, events.Action{Kind: events.ActionClose, Undo: undo}) })
			a.observer.sink(port.Result(events.Action{Kind: events.ActionClose}, a.observer.adapter.explain(err)))
			closed = closed || err == nil
			return err
		})
		if forbidden(err) {
			return a.observer.adapter.explain(err)
		}
	}
	return nil
}
