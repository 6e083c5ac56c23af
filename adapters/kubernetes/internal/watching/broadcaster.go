package watching

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// bookmarkInterval keeps a quiet watch's position young enough for the API server.
const bookmarkInterval = 10 * time.Second

// Broadcaster serves watches from one cluster-wide watch, so that each event is decoded once. A watch
// from before its history, or while it has no watch of its own, goes to the API server, which alone
// can say whether that position has expired. So it hides no gap. The zero value serves nothing yet.
type Broadcaster[T Object] struct {
	mu sync.Mutex
	// source is the cluster-wide lister, and fed is set once a service means to follow it.
	source Lister[T]
	fed    bool
	// live is set while that is followed. Fault is why it no longer is.
	live  bool
	fault error
	history
	// subscribers are kept by node, and those with any other scope under the empty name.
	subscribers map[string]map[*subscription]bool
	// news closes when latest, live or settledAt changes.
	news chan struct{}
	settling
	detours detours
}

// Expect says that Tee is about to be called, so that the watches which cannot wait for that are short.
func (b *Broadcaster[T]) Expect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.fed = true
}

// Tee returns the cluster-wide reflector, changed so that it also feeds the broadcaster.
func (b *Broadcaster[T]) Tee(r Reflector[T]) Reflector[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.source = r.Lister
	b.fed = true
	fed := r
	fed.List = func(ctx context.Context, gap bool) (uint64, error) {
		rev, err := r.List(ctx, gap)
		if err == nil && gap {
			b.restart(rev)
		}
		return rev, err
	}
	fed.Changed = func(item T, deleted bool) error {
		b.setHandling(true)
		defer b.setHandling(false)
		err := r.Changed(item, deleted)
		if err == nil {
			b.publish(item, deleted)
		}
		return err
	}
	fed.Health = func(fault error) {
		b.setLive(fault == nil, fault)
		r.Health(fault)
	}
	return fed
}

// Stop sends every watch back to the API server.
func (b *Broadcaster[T]) Stop() { b.setLive(false, nil) }

// Keep holds on to a node's changes from now until its watch begins, however many others come meanwhile.
func (b *Broadcaster[T]) Keep(node string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.subscribers[node]) == 0 {
		b.keep(node, b.latest)
	}
}

func (b *Broadcaster[T]) setHandling(handling bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.handling = handling
	b.suspectAt = time.Time{}
}

func (b *Broadcaster[T]) setLive(live bool, fault error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.live = live
	b.fault = fault
	if !live {
		b.dismiss()
	}
	b.tell()
}

// dismiss ends every subscription, at the latest position.
func (b *Broadcaster[T]) dismiss() {
	for node, subscribers := range b.subscribers {
		b.keep(node, b.latest)
		for s := range subscribers {
			s.bookmark(b.last)
			s.over = true
			s.wake.Raise()
		}
	}
	b.live = false
	b.subscribers = nil
}

func (b *Broadcaster[T]) tell() {
	if b.news != nil {
		close(b.news)
		b.news = nil
	}
}

// awaitNews gives up the lock meanwhile, and returns false once the context has ended.
func (b *Broadcaster[T]) awaitNews(ctx context.Context, limit time.Duration) bool {
	if b.news == nil {
		b.news = make(chan struct{})
	}
	news := pace.Signal(b.news)
	b.mu.Unlock()
	defer b.mu.Lock()
	return news.Await(ctx, limit)
}

func (b *Broadcaster[T]) restart(rev uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dismiss()
	b.history = history{since: rev, latest: rev}
	b.suspectAt = time.Time{}
}

func (b *Broadcaster[T]) publish(item T, deleted bool) {
	c := change{watch.Event{Type: watch.Modified, Object: item}, kubeapi.Revision(item.GetResourceVersion()), nodeOf(item), time.Now()}
	if deleted {
		c.Type = watch.Deleted
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.rev <= b.latest {
		return // a list has covered it
	}
	b.add(c)
	b.tell()
	for s := range b.subscribers[c.node] {
		s.offer(c)
	}
	for s := range b.subscribers[""] {
		s.offer(c)
	}
}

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
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.subscribers[node], s)
		if len(b.subscribers[node]) == 0 {
			delete(b.subscribers, node)
		}
	}()
	return s
}

func (b *Broadcaster[T]) deliver(ctx context.Context, s *subscription) {
	defer close(s.out)
	for over := false; !over; over = over || !s.wake.Await(ctx, bookmarkInterval) {
		b.mu.Lock()
		if !s.over {
			s.bookmark(b.last)
		}
		queue := s.queue
		s.queue = nil
		over = s.over
		b.mu.Unlock()
		for _, event := range queue {
			select {
			case s.out <- event:
			case <-ctx.Done():
				return
			}
		}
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
