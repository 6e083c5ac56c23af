package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubelet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Daemons implements port.Inspector.
func (a *Adapter) Daemons(ctx context.Context, node events.Target) (daemons []events.Daemon, err error) {
	_, err = a.cluster.Pods(watching.Scope{Node: node.Name}).Each(ctx, func(pod *corev1.Pod) error {
		if pods.IsDaemonSet(pods.ControllerOf(pod).Kind) && pod.DeletionTimestamp == nil {
			daemons = append(daemons, describeDaemon(pod))
		}
		return nil
	})
	return daemons, kubeapi.Explain(err)
}

func describeDaemon(pod *corev1.Pod) events.Daemon {
	daemon := events.Daemon{Owner: pods.OwnerOf(pod), Name: pod.Namespace + "/" + pod.Name, Ready: pods.Ready(pod)}
	life := []string{string(pod.UID)}
	for _, container := range pod.Status.ContainerStatuses {
		life = append(life, fmt.Sprint(container.ContainerID, container.RestartCount))
	}
	daemon.Life = wire.Digest(life...)[:12]
	for _, container := range pod.Spec.Containers {
		daemon.Lag = max(daemon.Lag, probeLag(container.ReadinessProbe), probeLag(container.LivenessProbe))
	}
	if !daemon.Ready {
		daemon.Trouble = pod.Namespace + "/" + pods.Trouble(pod)
	}
	return daemon
}

// probeLag returns how long a probe may take to show a failure.
func probeLag(probe *corev1.Probe) events.Duration {
	if probe == nil {
		return 0
	}
	failures := int64(probe.PeriodSeconds) * int64(probe.FailureThreshold)
	return events.Duration(kubeapi.Seconds(failures + int64(probe.TimeoutSeconds) + 1))
}

// Removed implements port.Inspector. Only Kubernetes's own DaemonSets are looked up, so any other is taken to exist.
func (a *Adapter) Removed(ctx context.Context, daemon events.Daemon) bool {
	path, builtIn := strings.CutPrefix(daemon.Owner, "DaemonSet ")
	if !builtIn {
		return false
	}
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	namespace, name, _ := strings.Cut(path, "/")
	_, err := a.cluster.Client.AppsV1().DaemonSets(namespace).Get(ctx, name, metav1.GetOptions{})
	return apierrors.IsNotFound(err)
}

// Recordless implements port.Inspector.
func (a *Adapter) Recordless(ctx context.Context, node events.Target) (names []string) {
	running, _ := a.stillRecordless(ctx, node.Name)
	for _, w := range running {
		names = append(names, pods.Label(w))
	}
	return names
}

func (a *Adapter) stillRecordless(ctx context.Context, node string) ([]events.Workload, error) {
	running, err := a.recordless(ctx, node)
	if len(running) > 0 && pace.Pause(ctx, kubelet.CacheAge) { // the list may be from before their end
		return a.recordless(ctx, node)
	}
	return running, err
}

// Shortfall implements port.Inspector.
func (a *Adapter) Shortfall(ctx context.Context, owner events.Owner) (trouble string, err error) {
	namespace, _, _ := strings.Cut(owner.Workload, "/")
	ready := 0
	_, err = a.cluster.Pods(watching.Scope{Namespace: namespace}).Each(ctx, func(pod *corev1.Pod) error {
		if !pods.Active(pod) || pods.GroupKeyOf(pod) != owner.Group {
			return nil
		}
		if pods.Ready(pod) {
			ready++
		} else {
			trouble = namespace + "/" + pods.Trouble(pod)
		}
		return nil
	})
	if ready >= owner.Ready+owner.Unplaced {
		trouble = ""
	}
	return trouble, kubeapi.Explain(err)
}

// Taint implements port.Tainter. Each roll has its own key, so that none takes off another's.
func (a *Adapter) Taint(ctx context.Context, wanted wire.Taint) error {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	nodes := a.cluster.Client.CoreV1().Nodes()
	key := "allclear.io/roll-" + wanted.Roll
	own := func(taint corev1.Taint) bool { return taint.Key == key }
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := nodes.Get(ctx, wanted.Node, metav1.GetOptions{})
		if err != nil || slices.ContainsFunc(node.Spec.Taints, own) == wanted.On {
			return err
		}
		taints := slices.DeleteFunc(node.Spec.Taints, own)
		if wanted.On {
			taints = append(taints, corev1.Taint{Key: key, Effect: corev1.TaintEffectPreferNoSchedule})
		}
		list, err := json.Marshal(taints)
		if err == nil {
			// Under the cordon's manager, this would move the time that the node was closed.
			patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q},"spec":{"taints":%s}}`, node.ResourceVersion, list)
			_, err = nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager + "-roll"})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return kubeapi.Explain(err)
}

// HeldByBudgets implements port.Budgeted.
func (a *Adapter) HeldByBudgets(ctx context.Context, name string) (since time.Time, blockers []events.Blocker, err error) {
	running := func(w events.Workload) bool { return w.Phase == events.PhaseRunning }
	if cached := a.fleet.Load().Machine(name); cached.UID != "" && !slices.ContainsFunc(cached.Live, running) {
		return since, nil, nil // so that a drained node costs no request
	}
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	node, _, _, err := watching.GetOne(ctx, a.cluster.Nodes(watching.Scope{Name: name}))
	if err != nil || node == nil || !node.Spec.Unschedulable {
		return since, nil, kubeapi.Explain(err)
	}
	rules := pods.RulesFor(events.Target{Kind: events.KindNode, Name: name}, events.Policy{})
	budgets := map[string][]*pods.Budget{}
	_, err = a.cluster.Pods(watching.Scope{Node: name}).Each(ctx, func(pod *corev1.Pod) (err error) {
		w := rules.Describe(pod, false, events.Workload{})
		if pods.IsGuard(pod) || w.Ignored != "" || w.Phase != events.PhaseRunning {
			return nil
		}
		if _, read := budgets[pod.Namespace]; !read {
			budgets[pod.Namespace], _, err = a.cluster.BudgetCaches.Lister(watching.Scope{Namespace: pod.Namespace}).All(ctx)
		}
		if blocker := pods.BudgetBlocker(budgets[pod.Namespace], pods.Track(pod, w), replicas.Inquiry(ctx, a.cluster, false)); blocker.Reason != "" {
			blocker.Workload = pods.Label(w)
			blockers = append(blockers, blocker)
		}
		return err
	})
	return targets.ClosedAt(node), blockers, kubeapi.Explain(err)
}
