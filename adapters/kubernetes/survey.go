package kubernetes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

const deletedNodeMemory = 10 * time.Minute

// survey is a slim cache of the whole cluster. It finds drains that other tools run, and remembers
// pods whose records went before their drain was noticed.
type survey struct {
	changed func(node string)
	// readNodeRev returns a node's revision by a consistent read.
	readNodeRev func(ctx context.Context, name string) (uint64, error)

	mu    sync.Mutex
	nodes map[string]*surveyedNode
	// buried holds the nodes that have pods which are gone.
	buried map[*surveyedNode]bool
	// position is the revision up to which every pod change is in the cache.
	position uint64
}

type surveyedNode struct {
	uid                         string // empty while only its pods are known
	rev, closedRev              uint64
	closedAt                    time.Time
	closed, marked, unreachable bool
	// deletedAt is set for a closed node that is kept a while, in case no replica was acting when it went.
	deletedAt  time.Time
	conditions shownConditions
	pods       map[string]*surveyedPod
}

// surveyedPod holds only what a later drain's log needs.
type surveyedPod struct {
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
	// end is set once its record is gone.
	end *podEnd
}

type podEnd struct {
	events.Workload
	// forgetAt applies while its node is open.
	forgetAt time.Time
}

func (p *surveyedPod) workload(uid, node string) events.Workload {
	return events.Workload{UID: uid, Namespace: p.namespace.Value(), Name: p.name, Host: node, Rev: p.rev, Phase: p.phase, Grace: p.grace}
}

// Survey implements port.Fleet.
func (a *Adapter) Survey(ctx context.Context, changed func(string), report func(error)) error {
	rights := []right{{verb: "list", resource: "nodes"}, {verb: "watch", resource: "nodes"}, {verb: "list", resource: "pods"}, {verb: "watch", resource: "pods"}}
	if a.NodeConditions {
		rights = append(rights, right{verb: "patch", resource: "nodes/status"})
	}
	if err := a.require(ctx, rights); err != nil {
		return explain(err)
	}
	s := &survey{changed: changed, nodes: map[string]*surveyedNode{}, buried: map[*surveyedNode]bool{}}
	s.readNodeRev = func(ctx context.Context, name string) (uint64, error) {
		_, rev, _, err := getOne(ctx, listerOf[*corev1.Node](a.client.CoreV1().Nodes(), byName(name)))
		return rev, err
	}
	a.survey.Store(s)
	view := health.NewHealth(report, podFeed, targetFeed)
	defer a.pulse.subscribe(a.client, view.Of(serverFeed))()
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { s.followNodes(ctx, listerOf[*corev1.Node](a.client.CoreV1().Nodes(), ""), view.Of(targetFeed)) })
	loops.Go(func() { s.followPods(ctx, listerOf[*corev1.Pod](a.client.CoreV1().Pods(""), ""), view.Of(podFeed)) })
	for pace.Pause(ctx, time.Second) {
		s.forget()
	}
	return nil
}

func (s *survey) node(name string) *surveyedNode {
	if s.nodes[name] == nil {
		s.nodes[name] = &surveyedNode{pods: map[string]*surveyedPod{}}
	}
	return s.nodes[name]
}

func (s *survey) followNodes(ctx context.Context, nodes lister[*corev1.Node], health func(error)) {
	feed[*corev1.Node]{
		lister: nodes, health: health,
		changed: func(node *corev1.Node, deleted bool) error { s.seeNode(node, deleted); return nil },
		list: func(ctx context.Context, _ bool) (uint64, error) {
			listed := map[string]bool{}
			rev, err := nodes.each(ctx, func(node *corev1.Node) error { listed[node.Name] = true; s.seeNode(node, false); return nil })
			s.mu.Lock()
			defer s.mu.Unlock()
			for name, n := range s.nodes {
				if err == nil && n.uid != "" && !listed[name] {
					s.deleteNode(name)
				}
			}
			return rev, err
		},
	}.run(ctx)
}

