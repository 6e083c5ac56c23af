package watching

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// Broadcaster serves watches from one cluster-wide watch, so that each event is decoded once. A watch
// from before its history, or while it has no watch of its own, goes to the API server, which alone
// can say whether that position has expired. So it hides no gap. The zero value serves nothing yet.
type Broadcaster[T Object] struct {
	mu sync.Mutex
	// source is the cluster-wide lister, and expected is set once a service means to follow it.
	source   Lister[T]
	expected bool
	// live is set while that is followed. Fault is why it no longer is.
	live  bool
	fault error
	history
	// subscribers are kept by node, and those with any other scope under the empty name.
	subscribers map[string]map[*subscription]bool
	// news closes when latest, live or settledAt changes.
	news chan struct{}
	settling
	directSlots directSlots
}

// Expect says that Tee is about to be called, so that the watches which cannot wait for that are short.
func (b *Broadcaster[T]) Expect() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.expected = true
}

// Tee returns the cluster-wide reflector, changed so that it also passes each change to the broadcaster.
func (b *Broadcaster[T]) Tee(r Reflector[T]) Reflector[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.source = r.Lister
	b.expected = true
	teed := r
	teed.List = func(ctx context.Context, gap bool) (uint64, error) {
		rev, err := r.List(ctx, gap)
		if err == nil && gap {
			b.restart(rev)
		}
		return rev, err
	}
	teed.Changed = func(item T, deleted bool) error {
		b.setHandling(true)
		defer b.setHandling(false)
		err := r.Changed(item, deleted)
		if err == nil {
			b.publish(item, deleted)
		}
		return err
	}
	teed.Health = func(fault error) {
		b.setLive(fault == nil, fault)
		r.Health(fault)
	}
	return teed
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
	b.signalNews()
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

func (b *Broadcaster[T]) signalNews() {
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
	b.signalNews()
	for s := range b.subscribers[c.node] {
		s.offer(c)
	}
	for s := range b.subscribers[""] {
		s.offer(c)
	}
}
