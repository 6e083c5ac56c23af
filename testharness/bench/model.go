package main

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
)

type podStage int

const (
	podRunning podStage = iota
	podEvicted
	podExited
	podGone
)

type podRecord struct {
	stage   podStage
	rev     uint64
	evicted time.Time
}

type nodeRecord struct {
	rev      uint64
	cordoned bool
	// lastGone is when a pod's record last went.
	lastGone time.Time
}

// topic is what one watch follows: a resource, on one node or with "" on all.
type topic struct{ resource, node string }

type change struct {
	rev   uint64
	frame []byte
}

type history struct {
	changes []change
	grown   chan struct{} // closed and replaced at each change
}

// model is the stand-in's cluster. Objects are made from a template when read, and node n has the
// pods from n*podsPerNode on.
type model struct {
	template    corev1.Pod
	podsPerNode int
	// room is each node's, and own, if set, gives a pod its owner.
	room corev1.ResourceList
	own  func(pod *corev1.Pod, p int)

	mu        sync.Mutex
	rev       uint64
	nodes     []nodeRecord
	pods      []podRecord
	histories map[topic]*history
}

func newModel(nodes, podsPerNode int) (*model, error) {
	template, err := typicalPod()
	return &model{
		template: template, podsPerNode: podsPerNode, rev: 1, histories: map[topic]*history{},
		nodes: slices.Repeat([]nodeRecord{{rev: 1}}, nodes), pods: slices.Repeat([]podRecord{{rev: 1}}, nodes*podsPerNode),
	}, err
}

func nodeName(n int) string  { return "node-" + strconv.Itoa(n) }
func podUID(p int) types.UID { return types.UID(fmt.Sprintf("00000000-0000-4000-8000-%012d", p)) }

func (r nodeRecord) object(n int) *corev1.Node {
	node := readyNode(nodeName(n))
	node.UID = types.UID("uid-" + node.Name)
	node.ResourceVersion = strconv.FormatUint(r.rev, 10)
	node.Spec.Unschedulable = r.cordoned
	return &node
}

func (m *model) pod(p int, r podRecord) *corev1.Pod {
	pod := m.template
	pod.Name = pod.GenerateName + strconv.Itoa(p)
	pod.UID = podUID(p)
	pod.ResourceVersion = strconv.FormatUint(r.rev, 10)
	pod.Spec.NodeName = nodeName(p / m.podsPerNode)
	if m.own != nil {
		m.own(&pod, p)
	}
	if r.stage >= podEvicted {
		grace := *pod.Spec.TerminationGracePeriodSeconds
		if r.stage == podGone {
			grace = 0
		}
		pod.DeletionTimestamp = new(metav1.NewTime(r.evicted.Add(time.Duration(grace) * time.Second)))
		pod.DeletionGracePeriodSeconds = &grace
		pod.Status.Conditions = append(slices.Clip(pod.Status.Conditions),
			corev1.PodCondition{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "EvictionByEvictionAPI"})
	}
	if r.stage >= podExited {
		pod.Status.Phase = corev1.PodSucceeded
		pod.Status.ContainerStatuses = exitedContainers()
	}
	return &pod
}

// history needs the lock held.
func (m *model) history(t topic) *history {
	if m.histories[t] == nil {
		m.histories[t] = &history{grown: make(chan struct{})}
	}
	return m.histories[t]
}

func (m *model) publish(resource string, node int, frame []byte) {
	for _, t := range []topic{{resource, ""}, {resource, nodeName(node)}} {
		h := m.history(t)
		close(h.grown)
		h.changes = append(h.changes, change{m.rev, frame})
		h.grown = make(chan struct{})
	}
}

func (m *model) cordon(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.rev++
	m.nodes[n].rev, m.nodes[n].cordoned = m.rev, true
	m.publish("nodes", n, watchFrame(watch.Modified, "Node", m.nodes[n].object(n)))
}

// advance takes a pod through each stage up to the given one.
func (m *model) advance(p int, stage podStage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for r, n := &m.pods[p], p/m.podsPerNode; r.stage < stage; {
		m.rev++
		r.rev = m.rev
		r.stage = r.stage + 1
		kind := watch.Modified
		switch r.stage {
		case podEvicted:
			r.evicted = time.Now()
		case podGone:
			kind = watch.Deleted
			m.nodes[n].lastGone = time.Now()
		}
		m.publish("pods", n, watchFrame(kind, "Pod", m.pod(p, *r)))
	}
}

func (m *model) node(n int) nodeRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.nodes[n]
}

func (m *model) running(n int) (uids []types.UID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for p := n * m.podsPerNode; p < (n+1)*m.podsPerNode; p++ {
		if m.pods[p].stage < podExited {
			uids = append(uids, podUID(p))
		}
	}
	return uids
}

func (m *model) revision() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return strconv.FormatUint(m.rev, 10)
}
