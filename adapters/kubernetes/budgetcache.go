package kubernetes

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientset "k8s.io/client-go/kubernetes"
)

// budgetCaches keeps one watch for each namespace whose budgets some drain cares about.
type budgetCaches struct {
	mu          sync.Mutex
	byNamespace map[string]*budgetCache
}

type budgetCache struct {
	users   int
	stop    context.CancelFunc
	budgets map[string]*budget // nil until listed
	changed chan struct{}      // closed, and replaced, at each change
}

// budgetView is one drain's share in the caches.
type budgetView struct {
	*budgetCaches
	client clientset.Interface
	held   map[string]*budgetCache
}

func (c *budgetCaches) view(client clientset.Interface) *budgetView {
	return &budgetView{budgetCaches: c, client: client, held: map[string]*budgetCache{}}
}

// in returns a namespace's budgets, if they are known yet. The first call starts the watch.
func (v *budgetView) in(namespace string) ([]*budget, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	cache := v.held[namespace]
	if cache == nil {
		if cache = v.byNamespace[namespace]; cache == nil {
			cache = v.start(namespace)
		}
		cache.users++
		v.held[namespace] = cache
	}
	return slices.Collect(maps.Values(cache.budgets)), cache.budgets != nil
}

// changed returns a channel that closes at the namespace's next change, or nil if it is not watched.
func (v *budgetView) changed(namespace string) chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if cache := v.held[namespace]; cache != nil {
		return cache.changed
	}
	return nil
}

func (v *budgetView) close() {
	v.mu.Lock()
	defer v.mu.Unlock()
	for namespace, cache := range v.held {
		if cache.users--; cache.users == 0 {
			cache.stop()
			delete(v.byNamespace, namespace)
		}
	}
}

func (v *budgetView) start(namespace string) *budgetCache {
	ctx, stop := context.WithCancel(context.Background())
	cache := &budgetCache{stop: stop, changed: make(chan struct{})}
	if v.byNamespace == nil {
		v.byNamespace = map[string]*budgetCache{}
	}
	v.byNamespace[namespace] = cache
	update := func(change func()) {
		v.mu.Lock()
		defer v.mu.Unlock()
		change()
		close(cache.changed)
		cache.changed = make(chan struct{})
	}
	budgets := listerOf[*budget](v.client.PolicyV1().PodDisruptionBudgets(namespace), "")
	go feed[*budget]{
		lister: budgets,
		list: func(ctx context.Context, _ bool) (uint64, error) {
			listed := map[string]*budget{}
			rev, err := budgets.each(ctx, func(b *budget) error { listed[b.Name] = b; return nil })
			if err == nil {
				update(func() { cache.budgets = listed })
			}
			return rev, err
		},
		changed: func(b *budget, deleted bool) error {
			update(func() {
				if cache.budgets[b.Name] = b; deleted {
					delete(cache.budgets, b.Name)
				}
			})
			return nil
		},
		health: func(fault error) {
			if apierrors.IsForbidden(fault) { // the right is optional: evictions fall back on retries
				stop()
				update(func() { cache.budgets = nil })
			}
		},
	}.run(ctx)
	return cache
}
