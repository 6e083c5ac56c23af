package replicas

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fit"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
)

// sources are where a cluster's changing objects come from: lists, or watched caches. They outlast a look.
type sources struct {
	cluster *watching.Cluster
	pods    func(watching.Scope) ([]*corev1.Pod, error)
	budgets func(watching.Scope) ([]*pods.Budget, error)
	nodes   func(watching.Scope) ([]*corev1.Node, error)
	// whole holds pods by UID. What is read of them here does not change, and a watched one may lack it.
	whole map[string]*corev1.Pod
}

func listedSources(ctx context.Context, cluster *watching.Cluster) sources {
	return sources{cluster, listing(ctx, &cluster.PodCaches), listing(ctx, &cluster.BudgetCaches), listing(ctx, &cluster.NodeCaches), map[string]*corev1.Pod{}}
}

func listing[T watching.Object](ctx context.Context, caches *watching.Caches[T]) func(watching.Scope) ([]T, error) {
	return func(scope watching.Scope) ([]T, error) {
		items, _, err := caches.Lister(scope).All(ctx)
		return items, err
	}
}

// live is one look at the cluster as it is.
type live struct {
	sources
	objects *objects.Reader
	// closed holds the nodes that are known to be closed, or open.
	closed map[string]bool
	groups map[string]map[string][]*pods.Peer // by namespace and key
}

// look takes the node of the drain for closed.
func (s sources) look(node string) Reading {
	reader := objects.NewReader(s.cluster.Client, objects.OneByOne)
	world := &live{sources: s, objects: reader, closed: map[string]bool{node: true}, groups: map[string]map[string][]*pods.Peer{}}
	return Reading{World: world, Objects: reader}
}

func (l *live) groupsIn(namespace string) (map[string][]*pods.Peer, error) {
	if groups, known := l.groups[namespace]; known {
		return groups, nil
	}
	all, err := l.pods(watching.Scope{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	groups := map[string][]*pods.Peer{}
	for _, pod := range all {
		if pods.Active(pod) {
			key := pods.GroupKeyOf(pod)
			groups[key] = append(groups[key], pods.PeerOf(pod))
		}
	}
	l.groups[namespace] = groups
	return groups, nil
}

func (l *live) Peers(namespace, key string) ([]*pods.Peer, error) {
	groups, err := l.groupsIn(namespace)
	return groups[key], err
}

func (l *live) FreshPeers(ctx context.Context, namespace, key string) ([]*pods.Peer, error) {
	return listedSources(ctx, l.cluster).look("").World.Peers(namespace, key)
}

func (l *live) Budgets(_ context.Context, pod pods.Tracked) ([]*pods.Budget, error) {
	budgets, err := l.budgets(watching.Scope{Namespace: pod.Namespace})
	return pods.Selecting(budgets, pod.Labels), err
}

func (l *live) Strangers(budget *pods.Budget, key string) (int, error) {
	groups, err := l.groupsIn(budget.Namespace)
	return Strangers(groups, budget, key), err
}

// Strangers implements that of a World, given a namespace's active pods by their keys.
func Strangers(groups map[string][]*pods.Peer, budget *pods.Budget, key string) (count int) {
	for other, peers := range groups {
		for _, peer := range peers {
			if other != key && pods.Selects(budget, peer.Shape.Labels) {
				count++
			}
		}
	}
	return count
}

// Closed reads consistently. Each of two drains closes its node first, so at least one sees the other's closing.
func (l *live) Closed(ctx context.Context, name string) (bool, error) {
	if closed, known := l.closed[name]; known {
		return closed, nil
	}
	node, err := l.cluster.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return true, err
	}
	l.closed[name] = err != nil || targets.IsClosed(node)
	return l.closed[name], nil
}

func (l *live) Whole(ctx context.Context, pod pods.Tracked) (*corev1.Pod, error) {
	if whole := l.whole[pod.UID]; whole != nil {
		return whole, nil
	}
	_, err := l.cluster.Pods(watching.Scope{Namespace: pod.Namespace, Name: pod.Name}).Each(ctx, func(record *corev1.Pod) error {
		if string(record.UID) == pod.UID {
			l.whole[pod.UID] = record
		}
		return nil
	})
	return l.whole[pod.UID], err
}

func (l *live) Leaving(ctx context.Context, namespace string) (leaving []*corev1.Pod, _ error) {
	_, err := l.cluster.Pods(watching.Scope{Namespace: namespace}).Each(ctx, func(pod *corev1.Pod) error {
		if IsLeaving(pod) {
			leaving = append(leaving, pod)
		}
		return nil
	})
	return leaving, err
}

// IsLeaving reports whether a quota still counts the pod, and soon will not.
func IsLeaving(pod *corev1.Pod) bool {
	_, detached := pods.DetachmentOf(pod)
	return !pods.Terminal(pod) && (detached || pod.DeletionTimestamp != nil)
}

// InItsOwnWay goes by the pods of one namespace. Those of others could only rule out more nodes.
func (l *live) InItsOwnWay(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if !fit.ReachesBeyondItsNode(pod) {
		return false, nil
	}
	nodes, err := l.nodes(watching.Scope{})
	if err != nil {
		return false, err
	}
	groups, err := l.groupsIn(pod.Namespace)
	model := fit.New(nodes, l.objects)
	model.SetClosed(pod.Spec.NodeName, true)
	for _, peers := range groups {
		for _, peer := range peers {
			model.Add(peer)
		}
	}
	return model.InItsOwnWay(ctx, pod), err
}
