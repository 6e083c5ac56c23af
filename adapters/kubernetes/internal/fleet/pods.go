package fleet

import (
	"context"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// cachedPod holds only what a later drain's log needs.
type cachedPod struct {
	namespace unique.Handle[string]
	name      string
	rev       uint64
	// nodeRevAtChange and nodeRevAtEviction are its node's revisions when it last changed, and when it
	// was first seen evicted, if it was. They place it before or after the node's closing. Its own
	// revision cannot, because pods and nodes may be in different stores.
	nodeRevAtChange, nodeRevAtEviction uint64
	grace                              events.Duration
	phase                              events.Phase
	// reported is set once the kubelet has reported its end, and nodeRevAtReport only if the watch showed that happen.
	reported        bool
	nodeRevAtReport uint64
	// serves is its group while it is ready and has not been asked to stop.
	serves unique.Handle[string]
	// end is set once its record is gone.
	end *podEnd
}

type podEnd struct {
	events.Workload
	// forgetAt applies while its node is open.
	forgetAt time.Time
}

func (p *cachedPod) workload(uid, node string) events.Workload {
	return events.Workload{UID: uid, Namespace: p.namespace.Value(), Name: p.name, Host: node, Rev: p.rev, Phase: p.phase, Grace: p.grace}
}

func (c *Cache) followPods(ctx context.Context, cluster *watching.Cluster, health func(error)) {
	lister := watching.ListerOf[*corev1.Pod](cluster.Slim.Pods(""), watching.Scope{})
	defer cluster.PodEvents.Stop()
	cluster.PodEvents.Tee(watching.Reflector[*corev1.Pod]{
		Lister: lister, Health: health,
		Changed: func(pod *corev1.Pod, deleted bool) error { return c.seePod(ctx, pod, deleted, true) },
		List: func(ctx context.Context, _ bool) (uint64, error) {
			listed := map[string]bool{}
			rev, err := lister.Each(ctx, func(pod *corev1.Pod) error {
				listed[string(pod.UID)] = true
				return c.seePod(ctx, pod, false, false)
			})
			if err == nil {
				c.sweep(listed, rev)
			}
			return rev, err
		},
	}).Run(ctx)
}

func evicted(pod *corev1.Pod) bool {
	return pods.HasCondition(pod, corev1.DisruptionTarget, "EvictionByEvictionAPI")
}

// mayHaveOvertakenClosing reports whether the pod brings news of an eviction from a node that is not
// known to be closed. The node watch may be the slower of the two.
func (c *Cache) mayHaveOvertakenClosing(pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" || pods.Exempt(pod) || !evicted(pod) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[pod.Spec.NodeName]
	if n == nil {
		return true
	}
	p := n.pods[string(pod.UID)]
	return !n.closed && n.readClosedRev <= n.rev && (p == nil || p.nodeRevAtEviction == 0)
}

func (c *Cache) seePod(ctx context.Context, pod *corev1.Pod, deleted, watched bool) (err error) {
	var nodeRev uint64
	var closed bool
	if c.mayHaveOvertakenClosing(pod) {
		nodeRev, closed, err = c.readNode(ctx, pod.Spec.NodeName)
		if err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if watched {
		c.position = kubeapi.Revision(pod.ResourceVersion)
	}
	if pod.Spec.NodeName == "" || pods.Exempt(pod) {
		return nil
	}
	n := c.node(pod.Spec.NodeName)
	uid := string(pod.UID)
	p := n.pods[uid]
	if p == nil {
		p = &cachedPod{namespace: unique.Make(pod.Namespace), name: pod.Name}
		n.pods[uid] = p
	}
	c.seeReplica(p, pod, deleted)
	previous := p.workload(uid, pod.Spec.NodeName)
	if p.end != nil {
		previous = p.end.Workload
	}
	// A pod that runs untouched is by far the commonest, and needs no description.
	p.rev = kubeapi.Revision(pod.ResourceVersion)
	p.phase = events.PhaseRunning
	p.grace = events.Duration(pods.OwnGrace(pod))
	if deleted || pod.DeletionTimestamp != nil || pods.Terminal(pod) {
		w := pods.Rules{OnNode: true}.Describe(pod, deleted, previous)
		p.phase = w.Phase
		p.grace = w.Grace
		if deleted {
			c.bury(n, p, w)
		}
	}
	if closed {
		n.readClosedRev = nodeRev
	}
	if evicted(pod) {
		nodeRev = max(nodeRev, n.readClosedRev)
	}
	p.nodeRevAtChange = max(p.nodeRevAtChange, n.rev, nodeRev)
	if !p.reported && pods.ReportedEnd(pod) {
		p.reported = true
		if watched {
			p.nodeRevAtReport = p.nodeRevAtChange
		}
	}
	if p.nodeRevAtEviction == 0 && evicted(pod) {
		p.nodeRevAtEviction = p.nodeRevAtChange
	}
	if n.closed {
		c.changed(pod.Spec.NodeName)
	}
	return nil
}

func (c *Cache) bury(n *cachedNode, p *cachedPod, w events.Workload) {
	c.serve(p, unique.Handle[string]{})
	delete(c.detached, w.UID)
	// A stop is kept only until the node watch has caught up; a vanished pod may run for its grace period.
	keep := 5 * time.Second
	if w.Phase != events.PhaseStopped {
		keep += time.Duration(w.Grace)
	}
	p.phase = w.Phase
	p.end = &podEnd{w, time.Now().Add(keep)}
	c.buried[n] = true
}

func (c *Cache) sweep(listed map[string]bool, rev uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.position = rev
	c.lists = c.lists + 1
	for name, n := range c.nodes {
		for uid, p := range n.pods {
			p.nodeRevAtReport = 0
			if !listed[uid] && p.end == nil {
				w := p.workload(uid, name)
				if w.Phase != events.PhaseStopped {
					w = pods.VanishedInGap(w, rev)
				}
				c.bury(n, p, w)
			}
		}
	}
}

// Vanished returns the target's pods whose records have just gone without a stop. A nil cache knows none.
func (c *Cache) Vanished(target events.Target) (gone []events.Workload) {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := range c.buried {
		for _, p := range n.pods {
			if p.end != nil && fsm.Unaccounted(p.end.Workload) && fsm.Belongs(p.end.Workload, target) {
				gone = append(gone, p.end.Workload)
			}
		}
	}
	return gone
}
