package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// sleeper is an open node whose actor hands its means to act to the test, which plays a process that sleeps.
type sleeper struct {
	emptyNode
	close chan func() error
}

func (s sleeper) Attach(_ fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	s.sink = sink
	return s, s, nil
}

func (s sleeper) Observe(context.Context) {
	s.sink(port.Target(events.TargetState{Detail: "open"}), events.Event{Type: events.TypeView, View: &events.View{}})
}

func (s sleeper) Act(ctx context.Context, intend port.Intend) error {
	s.close <- func() error { return intend(ctx, events.Action{Kind: events.ActionClose, Undo: "3"}) }
	return s.emptyNode.Act(ctx, intend)
}

func (sleeper) Marked(context.Context, port.Resolved) ([]events.Change, error) { return nil, nil }

func (sleeper) Undo(_ context.Context, _ events.Opened, change events.Change) (string, error) {
	return "undid " + change.Undo, nil
}

func TestAnActionIsLoggedFirstAndOnlyWhileTheDrainIsOpen(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	s := sleeper{emptyNode{name: "a"}, make(chan func() error, 1)}
	p.Adapter = func(events.Orchestrator) (port.Cluster, error) { return s, nil }
	id := p.open(t, wire.Request{Target: node.Target, Policy: events.Policy{Act: true}}).ID
	actions := func() (all []string) {
		j, err := journal.Load(t.Context(), p.Store, id)
		must(t, err)
		for _, event := range j.Log {
			if action := event.Action; action != nil {
				all = append(all, strings.TrimSpace(fmt.Sprintf("%s %s %s", action.Kind, action.Stage, action.Detail)))
			}
		}
		return all
	}
	ran := make(chan error, 1)
	go func() { ran <- p.run(t.Context(), id) }()
	mayClose := <-s.close
	if must(t, errors.Join(mayClose(), mayClose())); !slices.Equal(actions(), []string{"close intended"}) {
		t.Fatalf("the log holds %q", actions())
	}

	_, err := p.Restore(t.Context(), node)
	if must(t, errors.Join(err, <-ran)); mayClose() == nil {
		t.Fatal("a cancelled drain may act")
	}
	if want := []string{"close intended", "restore intended", "restore done undid 3"}; !slices.Equal(actions(), want) {
		t.Fatalf("the log holds %q", actions())
	}
}

// The runner wakes from a freeze, and finishes a pass that it began before.
func TestOldOrdersWaitForTheLog(t *testing.T) {
	in := newInbox(nil)
	in.passed(99, time.Now().Add(-time.Second))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-in.wake; in.take(nil); cancel() }()
	if in.intend(ctx, events.Action{}) == nil || !in.rereadWanted.Load() {
		t.Fatal("they were confirmed without a read")
	}
}
