package watching

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/internal/core/pace"
)

// bookmarkInterval keeps a quiet watch's position young enough for the API server.
const bookmarkInterval = 10 * time.Second

// subscribe returns nil if it cannot serve from there.
func (b *Broadcaster[T]) subscribe(ctx context.Context, scope Scope, from uint64) *subscription {
	node := nodeIn[T](scope)
	b.mu.Lock()
	defer b.mu.Unlock()
	missed, whole := b.after(node, scope, from)
	if !b.live || !whole {
		return nil
	}
	s := &subscription{scope: scope, position: from, out: make(chan watch.Event, 16), wake: pace.NewSignal()}
	ctx, s.stop = context.WithCancel(ctx)
	for _, c := range missed {
		s.offer(c)
	}
	delete(b.kept, node)
	if b.subscribers == nil {
		b.subscribers = map[string]map[*subscription]bool{}
	}
	if b.subscribers[node] == nil {
		b.subscribers[node] = map[*subscription]bool{}
	}
	b.subscribers[node][s] = true
	go func() {
		b.deliver(ctx, s)
		b.unsubscribe(node, s)
	}()
	return s
}

func (b *Broadcaster[T]) deliver(ctx context.Context, s *subscription) {
	defer close(s.out)
	for {
		queue, over := b.takeQueue(s)
		for _, event := range queue {
			select {
			case s.out <- event:
			case <-ctx.Done():
				return
			}
		}
		if over || !s.wake.Await(ctx, bookmarkInterval) {
			return
		}
	}
}

// takeQueue returns the events that a subscription has yet to deliver, and whether they are its last.
func (b *Broadcaster[T]) takeQueue(s *subscription) (queue []watch.Event, over bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !s.over {
		s.bookmark(b.last)
	}
	queue = s.queue
	s.queue = nil
	return queue, s.over
}

func (b *Broadcaster[T]) unsubscribe(node string, s *subscription) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.subscribers[node], s)
	if len(b.subscribers[node]) == 0 {
		delete(b.subscribers, node)
	}
}

// subscription implements watch.Interface. Its queue has no limit, so a slow drain holds up no other.
type subscription struct {
	scope Scope
	out   chan watch.Event
	wake  pace.Signal
	stop  context.CancelFunc

	// The rest is under the broadcaster's lock.
	queue    []watch.Event
	position uint64
	over     bool
}

func (s *subscription) Stop() { s.stop() }

func (s *subscription) ResultChan() <-chan watch.Event { return s.out }

func (s *subscription) offer(c change) {
	if c.rev > s.position && s.scope.has(c.Object.(Object)) {
		s.queue = append(s.queue, c.Event)
		s.position = c.rev
		s.wake.Raise()
	}
}

func (s *subscription) bookmark(last change) {
	if last.rev > s.position {
		s.queue = append(s.queue, watch.Event{Type: watch.Bookmark, Object: last.Object})
		s.position = last.rev
	}
}
