package service

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/client-go/util/workqueue"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/engine"
)

const (
	noticeWorkers = 16
	// noticeRetry is the longest pause after a failed look.
	noticeRetry = 2 * time.Second
	// noticeRecheck is for a machine whose drain ends where this replica is not told of it.
	noticeRecheck = 30 * time.Second
)

// noticer turns what a fleet shows into drains. Every replica watches, so that the next to act
// also knows the pods that have gone; only the acting one opens drains.
type noticer struct {
	engine *engine.Engine
	fleet  port.Fleet
	// everyClosing takes a bare cordon for a drain.
	everyClosing bool
	// looked, if set, is told of each machine whose drain may have opened or ended.
	looked func(key string)

	mu sync.Mutex
	// queue is nil while another replica acts.
	queue workqueue.TypedRateLimitingInterface[string]
	// closed holds the machines that need a look when a term or a fresh view begins. It is true for
	// those with a drain in progress, whose every pod change would otherwise cost reads of the store.
	closed     map[string]bool
	staleSince time.Time
	synced     bool
}

func newNoticer(e *engine.Engine, fleet port.Fleet) *noticer {
	return &noticer{engine: e, fleet: fleet, closed: map[string]bool{}, staleSince: time.Now()}
}

func (n *noticer) changed(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.closed[key] {
		n.enqueue(key)
	}
}

// ended has a machine looked at at once.
func (n *noticer) ended(key string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.enqueue(key)
}

func (n *noticer) enqueue(key string) {
	n.closed[key] = false
	if n.queue != nil {
		n.queue.Add(key)
	}
}

func (n *noticer) enqueueAll() {
	for key := range n.closed {
		n.enqueue(key)
	}
}

func (n *noticer) watch(ctx context.Context) error {
	return n.fleet.WatchMachines(ctx, n.changed, func(fault error) { n.setHealth(ctx, fault) })
}

func (n *noticer) setHealth(ctx context.Context, fault error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	wasFresh := n.staleSince.IsZero()
	if fault == nil && !wasFresh {
		n.staleSince = time.Time{}
		n.synced = true
		n.enqueueAll()
	}
	worthWarning := wasFresh || !n.synced
	if fault != nil && ctx.Err() == nil && worthWarning {
		zerolog.Ctx(ctx).Warn().Err(fault).Msg("cannot see the cluster")
		n.staleSince = time.Now()
	}
}

func (n *noticer) closedMachines() []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.closed))
}

// health returns whether the cluster has been read once, and for how long the view has been stale.
func (n *noticer) health() (synced bool, stale time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.staleSince.IsZero() {
		stale = time.Since(n.staleSince)
	}
	return n.synced, stale
}

func (n *noticer) act(ctx context.Context) {
	queue := workqueue.NewTypedRateLimitingQueue[string](pace.NewRetries(noticeRetry))
	context.AfterFunc(ctx, queue.ShutDown)
	n.mu.Lock()
	n.queue = queue
	n.enqueueAll()
	n.mu.Unlock()

	var workers sync.WaitGroup
	for range noticeWorkers {
		workers.Go(func() { n.work(ctx, queue) })
	}
	workers.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.queue = nil
}

// work looks at machines until the queue is shut down.
func (n *noticer) work(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string]) {
	for {
		key, shutDown := queue.Get()
		if shutDown {
			return
		}
		standing, err := n.look(ctx, key)
		if n.looked != nil {
			n.looked(key)
		}
		if err != nil {
			queue.AddRateLimited(key)
		} else {
			queue.Forget(key)
		}
		if err == nil && standing == port.InProgress {
			queue.AddAfter(key, noticeRecheck)
		}
		queue.Done(key)
	}
}

// look opens a drain of the machine if it needs one, and shows its standing in the cluster.
func (n *noticer) look(ctx context.Context, key string) (standing port.Standing, err error) {
	n.mu.Lock()
	fresh := n.staleSince.IsZero()
	if fresh {
		delete(n.closed, key) // so that a change from now on is not lost
	}
	n.mu.Unlock()
	if !fresh {
		return standing, nil
	}
	machine, err := n.fleet.Machine(ctx, key)
	if n.everyClosing && machine.Closed {
		machine.Marked = true
	}
	if err == nil {
		standing, err = n.engine.Notice(ctx, machine)
	}
	if err == nil {
		err = n.fleet.Publish(ctx, machine, standing)
	}
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Str("machine", key).Msg("could not bring a machine up to date; trying again")
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err != nil || machine.Closed {
		n.closed[key] = err != nil || standing == port.InProgress
	}
	return standing, err
}
