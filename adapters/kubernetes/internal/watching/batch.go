package watching

import (
	"context"
	"slices"
	"sync"

	"github.com/allclear-io/allclear/internal/core/pace"
)

// Batch lets all who need a consistent list share the next one. None gets a list that began before it asked.
type Batch[T Object] struct {
	Lister Lister[T]

	mu            sync.Mutex
	running, next *sharedList[T]
}

type sharedList[T Object] struct {
	over  chan struct{}
	items []T
	err   error
}

// All returns objects that must not be changed.
func (b *Batch[T]) All(ctx context.Context) ([]T, error) {
	b.mu.Lock()
	if b.next == nil {
		b.next = &sharedList[T]{over: make(chan struct{})}
		go b.run(pace.Apart(ctx), b.running, b.next)
	}
	list := b.next
	b.mu.Unlock()
	defer pace.StopClocks(ctx)() // the list has a time limit of its own
	select {
	case <-list.over:
		return slices.Clone(list.items), list.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (b *Batch[T]) run(ctx context.Context, before, list *sharedList[T]) {
	if before != nil {
		<-before.over
	}
	b.mu.Lock()
	b.running = list
	b.next = nil
	b.mu.Unlock()
	list.items, _, list.err = b.Lister.All(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.running = nil
	close(list.over)
}
