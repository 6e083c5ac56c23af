// Package fit predicts whether evicted pods would find a place, by the scheduler's own filters.
package fit

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Cluster is a model of where pods are. It is not safe for concurrent use.
type Cluster struct {
	// Hasty takes the first node that fits, and not the best.
	Hasty bool

	objects *objects.Reader
	nodes   []*node
	byName  map[string]*node
	// next is where a hasty search begins.
	next        int
	byUID       map[string]*placed
	byNamespace map[string][]*placed
	// repelling holds those with a required anti-affinity, by each namespace that it covers, or under "" if it covers all.
	repelling map[string][]*placed
	needs     map[*corev1.Pod]*needs
}

type node struct {
	*corev1.Node
	closed bool
	// free is in thousandths.
	free map[corev1.ResourceName]int64
	pods []*placed
}

// needs is what a pods.Peer's shape asks of a node.
type needs struct {
	*corev1.Pod
	requests map[corev1.ResourceName]int64
	repels   []term
}

type placed struct {
	*needs
	// node is nil once it has left.
	node *node
}

// New returns one with no pods.
func New(nodes []*corev1.Node, reader *objects.Reader) *Cluster {
	c := &Cluster{
		objects:     reader,
		byName:      map[string]*node{},
		byUID:       map[string]*placed{},
		byNamespace: map[string][]*placed{},
		repelling:   map[string][]*placed{},
		needs:       map[*corev1.Pod]*needs{},
	}
	for _, record := range nodes {
		n := &node{Node: record, closed: record.Spec.Unschedulable, free: thousandths(record.Status.Allocatable)}
		c.nodes = append(c.nodes, n)
		c.byName[n.Name] = n
	}
	return c
}

func (c *Cluster) needsOf(shape *corev1.Pod) *needs {
	if c.needs[shape] == nil {
		// A pod that is being made smaller still has what its status says.
		requests := thousandths(resource.PodRequests(shape, resource.PodResourcesOptions{UseStatusResources: true}))
		requests[corev1.ResourcePods] = 1000
		c.needs[shape] = &needs{Pod: shape, requests: requests, repels: antiAffinity(shape)}
	}
	return c.needs[shape]
}

func thousandths(list corev1.ResourceList) map[corev1.ResourceName]int64 {
	amounts := make(map[corev1.ResourceName]int64, len(list)+1)
	for name, quantity := range list {
		amounts[name] = quantity.MilliValue()
	}
	return amounts
}

// SetClosed cordons a node, or reopens it.
func (c *Cluster) SetClosed(name string, closed bool) {
	if n := c.byName[name]; n != nil {
		n.closed = closed
	}
}

// Add puts a pod on its node, if that is one of the model's.
func (c *Cluster) Add(pod *pods.Peer) {
	n := c.byName[pod.Node]
	if n == nil {
		return
	}
	p := &placed{needs: c.needsOf(pod.Shape)}
	p.enter(n)
	c.byUID[pod.UID] = p
	c.byNamespace[p.Namespace] = append(c.byNamespace[p.Namespace], p)
	for _, namespace := range p.repelledNamespaces() {
		c.repelling[namespace] = append(c.repelling[namespace], p)
	}
}

// Remove takes a pod off its node.
func (c *Cluster) Remove(uid string) {
	if p := c.byUID[uid]; p != nil {
		p.leave()
		delete(c.byUID, uid)
	}
}

func (p *placed) enter(n *node) {
	p.node = n
	n.pods = append(n.pods, p)
	for name, amount := range p.requests {
		n.free[name] -= amount
	}
}

func (p *placed) leave() {
	for name, amount := range p.requests {
		p.node.free[name] += amount
	}
	p.node.pods = slices.DeleteFunc(p.node.pods, func(other *placed) bool { return other == p })
	p.node = nil
}

// Place says where the replacement of a pod on that node could run. An answer that is unknown may still name a node.
func (c *Cluster) Place(ctx context.Context, shape *corev1.Pod, from string) wire.Placement {
	p := &placed{needs: c.needsOf(shape)}
	if why := c.hidesItsNeeds(p, from); why != "" {
		return wire.Placement{Fits: wire.FitUnknown, Reason: why}
	}
	volumes := c.volumesOf(ctx, shape)
	filters := c.filtersFor(p, volumes)
	found := c.search(p, filters, from)
	if found.best == nil {
		return c.unplaced(found)
	}
	// What is not modelled can only rule out more nodes.
	if unknown := cmp.Or(unmodelled(p), volumes.unknown, c.attachLimit(ctx, volumes, found.best)); unknown != "" {
		return wire.Placement{Fits: wire.FitUnknown, Node: found.best.Name, Reason: unknown}
	}
	return wire.Placement{Fits: wire.Fits, Node: found.best.Name}
}

