// Package fleet watches the whole cluster for a service: it finds the drains that other tools run,
// and shows their standing on the nodes.
package fleet

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const deletedNodeMemory = 10 * time.Minute

// Cache is a slim cache of the whole cluster. It finds drains that other tools run, and remembers
// pods whose records went before their drain was noticed.
type Cache struct {
	changed func(node string)
	// readNode returns a node's revision by a consistent read, and whether it is closed.
	readNode func(ctx context.Context, name string) (uint64, bool, error)

	mu    sync.Mutex
	nodes map[string]*cachedNode
	// buried holds the nodes that have pods which are gone.
	buried map[*cachedNode]bool
	// position is the revision up to which every pod change is in the cache.
	position uint64
	// lists counts the lists of pods. Before each, pods may have come and gone unseen.
	lists int
	// ready counts each group's pods that serve, and detached holds, by UID, the pods that a drain has taken from theirs.
	ready    map[unique.Handle[string]]int
	detached map[string]detachedPod
}

type cachedNode struct {
	uid                         string // empty while only its pods are known
	rev, closedRev              uint64
	closedAt                    time.Time
	closed, marked, unreachable bool
	// readClosedRev is the revision at which a read found it closed, which its watch may have yet to reach.
	readClosedRev uint64
	// deletedAt is set for a closed node that is kept a while, in case no replica was acting when it went.
	deletedAt time.Time
	// askedIn is the list of pods after which its kubelet was last asked, or it was seen to close.
	askedIn    int
	conditions shownConditions
	pods       map[string]*cachedPod
}

// NewCache calls back with each node whose state may have changed.
func NewCache(cluster *watching.Cluster, changed func(node string)) *Cache {
	return &Cache{
		changed: changed, nodes: map[string]*cachedNode{}, buried: map[*cachedNode]bool{},
		ready: map[unique.Handle[string]]int{}, detached: map[string]detachedPod{},
		readNode: func(ctx context.Context, name string) (uint64, bool, error) {
			node, rev, _, err := watching.GetOne(ctx, cluster.Nodes(watching.Scope{Name: name}))
			return rev, node != nil && (node.Spec.Unschedulable || targets.DrainMark(node).Tainted), err
		},
	}
}

// Run fills the cache, and feeds the watches of the cluster's drains, until the context ends.
func (c *Cache) Run(ctx context.Context, cluster *watching.Cluster, report func(error)) {
	view := health.NewHealth(report, "pods", "nodes")
	defer cluster.Probe.Subscribe(view.Of("server"))()
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.followNodes(ctx, cluster, view.Of("nodes")) })
	loops.Go(func() { c.followPods(ctx, cluster, view.Of("pods")) })
	for pace.Pause(ctx, time.Second) {
		c.forget()
	}
}

func (c *Cache) node(name string) *cachedNode {
	if c.nodes[name] == nil {
		c.nodes[name] = &cachedNode{pods: map[string]*cachedPod{}}
	}
	return c.nodes[name]
}

func (c *Cache) followNodes(ctx context.Context, cluster *watching.Cluster, health func(error)) {
	lister := watching.ListerOf[*corev1.Node](cluster.Client.CoreV1().Nodes(), watching.Scope{})
	defer cluster.NodeEvents.Stop()
	cluster.NodeEvents.Tee(watching.Reflector[*corev1.Node]{
		Lister: lister, Health: health,
		Changed: func(node *corev1.Node, deleted bool) error { c.seeNode(node, deleted); return nil },
		List: func(ctx context.Context, _ bool) (uint64, error) {
			listed := map[string]bool{}
			rev, err := lister.Each(ctx, func(node *corev1.Node) error { listed[node.Name] = true; c.seeNode(node, false); return nil })
			c.mu.Lock()
			defer c.mu.Unlock()
			for name, n := range c.nodes {
				if err == nil && n.uid != "" && !listed[name] {
					c.deleteNode(name)
				}
			}
			return rev, err
		},
	}).Run(ctx)
}

func (c *Cache) deleteNode(name string) {
	if n := c.nodes[name]; n == nil || !n.closed {
		c.drop(name)
	} else if n.deletedAt.IsZero() {
		n.deletedAt = time.Now()
	}
}

