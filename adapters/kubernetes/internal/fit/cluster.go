// Package fit predicts whether evicted pods would find a place, by the scheduler's own filters.
package fit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Cluster is a model of where pods are. It is not safe for concurrent use.
type Cluster struct {
	nodes       []*node
	byName      map[string]*node
	byNamespace map[string][]*placed
	// repelling are those that have a required anti-affinity.
	repelling []*placed
}

type node struct {
	*corev1.Node
	closed bool
	// free is in thousandths.
	free map[corev1.ResourceName]int64
	pods []*placed
}

type placed struct {
	*corev1.Pod
	// node is nil once it has left.
	node     *node
	requests map[corev1.ResourceName]int64
	repels   []term
}

// New takes pods that have not finished.
func New(nodes []*corev1.Node, all []*corev1.Pod) *Cluster {
	c := &Cluster{byName: map[string]*node{}, byNamespace: map[string][]*placed{}}
	for _, record := range nodes {
		n := &node{Node: record, closed: record.Spec.Unschedulable, free: thousandths(record.Status.Allocatable)}
		c.nodes = append(c.nodes, n)
		c.byName[n.Name] = n
	}
	for _, pod := range all {
		if n := c.byName[pod.Spec.NodeName]; n != nil {
			requests := thousandths(resource.PodRequests(pod, resource.PodResourcesOptions{}))
			requests[corev1.ResourcePods] = 1000
			c.put(&placed{Pod: pod, requests: requests, repels: antiAffinity(pod)}, n)
		}
	}
	return c
}

func thousandths(list corev1.ResourceList) map[corev1.ResourceName]int64 {
	amounts := make(map[corev1.ResourceName]int64, len(list)+1)
	for name, quantity := range list {
		amounts[name] = quantity.MilliValue()
	}
	return amounts
}

func (c *Cluster) put(p *placed, n *node) {
	p.node = n
	n.pods = append(n.pods, p)
	c.byNamespace[p.Namespace] = append(c.byNamespace[p.Namespace], p)
	for name, amount := range p.requests {
		n.free[name] -= amount
	}
	if len(p.repels) > 0 {
		c.repelling = append(c.repelling, p)
	}
}

func (p *placed) leave() {
	for name, amount := range p.requests {
		p.node.free[name] += amount
	}
	p.node.pods = slices.DeleteFunc(p.node.pods, func(other *placed) bool { return other == p })
	p.node = nil
}

// Empty closes a node, and places a replacement for each of its pods that is evicted and would be made again.
// A pod that is replaced first stays until all are placed.
func (c *Cluster) Empty(name string, treat func(*corev1.Pod) fsm.Treatment, volumes Volumes) (placements []wire.Placement) {
	n := c.byName[name]
	if n == nil {
		return nil
	}
	n.closed = true
	var moving, lingering []*placed
	for _, p := range slices.Clone(n.pods) {
		treatment := treat(p.Pod)
		if p.Spec.NodeName != name { // an earlier node's replacement, which moves again
			treatment = fsm.Evict
		}
		evicted := treatment == fsm.Evict || treatment == fsm.ReplaceFirst
		if evicted && p.DeletionTimestamp == nil && pods.Remade(p.Pod) {
			moving = append(moving, p)
		}
		switch treatment {
		case fsm.ReplaceFirst:
			lingering = append(lingering, p)
		case fsm.Evict, fsm.Wait:
			p.leave()
		}
	}
	slices.SortStableFunc(moving, func(a, b *placed) int {
		return cmp.Compare(scheduling.PodPriority(b.Pod), scheduling.PodPriority(a.Pod))
	})
	for _, old := range moving {
		placements = append(placements, c.place(&placed{Pod: old.Pod, requests: old.requests, repels: old.repels}, volumes))
	}
	for _, p := range lingering {
		p.leave()
	}
	return placements
}

func (c *Cluster) place(p *placed, volumes Volumes) wire.Placement {
	name := p.Namespace + "/" + p.Name
	if pods.Pinned(p.Pod) {
		return wire.Placement{Workload: name, Fits: wire.FitUnknown, Reason: "its controller may name its node itself"}
	}
	filters, unknown := c.filtersFor(p, volumes)
	found := c.search(p, filters)
	if found.best != nil {
		c.put(p, found.best)
	}
	// What is not modelled can only rule out more nodes.
	surelyUnplaced := found.best == nil && schedulesByDefault(p.Pod)
	switch {
	case unknown != "" && !surelyUnplaced:
		return wire.Placement{Workload: name, Fits: wire.FitUnknown, Reason: unknown}
	case found.best != nil:
		return wire.Placement{Workload: name, Fits: wire.Fits, Node: found.best.Name}
	case found.mayPreempt:
		return wire.Placement{Workload: name, Fits: wire.FitUnknown, Reason: "it has no room unless it preempts pods of lower priority"}
	}
	return wire.Placement{Workload: name, Fits: wire.FitsNot, Reason: fmt.Sprintf("of %d nodes, %s", len(c.nodes), found.reasons())}
}

// searchResult is how the nodes fared under a pod's filters.
type searchResult struct {
	// best is nil if none passed.
	best *node
	// refusals counts the others, by the first filter that each failed.
	refusals   map[string]int
	mayPreempt bool
}

func (c *Cluster) search(p *placed, filters []filter) searchResult {
	found := searchResult{refusals: map[string]int{}}
	var bestRoom float64
	for _, n := range c.nodes {
		if i := slices.IndexFunc(filters, func(f filter) bool { return !f.passes(n) }); i >= 0 {
			found.refusals[filters[i].refusal]++
			if !found.mayPreempt && filters[i].byPods {
				found.mayPreempt = p.mayPreemptOn(n)
			}
			continue
		}
		if room := n.roomWith(p); found.best == nil || room > bestRoom {
			found.best = n
			bestRoom = room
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

// SlimPod keeps what the model and a drain's rules read.
func SlimPod(whole *corev1.Pod) *corev1.Pod {
	pod := *whole
	pinned := pods.Pinned(whole)
	pod.ManagedFields = nil
	if !pinned {
		pod.ManagedFields = unpinned
	}
	slim := func(containers []corev1.Container) (slimmed []corev1.Container) {
		for _, c := range containers {
			slimmed = append(slimmed, corev1.Container{Name: c.Name, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
		}
		return slimmed
	}
	pod.Spec.Containers = slim(pod.Spec.Containers)
	pod.Spec.InitContainers = slim(pod.Spec.InitContainers)
	pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v corev1.Volume) bool { return v.Projected != nil })
	return &pod
}

var unpinned = make([]metav1.ManagedFieldsEntry, 1)