func (s *survey) deleteNode(name string) {
	if n := s.nodes[name]; n == nil || !n.closed {
		delete(s.nodes, name)
	} else if n.deletedAt.IsZero() {
		n.deletedAt = time.Now()
	}
}

func (s *survey) seeNode(node *corev1.Node, deleted bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if deleted {
		s.deleteNode(node.Name)
		return
	}
	if n := s.nodes[node.Name]; n != nil && n.uid != "" && n.uid != string(node.UID) {
		delete(s.nodes, node.Name)
	}
	n, rev := s.node(node.Name), revision(node.ResourceVersion)
	mark := drainMark(node)
	closed := node.Spec.Unschedulable || mark.tainted
	switch {
	case !closed && n.closed:
		maps.DeleteFunc(n.pods, func(_ string, p *surveyedPod) bool { return p.end != nil && p.phase == events.PhaseStopped })
		n.closedRev = 0
	case closed && !n.closed && n.uid != "":
		n.closedRev = rev
	}
	n.uid, n.rev, n.closed, n.marked, n.closedAt = string(node.UID), rev, closed, mark.drains, time.Time{}
	n.unreachable = describeHost(node).Unreachable
	for _, taint := range node.Spec.Taints {
		if taint.Key == corev1.TaintNodeUnschedulable && taint.TimeAdded != nil && !mark.tainted {
			n.closedAt = taint.TimeAdded.Time
		}
	}
	if n.conditions = conditionsOf(node); closed || len(n.conditions.corrections(port.NotDrained)) > 0 {
		s.changed(node.Name)
	}
}

func (s *survey) followPods(ctx context.Context, pods lister[*corev1.Pod], health func(error)) {
	feed[*corev1.Pod]{
		lister: pods, health: health,
		changed: func(pod *corev1.Pod, deleted bool) error { return s.seePod(ctx, pod, deleted, true) },
		list: func(ctx context.Context, _ bool) (uint64, error) {
			listed := map[string]bool{}
			rev, err := pods.each(ctx, func(pod *corev1.Pod) error {
				listed[string(pod.UID)] = true
				return s.seePod(ctx, pod, false, false)
			})
			if err == nil {
				s.sweep(listed, rev)
			}
			return rev, err
		},
	}.run(ctx)
}

func evicted(pod *corev1.Pod) bool {
	return hasCondition(pod, corev1.DisruptionTarget, "EvictionByEvictionAPI")
}

// mayHaveOvertakenClosing reports whether the pod brings news of an eviction from a node that is not
// known to be closed. The node watch may be the slower of the two.
func (s *survey) mayHaveOvertakenClosing(pod *corev1.Pod) bool {
	if pod.Spec.NodeName == "" || exempt(pod) || !evicted(pod) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.nodes[pod.Spec.NodeName]
	if n == nil {
		return true
	}
	p := n.pods[string(pod.UID)]
	return !n.closed && (p == nil || p.nodeRevAtEviction == 0)
}

