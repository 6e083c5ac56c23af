package watching

import (
	"context"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/pace"
)

const (
	// The history covers the time between a drain's position being taken and its watch beginning.
	maxHistory    = 8192
	maxHistoryAge = 30 * time.Second
	// detourSeconds is the life of a watch that had to go to the API server. Its last bookmark lets the next one share.
	detourSeconds = 10
	// bookmarkInterval keeps a quiet watch's position within the history, and young enough for the API server.
	bookmarkInterval = 10 * time.Second
)

// Broadcaster serves watches from one cluster-wide watch, so that each event is decoded once. A watch
// from before its history, or while it has no watch of its own, goes to the API server, which alone
// can say whether that position has expired. So it hides no gap. The zero value serves nothing yet.
type Broadcaster[T Object] struct {
	mu   sync.Mutex
	live bool
	// The history holds every change after since, up to latest.
	since, latest uint64
	history       []change
	subscribers   map[*subscription]bool
}

type change struct {
	watch.Event
	rev uint64
	at  time.Time
}

// Tee returns the cluster-wide reflector, changed so that it also feeds the broadcaster.
func (b *Broadcaster[T]) Tee(r Reflector[T]) Reflector[T] {
	fed := r
	fed.List = func(ctx context.Context, gap bool) (uint64, error) {
		rev, err := r.List(ctx, gap)
		if err == nil && gap {
			b.restart(rev)
		}
		return rev, err
	}
	fed.Changed = func(item T, deleted bool) error {
		b.publish(item, deleted)
		return r.Changed(item, deleted)
	}
	fed.Health = func(fault error) {
		b.setLive(fault == nil)
		r.Health(fault)
	}
	return fed
}

// Stop sends every watch back to the API server.
func (b *Broadcaster[T]) Stop() { b.setLive(false) }

func (b *Broadcaster[T]) setLive(live bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.live = live; !live {
		for s := range b.subscribers {
			s.Stop()
		}
	}
}

func (b *Broadcaster[T]) restart(rev uint64) {
	b.Stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.since, b.latest, b.history = rev, rev, nil
}

func (b *Broadcaster[T]) publish(item T, deleted bool) {
	c := change{watch.Event{Type: watch.Modified, Object: item}, kubeapi.Revision(item.GetResourceVersion()), time.Now()}
	if deleted {
		c.Type = watch.Deleted
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if c.rev <= b.latest {
		return // delivered again, after a fault further on
	}
	b.latest, b.history = c.rev, append(b.history, c)
	for len(b.history) > maxHistory || c.at.Sub(b.history[0].at) > maxHistoryAge {
		b.since, b.history[0] = b.history[0].rev, change{}
		b.history = b.history[1:]
	}
	for s := range b.subscribers {
		s.offer(c)
	}
}

// Share returns a lister whose watches the broadcaster serves when it can. Their objects must not be changed.
func (b *Broadcaster[T]) Share(l Lister[T]) Lister[T] {
	direct := l.watch
	l.watch = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		if *options.TimeoutSeconds == backlogSeconds {
			return direct(ctx, options) // its end must mean "caught up", and the shared watch may itself be behind
		}
		shared, fed := b.subscribe(ctx, l.scope, kubeapi.Revision(options.ResourceVersion))
		if shared != nil {
			return shared, nil
		}
		if fed {
			options.TimeoutSeconds = new(min(*options.TimeoutSeconds, detourSeconds))
		}
		return direct(ctx, options)
	}
	return l
}

// subscribe returns nil if it cannot serve from there, and then whether it may later.
func (b *Broadcaster[T]) subscribe(ctx context.Context, scope Scope, from uint64) (_ *subscription, fed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.live || from < b.since {
		return nil, b.since > 0
	}
	s := &subscription{scope: scope, from: from, out: make(chan watch.Event), wake: pace.NewSignal()}
	ctx, s.stop = context.WithCancel(ctx)
	for _, c := range b.history {
		s.offer(c)
	}
	if b.subscribers == nil {
		b.subscribers = map[*subscription]bool{}
	}
	b.subscribers[s] = true
	go func() {
		s.deliver(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.subscribers, s)
	}()
	return s, true
}

// subscription implements watch.Interface. Its queue has no limit, so a slow drain holds up no other.
type subscription struct {
	scope Scope
	from  uint64
	out   chan watch.Event
	wake  pace.Signal
	stop  context.CancelFunc

	mu    sync.Mutex
	queue []watch.Event
	// passed is the latest change, if it was out of scope. It serves as a bookmark.
	passed runtime.Object
}

func (s *subscription) Stop() { s.stop() }

func (s *subscription) ResultChan() <-chan watch.Event { return s.out }

func (s *subscription) offer(c change) {
	if c.rev <= s.from {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.passed = c.Object; s.scope.has(c.Object.(Object)) {
		s.queue, s.passed = append(s.queue, c.Event), nil
		s.wake.Raise()
	}
}

func (s *subscription) deliver(ctx context.Context) {
	defer close(s.out)
	for more := true; more; more = s.wake.Await(ctx, bookmarkInterval) {
		s.mu.Lock()
		queue := s.queue
		if s.passed != nil {
			queue = append(queue, watch.Event{Type: watch.Bookmark, Object: s.passed})
		}
		s.queue, s.passed = nil, nil
		s.mu.Unlock()
		for _, event := range queue {
			select {
			case s.out <- event:
			case <-ctx.Done():
				return
			}
		}
	}
}
