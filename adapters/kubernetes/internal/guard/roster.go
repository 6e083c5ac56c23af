package guard

import (
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
)

// Roster says where each pod is and which nodes are closed, so that most evictions are answered with no request.
type Roster struct {
	selector labels.Selector
	// changed is told of each node whose guard pods may need a change.
	changed func(node string)

	mu     sync.RWMutex
	nodes  map[string]node
	places map[podName]place
	// guards holds the guard's pods, by their node.
	guards map[string][]guardPod

	nodesListed, podsListed bool
	// fault is why the watches may be behind.
	fault error
}

type node struct {
	guarded, closed bool
	// closedRev is the revision of its closing, or zero if it was found closed.
	closedRev uint64
	// skipsFinished is set under the taint of a tool that does not wait for finished pods.
	skipsFinished bool
}

type podName struct {
	namespace unique.Handle[string]
	name      string
}

func nameOf(namespace, name string) podName { return podName{unique.Make(namespace), name} }

type place struct {
	uid  types.UID
	node unique.Handle[string]
	// ofGuard marks the guard's own pod, and exempt one that no drain of its node counts.
	ofGuard, exempt bool
}

func placeOf(pod *corev1.Pod) place {
	return place{uid: pod.UID, node: unique.Make(pod.Spec.NodeName), ofGuard: pods.IsGuard(pod), exempt: pods.Exempt(pod)}
}

type guardPod struct {
	namespace, name string
	uid             types.UID
	bound, failed   bool
	madeAt          time.Time
}

func newRoster(selector labels.Selector) *Roster {
	return &Roster{selector: selector, changed: func(string) {}, nodes: map[string]node{}, places: map[podName]place{}, guards: map[string][]guardPod{}}
}

func (r *Roster) describe(n *corev1.Node) node {
	tool := targets.DrainMark(n)
	return node{
		guarded:       r.selector.Matches(labels.Set(n.Labels)) && !targets.GuardIsOff(n),
		closed:        targets.IsClosed(n),
		skipsFinished: tool.Tainted && (tool.Tool == "karpenter" || tool.Tool == "cluster-autoscaler"),
	}
}

// SeeNode implements fleet.Listener.
func (r *Roster) SeeNode(n *corev1.Node, deleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before, known := r.nodes[n.Name]
	now := r.describe(n)
	switch {
	case now.closed && before.closed:
		now.closedRev = before.closedRev
	case now.closed && known:
		now.closedRev = kubeapi.Revision(n.ResourceVersion)
	}
	r.nodes[n.Name] = now
	if deleted {
		delete(r.nodes, n.Name)
	}
	if deleted || now != before {
		r.changed(n.Name)
	}
}

// SeePod implements fleet.Listener.
func (r *Roster) SeePod(pod *corev1.Pod, deleted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	name := nameOf(pod.Namespace, pod.Name)
	if !deleted {
		r.places[name] = placeOf(pod)
	} else if r.places[name].uid == pod.UID {
		delete(r.places, name)
	}
	if !pods.IsGuard(pod) {
		return
	}
	guards := pod.Annotations[guardsAnnotation]
	r.forgetGuards(guards, func(known guardPod) bool { return known.uid == pod.UID })
	if !deleted {
		r.guards[guards] = append(r.guards[guards], guardPod{
			namespace: pod.Namespace, name: pod.Name, uid: pod.UID, madeAt: pod.CreationTimestamp.Time,
			bound: pod.Spec.NodeName != "", failed: pod.Status.Phase == corev1.PodFailed,
		})
	}
	r.changed(guards)
}

func (r *Roster) forgetGuards(node string, gone func(guardPod) bool) {
	r.guards[node] = slices.DeleteFunc(r.guards[node], gone)
	if len(r.guards[node]) == 0 {
		delete(r.guards, node)
	}
}

// NodesListed implements fleet.Listener.
func (r *Roster) NodesListed(names map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.nodes, func(name string, _ node) bool { return !names[name] })
	r.nodesListed = true
	r.allChanged()
}

// PodsListed implements fleet.Listener.
func (r *Roster) PodsListed(uids map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.places, func(_ podName, p place) bool { return !uids[string(p.uid)] })
	for node := range r.guards {
		r.forgetGuards(node, func(known guardPod) bool { return !uids[string(known.uid)] })
	}
	r.podsListed = true
	r.allChanged()
}

func (r *Roster) allChanged() {
	for _, name := range r.names() {
		r.changed(name)
	}
}

func (r *Roster) names() []string {
	return slices.AppendSeq(slices.Collect(maps.Keys(r.nodes)), maps.Keys(r.guards))
}

// Health implements fleet.Listener.
func (r *Roster) Health(fault error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

func (r *Roster) isListed() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodesListed && r.podsListed
}

// locate reports whether the pod is known to watches that are not behind.
func (r *Roster) locate(name podName) (_ place, current bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	p, known := r.places[name]
	return p, known && r.fault == nil && r.nodesListed && r.podsListed
}

func (r *Roster) node(name string) node {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodes[name]
}

func (r *Roster) guardsOf(node string) []guardPod {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Clone(r.guards[node])
}

func (r *Roster) openNodesHaveRecords() bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for name, n := range r.nodes {
		if n.guarded && !n.closed && !slices.ContainsFunc(r.guards[name], func(p guardPod) bool { return p.bound }) {
			return false
		}
	}
	return true
}

// nodeName is empty for a pod that is on none, or is unknown.
func (p place) nodeName() string {
	if p.uid == "" {
		return ""
	}
	return p.node.Value()
}
