package fleet

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/internal/core/port"
)

type cachedNode struct {
	uid                         string // empty while only its pods are known
	rev                         uint64
	closed, marked, unreachable bool
	// closedRev is the revision of its closing, or zero if it was found closed.
	closedRev uint64
	// closedAt is the API server's time for the closing at closedRev, if that is on record.
	closedAt time.Time
	// cordonedAt is when it was cordoned. It is zero if that is unknown, or another tool's taint closes it.
	cordonedAt time.Time
	// readClosedRev is the revision at which a read found it closed, which its watch may have yet to reach.
	readClosedRev uint64
	deletedAt     time.Time
	// askedIn is the list of pods after which its kubelet was last asked, or it was seen to close.
	askedIn    int
	conditions shownConditions
	pods       map[string]*cachedPod
}

func (n *cachedNode) isOpen() bool { return n.uid != "" && !n.closed }

func (n *cachedNode) deleted() bool { return !n.deletedAt.IsZero() }

// closingOnItsWay reports whether a read has found a closing that the watch has yet to deliver.
func (n *cachedNode) closingOnItsWay() bool { return n.readClosedRev > n.rev }

// cordonTaintedAt returns when the taint that follows a cordon was added, or zero.
func cordonTaintedAt(node *corev1.Node) time.Time {
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil {
			return taint.TimeAdded.Time
		}
	}
	return time.Time{}
}

func (c *Cache) followNodes(ctx context.Context, cluster *watching.Cluster, health func(error)) {
	lister := watching.ListerOf[*corev1.Node](cluster.Client.CoreV1().Nodes(), watching.Scope{})
	defer cluster.NodeEvents.Stop()
	cluster.NodeEvents.Tee(watching.Reflector[*corev1.Node]{
		Lister: lister, Health: health,
		List: func(ctx context.Context, _ bool) (uint64, error) { return c.listNodes(ctx, lister) },
		Changed: func(node *corev1.Node, deleted bool) error {
			c.seeNode(node, deleted)
			return nil
		},
	}).Run(ctx)
}

func (c *Cache) listNodes(ctx context.Context, lister watching.Lister[*corev1.Node]) (uint64, error) {
	listed := map[string]bool{}
	rev, err := lister.Each(ctx, func(node *corev1.Node) error {
		listed[node.Name] = true
		c.seeNode(node, false)
		return nil
	})
	if err != nil {
		return rev, err
	}
	defer c.tell(func(l Listener) { l.NodesListed(listed) })
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		if n.uid != "" && !listed[name] {
			c.deleteNode(name)
		}
	}
	return rev, nil
}

func (c *Cache) seeNode(node *corev1.Node, deleted bool) {
	defer c.tell(func(l Listener) { l.SeeNode(node, deleted) })
	c.mu.Lock()
	defer c.mu.Unlock()
	if deleted {
		c.deleteNode(node.Name)
		return
	}
	if namesake := c.nodes[node.Name]; namesake != nil && namesake.uid != "" && namesake.uid != string(node.UID) {
		c.drop(node.Name)
	}
	n := c.node(node.Name)
	rev := kubeapi.Revision(node.ResourceVersion)
	mark := targets.DrainMark(node)
	closed := node.Spec.Unschedulable || mark.Tainted
	wasOpen := n.isOpen()
	if closed && wasOpen {
		n.closedRev = rev
		n.closedAt = cmp.Or(targets.ClosedAt(node), cordonTaintedAt(node))
		n.askedIn = c.lists
	}
	if !closed && n.closed {
		n.reopen()
	}
	n.uid = string(node.UID)
	n.rev = rev
	n.closed = closed
	if n.isOpen() != wasOpen {
		for _, p := range n.pods {
			c.serve(n, p, p.serves)
		}
	}
	n.marked = mark.Drains
	n.cordonedAt = time.Time{}
	if !mark.Tainted {
		n.cordonedAt = cmp.Or(cordonTaintedAt(node), n.closedAt)
	}
	n.unreachable = targets.DescribeHost(node).Unreachable
	n.conditions = conditionsOf(node)
	if closed || len(n.conditions.corrections(port.NotDrained)) > 0 {
		c.changed(node.Name)
	}
}

// reopen keeps the pods that are gone a little longer. They may belong to a closing that the watch is about to deliver.
func (n *cachedNode) reopen() {
	n.closedRev = 0
	n.closedAt = time.Time{}
	soonest := time.Now().Add(nodeWatchLag)
	for _, p := range n.pods {
		if p.gone != nil && p.gone.forgetAt.Before(soonest) {
			p.gone.forgetAt = soonest
		}
	}
}

// forgetGonePods returns how many of them it has to keep.
func (n *cachedNode) forgetGonePods(now time.Time) (left int) {
	for uid, p := range n.pods {
		if p.gone == nil {
			continue
		}
		if now.After(p.gone.forgetAt) {
			delete(n.pods, uid)
		} else {
			left++
		}
	}
	return left
}

// node returns the entry, which it makes if there is none.
func (c *Cache) node(name string) *cachedNode {
	if c.nodes[name] == nil {
		c.nodes[name] = &cachedNode{pods: map[string]*cachedPod{}}
	}
	return c.nodes[name]
}

func (c *Cache) deleteNode(name string) {
	n := c.nodes[name]
	if n == nil || !n.closed {
		c.drop(name)
		return
	}
	if !n.deleted() {
		n.deletedAt = time.Now()
	}
}

func (c *Cache) drop(name string) {
	if n := c.nodes[name]; n != nil {
		for _, p := range n.pods {
			c.serve(n, p, noGroup)
		}
	}
	delete(c.nodes, name)
}
