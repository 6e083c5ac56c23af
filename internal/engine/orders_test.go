package engine

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/source"
	"github.com/allclear-io/allclear/internal/wire"
)

// sleeper is a watcher that keeps the first orders to close its node, as a frozen process would.
type sleeper struct {
	emptyNode
	orders chan source.Orders
	ctx    chan context.Context
}

func (s sleeper) Watch(_ fsm.Memory, sink source.Sink) source.Watcher {
	s.sink = sink
	return s
}

func (s sleeper) Run(ctx context.Context) error {
	s.sink(source.Target(events.TargetState{Detail: "open"}), events.Event{Type: events.TypeView, View: &events.View{}})
	s.ctx <- ctx
	<-ctx.Done()
	return nil
}

func (s sleeper) Steer(orders source.Orders) {
	if orders.Close && len(s.orders) == 0 {
		s.orders <- orders
	}
}

func TestOrdersAreConfirmedOnlyWhileTheDrainIsOpen(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	s := sleeper{emptyNode{name: "a"}, make(chan source.Orders, 1), make(chan context.Context, 1)}
	p.Adapter = func(events.Orchestrator) (source.Adapter, error) { return s, nil }
	id := p.open(t, wire.Request{Target: node.Target, Policy: events.Policy{Act: true}}).ID
	ran := make(chan error, 1)
	go func() { ran <- p.Run(t.Context(), id) }()
	ctx, orders := <-s.ctx, <-s.orders
	must(t, orders.Confirm(ctx))

	_, err := p.Tell(t.Context(), wire.Word{ID: id, Cancel: &events.Statement{}})
	must(t, errors.Join(err, <-ran))
	if orders.Confirm(ctx) == nil {
		t.Fatal("the orders of a cancelled drain were confirmed")
	}
}

// A runner that is frozen reads nothing, and ends no context.
func TestOldOrdersWaitForTheLog(t *testing.T) {
	r := &runner{wake: source.NewSignal()}
	r.orders.readAt.Store(new(time.Now().Add(-time.Second)))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-r.wake; cancel() }()
	if r.confirm(ctx) == nil || !r.orders.wanted.Load() {
		t.Fatal("they were confirmed without a read")
	}
}
