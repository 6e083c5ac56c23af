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
)

// nodeWatchLag is how long a stopped pod of an open node is kept, for the node watch to deliver a closing that came before.
const nodeWatchLag = 5 * time.Second

// cachedPod holds only what a later drain's log needs.
type cachedPod struct {
	namespace unique.Handle[string]
	name      string
	rev       uint64
	// nodeRevAtChange and nodeRevAtEviction are its node's revisions when it last changed, and when it
	// was first seen evicted, if it was. They place it before or after the node's closing. Its own
	// revision cannot, because pods and nodes may be in different stores.
	nodeRevAtChange, nodeRevAtEviction uint64
	// presumedEvictionAt is the API server's time for the eviction, in Unix seconds. It is set only if no read of the node placed that.
	presumedEvictionAt int64
	grace              events.Duration
	phase              events.Phase
	// reported is set once the kubelet has reported its end, and nodeRevAtReport only if the watch showed that happen.
	reported        bool
	nodeRevAtReport uint64
	// serves is its group while it is ready and has not been asked to stop.
	serves unique.Handle[string]
	// servesOpenly is the same, while its node is open.
	servesOpenly unique.Handle[string]
	// gone is set once its record is.
	gone *gonePod
}

type gonePod struct {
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
		List:    func(ctx context.Context, _ bool) (uint64, error) { return c.listPods(ctx, lister) },
		Changed: func(pod *corev1.Pod, deleted bool) error { return c.seePod(ctx, pod, deleted, true) },
	}).Run(ctx)
}

func (c *Cache) listPods(ctx context.Context, lister watching.Lister[*corev1.Pod]) (uint64, error) {
	listed := map[string]bool{}
	rev, err := lister.Each(ctx, func(pod *corev1.Pod) error {
		listed[string(pod.UID)] = true
		return c.seePod(ctx, pod, false, false)
	})
	if err == nil {
		c.sweep(listed, rev)
		c.tell(func(l Listener) { l.PodsListed(listed) })
	}
	return rev, err
}

// counts reports whether the pod is one that a node's drain would stop.
func counts(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" && !pods.Exempt(pod) }

// mayHaveOvertakenClosing reports whether the pod brings news of an eviction from a node that is not
// known to be closed. The node watch may be the slower of the two.
func (c *Cache) mayHaveOvertakenClosing(pod *corev1.Pod) bool {
	if !counts(pod) || pods.Eviction(pod) == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[pod.Spec.NodeName]
	if n == nil {
		return true
	}
	p := n.pods[string(pod.UID)]
	isNews := p == nil || p.nodeRevAtEviction == 0
	return isNews && !n.closed && !n.closingOnItsWay()
}

// nodeRead is what a consistent read found of a pod's node. It is zero if none was made.
type nodeRead struct {
	rev    uint64
	closed bool
}

func (c *Cache) seePod(ctx context.Context, pod *corev1.Pod, deleted, watched bool) error {
	var read nodeRead
	if c.mayHaveOvertakenClosing(pod) {
		rev, closed, err := c.readNode(ctx, pod.Spec.NodeName)
		if err != nil {
			return err
		}
		read = nodeRead{rev, closed}
	}
	defer c.tell(func(l Listener) { l.SeePod(pod, deleted) })
	c.mu.Lock()
	defer c.mu.Unlock()
	if watched {
		c.position = kubeapi.Revision(pod.ResourceVersion)
	}
	if !counts(pod) {
		return nil
	}
	n := c.node(pod.Spec.NodeName)
	p := n.pods[string(pod.UID)]
	if p == nil {
		p = &cachedPod{namespace: unique.Make(pod.Namespace), name: pod.Name}
		n.pods[string(pod.UID)] = p
	}
	c.seeReplica(n, p, pod, deleted)
	c.seePhase(n, p, pod, deleted)
	n.place(p, pod, read, watched)
	if n.closed {
		c.changed(pod.Spec.NodeName)
	}
	return nil
}

func (c *Cache) seePhase(n *cachedNode, p *cachedPod, pod *corev1.Pod, deleted bool) {
	previous := p.workload(string(pod.UID), pod.Spec.NodeName)
	if p.gone != nil {
		previous = p.gone.Workload
	}
	p.rev = kubeapi.Revision(pod.ResourceVersion)
	if !deleted && pods.Active(pod) {
		// A pod that runs untouched is by far the commonest, and needs no description.
		p.phase = events.PhaseRunning
		p.grace = events.Duration(pods.OwnGrace(pod))
		return
	}
	w := pods.Rules{OnNode: true}.Describe(pod, deleted, previous)
	p.phase = w.Phase
	p.grace = w.Grace
	if deleted {
		c.markGone(n, p, w)
	}
}

// place notes where the pod's change falls among the node's revisions.
func (n *cachedNode) place(p *cachedPod, pod *corev1.Pod, read nodeRead, watched bool) {
	if read.closed {
		n.readClosedRev = read.rev
	}
	p.nodeRevAtChange = max(p.nodeRevAtChange, n.rev, read.rev)
	evicted := pods.Eviction(pod)
	if evicted != nil {
		p.nodeRevAtChange = max(p.nodeRevAtChange, n.readClosedRev)
	}
	if evicted != nil && p.nodeRevAtEviction == 0 {
		p.nodeRevAtEviction = p.nodeRevAtChange
		if read.rev == 0 {
			p.presumedEvictionAt = evicted.LastTransitionTime.Unix()
		}
	}
	if !p.reported && pods.ReportedEnd(pod) {
		p.reported = true
		if watched {
			p.nodeRevAtReport = p.nodeRevAtChange
		}
	}
}

func (c *Cache) markGone(n *cachedNode, p *cachedPod, w events.Workload) {
	c.serve(n, p, noGroup)
	delete(c.detached, w.UID)
	keep := nodeWatchLag
	if w.Phase != events.PhaseStopped {
		keep += time.Duration(w.Grace) // it may run for that long
	}
	p.phase = w.Phase
	p.gone = &gonePod{w, time.Now().Add(keep)}
	c.withGonePods[n] = true
}

// sweep ends a list, which follows a time that no watch covers.
func (c *Cache) sweep(listed map[string]bool, rev uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.position = rev
	c.lists++
	c.listedAt = time.Now()
	for name, n := range c.nodes {
		for uid, p := range n.pods {
			p.nodeRevAtReport = 0
			if listed[uid] || p.gone != nil {
				continue
			}
			w := p.workload(uid, name)
			if w.Phase != events.PhaseStopped {
				w = pods.VanishedInGap(w, rev)
			}
			c.markGone(n, p, w)
		}
	}
}
