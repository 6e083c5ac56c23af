// Package fleet watches the whole cluster for a service: it finds the drains that other tools run,
// and shows their standing on the nodes.
//
// Its slim cache hands a new drain the pods that have gone. It also tells a gentle drain that a pod has a
// ready replica on an open node, which spares reading the pod's namespace.
package fleet

import (
	"context"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// deletedNodeMemory is how long a closed node is kept after its deletion, in case no replica was acting when it went.
const deletedNodeMemory = 10 * time.Minute

// Listener is told of each change, once the cache has it. Each list ends with the names or UIDs that it held.
type Listener interface {
	SeeNode(node *corev1.Node, deleted bool)
	SeePod(pod *corev1.Pod, deleted bool)
	NodesListed(names map[string]bool)
	PodsListed(uids map[string]bool)
	Health(fault error)
}

// Cache is a slim cache of the whole cluster. It finds drains that other tools run, and remembers
// pods whose records went before their drain was noticed.
type Cache struct {
	// Listeners must be set before Run.
	Listeners []Listener

	changed func(node string)
	// readNode returns a node's revision by a consistent read, and whether it is closed.
	readNode func(ctx context.Context, name string) (uint64, bool, error)

	mu    sync.Mutex
	nodes map[string]*cachedNode
	// withGonePods holds the nodes that have pods whose records are gone.
	withGonePods map[*cachedNode]bool
	// position is the revision up to which every pod change is in the cache.
	position uint64
	// lists counts the lists of pods. Before each, pods may have come and gone unseen.
	lists int
	// listedAt is when the last one ended.
	listedAt time.Time
	// ready counts each group's pods that serve, and detached holds, by UID, the pods that a drain has taken from theirs.
	ready    map[unique.Handle[string]]int
	detached map[string]detachedPod
	// readyOpenly counts those that serve on open nodes.
	readyOpenly map[unique.Handle[string]]int
	// fault is why the watches may be behind.
	fault error
}

// NewCache calls back with each node whose state may have changed.
func NewCache(cluster *watching.Cluster, changed func(node string)) *Cache {
	return &Cache{
		changed: changed, nodes: map[string]*cachedNode{}, withGonePods: map[*cachedNode]bool{},
		ready: map[unique.Handle[string]]int{}, readyOpenly: map[unique.Handle[string]]int{}, detached: map[string]detachedPod{},
		readNode: func(ctx context.Context, name string) (uint64, bool, error) {
			node, rev, _, err := watching.GetOne(ctx, cluster.Nodes(watching.Scope{Name: name}))
			return rev, node != nil && targets.IsClosed(node), err
		},
	}
}

// Run fills the cache, and serves the watches of the cluster's drains, until the context ends.
func (c *Cache) Run(ctx context.Context, cluster *watching.Cluster, report func(error)) {
	view := health.NewHealth(func(fault error) {
		c.mu.Lock()
		c.fault = fault
		c.mu.Unlock()
		c.tell(func(l Listener) { l.Health(fault) })
		report(fault)
	}, "pods", "nodes")
	defer cluster.Probe.Subscribe(view.Of("server"))()
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.followNodes(ctx, cluster, view.Of("nodes")) })
	loops.Go(func() { c.followPods(ctx, cluster, view.Of("pods")) })
	for pace.Pause(ctx, time.Second) {
		c.forget(time.Now())
	}
}

func (c *Cache) tell(news func(Listener)) {
	for _, listener := range c.Listeners {
		news(listener)
	}
}

// forget drops the nodes and pods that no drain can need any more.
func (c *Cache) forget(now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		longDeleted := n.deleted() && now.Sub(n.deletedAt) > deletedNodeMemory
		unused := n.uid == "" && len(n.pods) == 0
		if longDeleted || unused {
			c.drop(name)
			delete(c.withGonePods, n)
			c.changed(name)
		}
	}
	for n := range c.withGonePods {
		if n.closed || n.closingOnItsWay() {
			continue
		}
		if left := n.forgetGonePods(now); left == 0 {
			delete(c.withGonePods, n)
		}
	}
}
