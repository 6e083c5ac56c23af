package rehearsal

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fit"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
)

// A World is a replicas.World, so that a drain's facts are read from it by the code that reads them from a cluster.

func (w *World) reading() replicas.Reading { return replicas.Reading{World: w, Objects: w.objects} }

// Peers implements replicas.World.
func (w *World) Peers(namespace, key string) ([]*pods.Peer, error) {
	return w.groups[namespace][key], nil
}

// Budgets implements replicas.World.
func (w *World) Budgets(ctx context.Context, pod pods.Tracked) ([]*pods.Budget, error) {
	return w.budgetsOf(ctx, w.find(pod.Host, pod.UID).Shape)
}

// budgetsOf takes budgets that may not be read for none.
func (w *World) budgetsOf(ctx context.Context, shape *corev1.Pod) ([]*pods.Budget, error) {
	if budgets, known := w.selecting[shape]; known {
		return budgets, nil
	}
	all, err := w.objects.Budgets.In(ctx, shape.Namespace)
	if apierrors.IsForbidden(err) {
		w.budgetsUnread = true
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	w.selecting[shape] = pods.Selecting(all, shape.Labels)
	return w.selecting[shape], nil
}

// recount is the budgets' controller, for a pod that comes or goes.
func (w *World) recount(ctx context.Context, pod *pods.Peer, by int32) {
	budgets, _ := w.budgetsOf(ctx, pod.Shape) // a fault has ended the rehearsal before any pod changes
	for _, budget := range budgets {
		if !pods.Counted(budget) {
			continue
		}
		status := &budget.Status
		before := *status
		w.undos = append(w.undos, func() { *status = before })
		if pods.Ready(pod.Shape) {
			status.CurrentHealthy += by
		}
		countsPods := budget.Spec.MinAvailable != nil && budget.Spec.MinAvailable.Type == intstr.Int
		if countsPods {
			status.ExpectedPods += by
		}
		status.DisruptionsAllowed = max(status.CurrentHealthy-status.DesiredHealthy, 0)
	}
}

// find returns nil if the node has no such pod.
func (w *World) find(node, uid string) *pods.Peer {
	if i := slices.IndexFunc(w.byNode[node], func(pod *pods.Peer) bool { return pod.UID == uid }); i >= 0 {
		return w.byNode[node][i]
	}
	return nil
}

// Strangers implements replicas.World.
func (w *World) Strangers(budget *pods.Budget, key string) (int, error) {
	return replicas.Strangers(w.groups[budget.Namespace], budget, key), nil
}

// Closed implements replicas.World.
func (w *World) Closed(_ context.Context, node string) (bool, error) { return w.isClosed(node), nil }

// Whole implements replicas.World.
func (w *World) Whole(_ context.Context, pod pods.Tracked) (*corev1.Pod, error) {
	return w.find(pod.Host, pod.UID).Record(), nil
}

// Leaving implements replicas.World. A quota's count stays as it was read, since each pod that the model adds stands in for another.
func (w *World) Leaving(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return w.leaving[namespace], nil
}

// FreshPeers implements replicas.World.
func (w *World) FreshPeers(_ context.Context, namespace, key string) ([]*pods.Peer, error) {
	return w.Peers(namespace, key)
}

// InItsOwnWay implements replicas.World.
func (w *World) InItsOwnWay(ctx context.Context, pod *corev1.Pod) (bool, error) {
	if !fit.ReachesBeyondItsNode(pod) || w.scheduler() == nil {
		return false, nil
	}
	return w.room.InItsOwnWay(ctx, pod), nil
}

func (w *World) inquiry(ctx context.Context, gentle bool) pods.Inquiry {
	return pods.Inquiry{
		Gentle:      gentle,
		Unhealthy:   w.firstTrouble,
		GentleFrees: func(_ *pods.Budget, pod pods.Tracked) bool { return w.reading().SpareFrees(ctx, pod) },
	}
}

// firstTrouble goes by the order of their names.
func (w *World) firstTrouble(budget *pods.Budget) (trouble string) {
	if budget.Status.CurrentHealthy >= budget.Status.ExpectedPods {
		return ""
	}
	for _, group := range w.groups[budget.Namespace] {
		for _, pod := range group {
			if pods.Ready(pod.Shape) || !pods.Selects(budget, pod.Shape.Labels) {
				continue
			}
			if its := pod.Name + " " + pods.WhyUnready(pod.Shape); trouble == "" || its < trouble {
				trouble = its
			}
		}
	}
	return trouble
}
