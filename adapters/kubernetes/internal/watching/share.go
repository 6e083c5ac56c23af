package watching

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
)

// A direct watch is one that the shared watch cannot serve, and that goes to the API server.
const (
	// directSeconds is its life. Its last bookmark lets the next one share.
	directSeconds = 10
	// maxDirectWatches is how many there may be while the shared watch is down. With no limit, they would keep it down.
	maxDirectWatches = 32
)

// Share returns a lister whose watches the broadcaster serves when it can. Their objects must not be changed.
func (b *Broadcaster[T]) Share(l Lister[T]) Lister[T] {
	watchDirectly := l.watch
	var slotEnds time.Time
	l.watch = func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
		// The end of a backlog's watch must mean "caught up", and the shared watch may itself be behind.
		if *options.TimeoutSeconds != backlogSeconds {
			if shared := b.subscribe(ctx, l.scope, kubeapi.Revision(options.ResourceVersion)); shared != nil {
				return shared, nil
			}
		}
		b.mu.Lock()
		expected := b.expected
		fault := b.fault
		b.mu.Unlock()
		if expected {
			options.TimeoutSeconds = new(min(*options.TimeoutSeconds, directSeconds))
		}
		if fault != nil && time.Now().After(slotEnds) {
			slot := b.directSlots.reserve()
			slotEnds = time.Now().Add(slot.Delay() + directSeconds*time.Second)
			if slot.Delay() > 0 {
				return nil, &crowdedError{fault, func(ctx context.Context) { b.awaitSlot(ctx, slot) }}
			}
		}
		return watchDirectly(ctx, options)
	}
	l.backlog = func(ctx context.Context, from, until uint64) ([]change, bool) {
		return b.backlog(ctx, l.scope, from, until)
	}
	return l
}

// directSlots keeps to maxDirectWatches.
type directSlots struct {
	once    sync.Once
	limiter *rate.Limiter
}

func (d *directSlots) reserve() *rate.Reservation {
	d.once.Do(func() {
		d.limiter = rate.NewLimiter(rate.Every(directSeconds*time.Second/maxDirectWatches), maxDirectWatches)
	})
	return d.limiter.Reserve()
}

// crowdedError is the shared watch's fault, for a direct watch that must await its slot.
type crowdedError struct {
	error
	await func(context.Context)
}

// awaitSlot also returns once the shared watch is back.
func (b *Broadcaster[T]) awaitSlot(ctx context.Context, slot *rate.Reservation) {
	defer slot.Cancel() // which does nothing once it has come
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.fault != nil && slot.Delay() > 0 {
		if !b.awaitNews(ctx, slot.Delay()) {
			return
		}
	}
}