func (c *Cache) seeNode(node *corev1.Node, deleted bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if deleted {
		c.deleteNode(node.Name)
		return
	}
	if n := c.nodes[node.Name]; n != nil && n.uid != "" && n.uid != string(node.UID) {
		c.drop(node.Name)
	}
	n := c.node(node.Name)
	rev := kubeapi.Revision(node.ResourceVersion)
	mark := targets.DrainMark(node)
	closed := node.Spec.Unschedulable || mark.Tainted
	switch {
	case !closed && n.closed:
		maps.DeleteFunc(n.pods, func(_ string, p *cachedPod) bool { return p.end != nil && p.phase == events.PhaseStopped })
		n.closedRev = 0
	case closed && !n.closed && n.uid != "":
		n.closedRev = rev
		n.askedIn = c.lists
	}
	n.uid = string(node.UID)
	n.rev = rev
	n.closed = closed
	n.marked = mark.Drains
	n.closedAt = time.Time{}
	n.unreachable = targets.DescribeHost(node).Unreachable
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil && !mark.Tainted {
			n.closedAt = taint.TimeAdded.Time
		}
	}
	n.conditions = conditionsOf(node)
	if closed || len(n.conditions.corrections(port.NotDrained)) > 0 {
		c.changed(node.Name)
	}
}

func (c *Cache) forget() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	for name, n := range c.nodes {
		if !n.deletedAt.IsZero() && now.Sub(n.deletedAt) > deletedNodeMemory || n.uid == "" && len(n.pods) == 0 {
			c.drop(name)
			delete(c.buried, n)
			c.changed(name)
		}
	}
	for n := range c.buried {
		left := false
		maps.DeleteFunc(n.pods, func(_ string, p *cachedPod) bool {
			expired := p.end != nil && !n.closed && now.After(p.end.forgetAt)
			left = left || p.end != nil && !expired
			return expired
		})
		if !left {
			delete(c.buried, n)
		}
	}
}

// Unwatched reports, once, whether a node was closed through a time that no watch covers.
func (c *Cache) Unwatched(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || n.askedIn == c.lists {
		return false
	}
	n.askedIn = c.lists
	return n.closed
}

// Machine returns what the cache knows of a node. A nil cache knows nothing.
func (c *Cache) Machine(name string) port.MachineState {
	machine := port.MachineState{Resolved: port.Resolved{Target: events.Target{Kind: events.KindNode, Name: name}}}
	if c == nil {
		return machine
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || c.position == 0 {
		return machine
	}
	machine.UID = n.uid
	machine.Rev = n.rev
	machine.Closed = n.closed
	machine.ClosedRev = n.closedRev
	machine.ClosedAt = n.closedAt
	machine.Seen = make([]events.Event, 0, len(n.pods)+2)
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		p := n.pods[uid]
		if p.nodeRevAtEviction != 0 && p.nodeRevAtEviction >= n.closedRev {
			machine.Evicted = append(machine.Evicted, uid)
		}
		if p.phase != events.PhaseStopped {
			machine.Live = append(machine.Live, p.workload(uid, name))
		}
		if p.end != nil && (p.phase != events.PhaseStopped || n.closed && p.nodeRevAtChange >= n.closedRev) {
			machine.Seen = append(machine.Seen, port.Workload(p.end.Workload))
		} else if p.end == nil && p.phase == events.PhaseStopping {
			machine.Seen = append(machine.Seen, port.Workload(p.workload(uid, name)))
		} else {
			continue
		}
		// A drain that another tool runs began with the closing.
		if n.closed && p.nodeRevAtReport != 0 && p.nodeRevAtReport >= n.closedRev {
			machine.Seen[len(machine.Seen)-1].Heard = events.SignStop
		}
	}
	machine.Unreachable = n.unreachable || !n.deletedAt.IsZero()
	machine.Marked = n.marked || len(machine.Evicted) > 0
	// The drain's own watch takes over exactly where this cache stands.
	machine.Seen = append(machine.Seen, events.Event{Type: events.TypeTick, Position: c.position})
	return machine
}
