package watching

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/internal/core/pace"
)

// ErrNotSynced marks a cache whose first list has yet to finish.
var ErrNotSynced = errors.New("the first list has not finished")

// relistPause is the pause between the lists of a cache that cannot watch, or cannot list.
const relistPause = 2 * time.Second

// Caches keeps one cache for each scope that some drain cares about.
type Caches[T Object] struct {
	Lister func(Scope) Lister[T]

	mu      sync.Mutex
	byScope map[Scope]*cache[T]
}

type cache[T Object] struct {
	stop  context.CancelFunc
	views map[*View[T]]bool
	items map[string]T // by namespace and name
	// fault is why the last list failed.
	fault error
}

// View is one drain's share in the caches.
type View[T Object] struct {
	caches  *Caches[T]
	changed func(item T, listed bool)
}

// View calls back with each object that changes in a cache that it has read, and with none after each
// list. The callback must not block, or use the view.
func (c *Caches[T]) View(changed func(item T, listed bool)) *View[T] { return &View[T]{c, changed} }

// List returns a scope's objects in the order of their names. The first call starts the cache.
func (v *View[T]) List(scope Scope) ([]T, error) {
	c := v.caches
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byScope[scope] == nil {
		c.start(scope)
	}
	held := c.byScope[scope]
	held.views[v] = true
	items := make([]T, 0, len(held.items))
	for _, key := range slices.Sorted(maps.Keys(held.items)) {
		items = append(items, held.items[key])
	}
	return items, held.fault
}

// Close stops the caches that no other view has read. The view may be used again.
func (v *View[T]) Close() {
	v.caches.mu.Lock()
	defer v.caches.mu.Unlock()
	for scope, held := range v.caches.byScope {
		delete(held.views, v)
		if len(held.views) == 0 {
			held.stop()
			delete(v.caches.byScope, scope)
		}
	}
}

func (c *Caches[T]) start(scope Scope) {
	ctx, stop := context.WithCancel(context.Background())
	held := &cache[T]{stop: stop, views: map[*View[T]]bool{}, fault: ErrNotSynced}
	lister := c.Lister(scope)
	if c.byScope == nil {
		c.byScope = map[Scope]*cache[T]{}
	}
	c.byScope[scope] = held
	go Reflector[T]{
		Lister: lister, Relist: true,
		List: func(ctx context.Context, _ bool) (uint64, error) {
			items, rev, err := lister.All(ctx)
			c.mu.Lock()
			defer c.mu.Unlock()
			held.replace(items, err)
			return rev, err
		},
		Changed: func(item T, deleted bool) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			held.change(item, deleted)
			return nil
		},
		Health: func(fault error) {
			if fault != nil {
				pace.Pause(ctx, relistPause)
			}
		},
	}.Run(ctx)
}

func keyOf(item Object) string { return item.GetNamespace() + "/" + item.GetName() }

// replace takes the result of a list, and tells the views if that is news.
func (c *cache[T]) replace(listed []T, fault error) {
	items := make(map[string]T, len(listed))
	for _, item := range listed {
		items[keyOf(item)] = item
	}
	first := errors.Is(c.fault, ErrNotSynced)
	sameHealth := (fault == nil) == (c.fault == nil)
	sameItems := maps.EqualFunc(items, c.items, func(a, b T) bool { return a.GetResourceVersion() == b.GetResourceVersion() })
	c.items = items
	c.fault = fault
	if first || !sameHealth || !sameItems {
		var none T
		c.notify(none, true)
	}
}

func (c *cache[T]) change(item T, deleted bool) {
	if deleted {
		delete(c.items, keyOf(item))
	} else {
		c.items[keyOf(item)] = item
	}
	c.notify(item, false)
}

func (c *cache[T]) notify(item T, listed bool) {
	for view := range c.views {
		view.changed(item, listed)
	}
}