func (s *survey) seePod(ctx context.Context, pod *corev1.Pod, deleted, watched bool) (err error) {
	var nodeRev uint64
	if s.mayHaveOvertakenClosing(pod) {
		if nodeRev, err = s.readNodeRev(ctx, pod.Spec.NodeName); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if watched {
		s.position = revision(pod.ResourceVersion)
	}
	if pod.Spec.NodeName == "" || exempt(pod) {
		return nil
	}
	n, uid := s.node(pod.Spec.NodeName), string(pod.UID)
	p := n.pods[uid]
	if p == nil {
		p = &surveyedPod{namespace: unique.Make(pod.Namespace), name: pod.Name}
		n.pods[uid] = p
	}
	previous := p.workload(uid, pod.Spec.NodeName)
	if p.end != nil {
		previous = p.end.Workload
	}
	// A pod that runs untouched is by far the commonest, and needs no description.
	p.rev, p.phase = revision(pod.ResourceVersion), events.PhaseRunning
	if p.grace = events.Duration(ownGrace(pod)); deleted || pod.DeletionTimestamp != nil || terminal(pod) {
		w := rules{onNode: true}.describe(pod, deleted, previous)
		if p.phase, p.grace = w.Phase, w.Grace; deleted {
			s.bury(n, p, w)
		}
	}
	p.nodeRevAtChange = max(p.nodeRevAtChange, n.rev, nodeRev)
	if !p.reported && kubeletReportedEnd(pod) {
		if p.reported = true; watched {
			p.nodeRevAtReport = p.nodeRevAtChange
		}
	}
	if p.nodeRevAtEviction == 0 && evicted(pod) {
		p.nodeRevAtEviction = p.nodeRevAtChange
	}
	if n.closed {
		s.changed(pod.Spec.NodeName)
	}
	return nil
}

func (s *survey) bury(n *surveyedNode, p *surveyedPod, w events.Workload) {
	// A stop is kept only until the node watch has caught up; a vanished pod may run for its grace period.
	keep := 5 * time.Second
	if w.Phase != events.PhaseStopped {
		keep += time.Duration(w.Grace)
	}
	p.phase, p.end, s.buried[n] = w.Phase, &podEnd{w, time.Now().Add(keep)}, true
}

func (s *survey) sweep(listed map[string]bool, rev uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.position = rev
	for name, n := range s.nodes {
		for uid, p := range n.pods {
			if p.nodeRevAtReport = 0; !listed[uid] && p.end == nil {
				w := p.workload(uid, name)
				if w.Phase != events.PhaseStopped {
					w = vanishedInGap(w, rev)
				}
				s.bury(n, p, w)
			}
		}
	}
}

func (s *survey) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for name, n := range s.nodes {
		if !n.deletedAt.IsZero() && now.Sub(n.deletedAt) > deletedNodeMemory || n.uid == "" && len(n.pods) == 0 {
			delete(s.nodes, name)
			delete(s.buried, n)
			s.changed(name)
		}
	}
	for n := range s.buried {
		left := false
		maps.DeleteFunc(n.pods, func(_ string, p *surveyedPod) bool {
			expired := p.end != nil && !n.closed && now.After(p.end.forgetAt)
			left = left || p.end != nil && !expired
			return expired
		})
		if !left {
			delete(s.buried, n)
		}
	}
}

// Sight implements port.Fleet.
func (a *Adapter) Sight(_ context.Context, name string) (port.Sighting, error) {
	sighting := port.Sighting{Resolved: port.Resolved{Target: events.Target{Kind: events.KindNode, Name: name}}}
	s := a.survey.Load()
	if s == nil {
		return sighting, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.nodes[name]
	if n == nil || s.position == 0 {
		return sighting, nil
	}
	sighting.UID, sighting.Rev, sighting.Closed, sighting.ClosedRev, sighting.ClosedAt = n.uid, n.rev, n.closed, n.closedRev, n.closedAt
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		p := n.pods[uid]
		if p.nodeRevAtEviction != 0 && p.nodeRevAtEviction >= n.closedRev {
			sighting.Evicted = append(sighting.Evicted, uid)
		}
		if p.phase != events.PhaseStopped {
			sighting.Live = append(sighting.Live, p.workload(uid, name))
		}
		if p.end != nil && (p.phase != events.PhaseStopped || n.closed && p.nodeRevAtChange >= n.closedRev) {
			sighting.Seen = append(sighting.Seen, port.Workload(p.end.Workload))
		} else if p.end == nil && p.phase == events.PhaseStopping {
			sighting.Seen = append(sighting.Seen, port.Workload(p.workload(uid, name)))
		} else {
			continue
		}
		// A drain that another tool runs began with the closing.
		if n.closed && p.nodeRevAtReport != 0 && p.nodeRevAtReport >= n.closedRev {
			sighting.Seen[len(sighting.Seen)-1].Heard = events.SignStop
		}
	}
	sighting.Unreachable = n.unreachable || !n.deletedAt.IsZero()
	sighting.Marked = n.marked || len(sighting.Evicted) > 0
	// The drain's own watch takes over exactly where this cache stands.
	sighting.Seen = append(sighting.Seen, events.Event{Type: events.TypeTick, Position: s.position})
	return sighting, nil
}
