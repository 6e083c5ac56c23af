// Package rehearsal predicts a drain: it runs the drain's own rules against a model of the cluster.
// The model stands in for the API server, the controllers and the scheduler, and decides nothing for the drain.
package rehearsal

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fit"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
)

// World is the model. Pods that are stopping have already left it. It is not safe for concurrent use.
type World struct {
	cluster *watching.Cluster
	objects *objects.Reader
	now     time.Time

	// nodes is nil if they cannot be read, and allPods is set if no pod was left out.
	nodes   []*corev1.Node
	allPods bool
	// closed holds the nodes that were found so, and cordoned those that a rehearsal has closed.
	closed, cordoned map[string]bool
	// byNode has the pods with no node under "". Groups is by namespace and pods.GroupKey.
	byNode  map[string][]*pods.Peer
	groups  map[string]map[string][]*pods.Peer
	leaving map[string][]*corev1.Pod
	// newcomers holds, by UID, the pods that the model has made.
	newcomers map[string]newcomer
	// wanted holds, by pods.GroupKey, the counts that have been read of owners.
	wanted map[string]*int
	// selecting holds each shape's budgets, and budgetsUnread is set once a namespace's could not be read.
	selecting     map[*corev1.Pod][]*pods.Budget
	budgetsUnread bool

	// room is made when it is first needed. A hasty one takes the first node that fits.
	room  *fit.Cluster
	hasty bool
	// undos take the changes back, last first.
	undos []func()
}

// Read models the pods of a namespace, or with "" of all, and the nodes if it may.
func Read(ctx context.Context, cluster *watching.Cluster, namespace string, appetite objects.Appetite) (*World, error) {
	w := &World{
		cluster:   cluster,
		objects:   objects.NewReader(cluster.Client, appetite),
		now:       time.Now(),
		allPods:   namespace == "",
		closed:    map[string]bool{},
		cordoned:  map[string]bool{},
		byNode:    map[string][]*pods.Peer{},
		groups:    map[string]map[string][]*pods.Peer{},
		leaving:   map[string][]*corev1.Pod{},
		newcomers: map[string]newcomer{},
		wanted:    map[string]*int{},
		selecting: map[*corev1.Pod][]*pods.Budget{},
	}
	if err := w.readNodes(ctx); err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	return w, w.readPods(ctx, namespace)
}

func (w *World) readNodes(ctx context.Context) error {
	_, err := w.cluster.Nodes(watching.Scope{}).Each(ctx, func(node *corev1.Node) error {
		w.nodes = append(w.nodes, fit.SlimNode(node))
		w.closed[node.Name] = targets.IsClosed(node)
		return nil
	})
	return err
}

func (w *World) readPods(ctx context.Context, namespace string) error {
	known := shapes{}
	_, err := w.cluster.Pods(watching.Scope{Namespace: namespace}).Each(ctx, func(pod *corev1.Pod) error {
		if pods.Terminal(pod) || pods.IsGuard(pod) {
			return nil
		}
		peer, err := known.peerOf(pod)
		if err != nil {
			return err
		}
		if replicas.IsLeaving(pod) {
			w.leaving[pod.Namespace] = append(w.leaving[pod.Namespace], peer.Record())
		}
		if pods.Active(pod) {
			w.index(peer)
		}
		return nil
	})
	return err
}

func (w *World) index(pod *pods.Peer) {
	namespace := pod.Shape.Namespace
	key := pods.GroupKeyOf(pod.Shape)
	if w.groups[namespace] == nil {
		w.groups[namespace] = map[string][]*pods.Peer{}
	}
	w.groups[namespace][key] = append(w.groups[namespace][key], pod)
	w.byNode[pod.Node] = append(w.byNode[pod.Node], pod)
	if w.room != nil {
		w.room.Add(pod)
	}
}

func (w *World) unindex(pod *pods.Peer) {
	isIt := func(other *pods.Peer) bool { return other == pod }
	groups := w.groups[pod.Shape.Namespace]
	key := pods.GroupKeyOf(pod.Shape)
	groups[key] = slices.DeleteFunc(groups[key], isIt)
	w.byNode[pod.Node] = slices.DeleteFunc(w.byNode[pod.Node], isIt)
	if w.room != nil {
		w.room.Remove(pod.UID)
	}
}

// change replaces one pod by another. Either may be nil.
func (w *World) change(ctx context.Context, from, to *pods.Peer) {
	if from != nil {
		w.unindex(from)
		w.undos = append(w.undos, func() { w.index(from) })
		w.recount(ctx, from, -1)
	}
	if to != nil {
		w.index(to)
		w.undos = append(w.undos, func() { w.unindex(to) })
		w.recount(ctx, to, 1)
	}
}

func (w *World) setCordoned(node string, cordoned bool) {
	set := func(cordoned bool) {
		w.cordoned[node] = cordoned
		if w.room != nil {
			w.room.SetClosed(node, w.isClosed(node))
		}
	}
	before := w.cordoned[node]
	set(cordoned)
	w.undos = append(w.undos, func() { set(before) })
}

func (w *World) isClosed(node string) bool { return w.closed[node] || w.cordoned[node] }

// try takes back all that the function changes.
func (w *World) try(rehearse func()) {
	kept := len(w.undos)
	now := w.now
	rehearse()
	for _, undo := range slices.Backward(w.undos[kept:]) {
		undo()
	}
	w.undos = w.undos[:kept]
	w.now = now
}

// scheduler returns nil if the nodes cannot be read.
func (w *World) scheduler() *fit.Cluster {
	if w.room != nil || w.nodes == nil {
		return w.room
	}
	w.room = fit.New(w.nodes, w.objects)
	w.room.Hasty = w.hasty
	for _, node := range w.nodes {
		w.room.SetClosed(node.Name, w.isClosed(node.Name))
		for _, pod := range w.byNode[node.Name] {
			w.room.Add(pod)
		}
	}
	return w.room
}