func (c *Cluster) unplaced(found searchResult) wire.Placement {
	if found.mayPreempt {
		return wire.Placement{Fits: wire.FitUnknown, Reason: "it has no room unless it preempts pods of lower priority"}
	}
	return wire.Placement{Fits: wire.FitsNot, Reason: fmt.Sprintf("of %d nodes, %s", len(c.nodes), found.reasons())}
}

// InItsOwnWay reports whether a pod's replacement would have a place once the pod has gone, and none while it is detached.
func (c *Cluster) InItsOwnWay(ctx context.Context, pod *corev1.Pod) bool {
	old := c.byUID[string(pod.UID)]
	if old == nil || !ReachesBeyondItsNode(pod) {
		return false
	}
	replacement := *pod
	replacement.Labels = pods.OwnLabels(pod)
	detached := *old.Pod
	detached.Labels = pods.WithoutHash(old.Labels)
	home := old.node
	own := old.needs
	hasPlace := func() bool {
		placement := c.Place(ctx, &replacement, home.Name)
		return placement.Node != "" && placement.Node != home.Name
	}

	old.leave()
	withoutIt := hasPlace()
	old.enter(home)
	old.needs = &needs{Pod: &detached, requests: own.requests, repels: own.repels}
	besideIt := hasPlace()
	old.needs = own
	return withoutIt && !besideIt
}

// searchResult is how the nodes fared under a pod's filters.
type searchResult struct {
	// best is nil if none passed.
	best *node
	// refusals counts the others, by the first filter that each failed.
	refusals   map[string]int
	mayPreempt bool
}

// search takes the node that the pod comes from only if no other passes, which needs a toleration of its cordon.
func (c *Cluster) search(p *placed, filters []filter, from string) searchResult {
	found := searchResult{refusals: map[string]int{}}
	var bestScore float64
	for i := range c.nodes {
		n := c.nodes[(c.next+i)%len(c.nodes)]
		if i := slices.IndexFunc(filters, func(f filter) bool { return !f.passes(n) }); i >= 0 {
			found.refusals[filters[i].refusal]++
			found.mayPreempt = found.mayPreempt || filters[i].byPods && p.mayPreemptOn(n)
			continue
		}
		isLastResort := n.closed && n.Name == from
		if score := n.scoreFor(p, isLastResort); found.best == nil || score > bestScore {
			found.best = n
			bestScore = score
		}
		if c.Hasty && !isLastResort {
			c.next = (c.next + i) % len(c.nodes)
			break
		}
	}
	return found
}

func (s searchResult) reasons() string {
	var reasons []string
	for _, refusal := range slices.Sorted(maps.Keys(s.refusals)) {
		reasons = append(reasons, fmt.Sprintf("%d %s", s.refusals[refusal], refusal))
	}
	return strings.Join(reasons, ", ")
}

func (p *placed) mayPreemptOn(n *node) bool {
	return ptr.Deref(p.Spec.PreemptionPolicy, corev1.PreemptLowerPriority) != corev1.PreemptNever &&
		slices.ContainsFunc(n.pods, func(other *placed) bool { return scheduling.PodPriority(other.Pod) < scheduling.PodPriority(p.Pod) })
}

// scoreFor puts the nodes that ask to be avoided behind all others.
func (n *node) scoreFor(p *placed, isLastResort bool) float64 {
	const beyondAnyRoom = 10
	switch {
	case isLastResort:
		return -2 * beyondAnyRoom
	case p.avoids(n):
		return n.roomWith(p) - beyondAnyRoom
	}
	return n.roomWith(p)
}

// roomWith is the scheduler's default preference: the larger the share that stays free, the better.
func (n *node) roomWith(p *placed) (room float64) {
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if total := n.Status.Allocatable[name]; !total.IsZero() {
			room += float64(n.free[name]-p.requests[name]) / float64(total.MilliValue())
		}
	}
	return room
}

// SlimNode keeps what the model reads, so that a large cluster fits in memory.
func SlimNode(node *corev1.Node) *corev1.Node {
	return &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: node.Labels}, Spec: node.Spec, Status: corev1.NodeStatus{Allocatable: node.Status.Allocatable}}
}
