// Package replicas reports how pods' owners stand: before an eviction, for a gentle drain, and after it, for the harm.
package replicas

import (
	"cmp"
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

const (
	maxTroubleBytes = 1000
	notADeployment  = "only a Deployment can be made to start a replacement first"
)

// Reading is one look at the cluster. It reads each thing once.
type Reading struct {
	Client  clientset.Interface
	Pods    func(watching.Scope) ([]*corev1.Pod, error)
	Budgets func(watching.Scope) ([]*pods.Budget, error)
	// Closed holds the nodes that are known to be closed, or open. Others are read.
	Closed map[string]bool

	groups map[string]map[string][]*corev1.Pod // by namespace and group
	owners map[string]events.Replicas          // by ReplicaSet
}

// Of returns the facts of a running pod's owner. They have no UID if it has none that would replace it.
func (r *Reading) Of(ctx context.Context, pod pods.Tracked) (events.Replicas, error) {
	key := pods.GroupKey(pod.Workload)
	if key == "" {
		return events.Replicas{}, nil
	}
	facts, err := r.owner(ctx, pod.Workload)
	facts.UID = pod.UID
	facts.Owner = fsm.OwnerName(pod.Workload)
	facts.Serving = pod.Ready
	if err != nil {
		return facts, err
	}
	if facts.Surge > 0 {
		claim, err := r.exclusiveClaim(ctx, pod.Workload)
		if err != nil {
			return facts, err
		}
		if claim != "" {
			facts.Surge = 0
			facts.Single = "only one node at a time can use its volume " + claim + " (ReadWriteOnce)"
		}
	}
	if err := r.addPeers(ctx, &facts, pod.Namespace, key); err != nil {
		return facts, err
	}
	budgets, err := r.Budgets(watching.Scope{Namespace: pod.Namespace})
	if matching := pods.Selecting(budgets, pod.Labels); len(matching) == 1 {
		addBudget(&facts, matching[0], pod)
	}
	return facts, err
}

// addBudget names a budget that is spent, or that a detached pod would get round.
func addBudget(facts *events.Replicas, budget *pods.Budget, pod pods.Tracked) {
	status := budget.Status
	facts.AsksFirst = pods.AsksFirst(budget)
	if status.DisruptionsAllowed > 0 && !facts.AsksFirst {
		return
	}
	facts.Budget = budget.Namespace + "/" + budget.Name
	// Others are merely waited for: the budget allows one again once all the pods that it expects are healthy.
	onlySpareHelps := status.DesiredHealthy >= status.ExpectedPods || pod.DetachedBy != ""
	facts.WantsSpare = !facts.AsksFirst && status.CurrentHealthy == status.DesiredHealthy && onlySpareHelps
}

func (r *Reading) addPeers(ctx context.Context, facts *events.Replicas, namespace, key string) error {
	groups, err := r.groupsIn(namespace)
	if err != nil {
		return err
	}
	for _, peer := range groups[key] {
		if string(peer.UID) == facts.UID {
			continue
		}
		if !pods.Ready(peer) {
			facts.Trouble = cmp.Or(facts.Trouble, pods.Trouble(peer))
			continue
		}
		if !facts.Elsewhere {
			closed, err := r.closed(ctx, peer.Spec.NodeName)
			if err != nil {
				return err
			}
			facts.Elsewhere = !closed
		}
	}
	facts.Trouble = facts.Trouble[:min(len(facts.Trouble), maxTroubleBytes)]
	return nil
}

// groupsIn returns a namespace's active pods, by pods.GroupKey.
func (r *Reading) groupsIn(namespace string) (map[string][]*corev1.Pod, error) {
	if groups, known := r.groups[namespace]; known {
		return groups, nil
	}
	all, err := r.Pods(watching.Scope{Namespace: namespace})
	if err != nil {
		return nil, err
	}
	groups := map[string][]*corev1.Pod{}
	for _, pod := range all {
		if pods.Active(pod) {
			key := pods.GroupKeyOf(pod)
			groups[key] = append(groups[key], pod)
		}
	}
	if r.groups == nil {
		r.groups = map[string]map[string][]*corev1.Pod{}
	}
	r.groups[namespace] = groups
	return groups, nil
}

// closed reads consistently. Each of two drains closes its node first, so at least one sees the other's closing.
func (r *Reading) closed(ctx context.Context, name string) (bool, error) {
	if closed, known := r.Closed[name]; known {
		return closed, nil
	}
	node, err := r.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return true, err
	}
	r.Closed[name] = err != nil || node.Spec.Unschedulable || targets.DrainMark(node).Tainted
	return r.Closed[name], nil
}

func (r *Reading) owner(ctx context.Context, w events.Workload) (facts events.Replicas, err error) {
	if w.Controller.Kind == "StatefulSet" {
		return events.Replicas{Single: "a StatefulSet never runs two pods of one name"}, nil
	}
	if w.Controller.Kind != "ReplicaSet" {
		return events.Replicas{Single: notADeployment}, nil
	}
	key := w.Namespace + "/" + w.Controller.Name
	if facts, known := r.owners[key]; known {
		return facts, nil
	}
	facts, err = r.deployment(ctx, w)
	if apierrors.IsNotFound(err) {
		facts = events.Replicas{Gone: true}
		err = nil
	}
	if r.owners == nil {
		r.owners = map[string]events.Replicas{}
	}
	if err == nil {
		r.owners[key] = facts
	}
	return facts, err
}

func (r *Reading) deployment(ctx context.Context, w events.Workload) (facts events.Replicas, err error) {
	name := w.Controller.Group
	set, err := r.Client.AppsV1().ReplicaSets(w.Namespace).Get(ctx, w.Controller.Name, metav1.GetOptions{})
	prunedByRollout := apierrors.IsNotFound(err) && name != ""
	if err != nil && !prunedByRollout {
		return facts, err
	}
	if !prunedByRollout {
		if pods.KindOf(metav1.GetControllerOfNoCopy(set)) != "Deployment" || name == "" {
			return events.Replicas{Single: notADeployment}, nil
		}
		facts.Trouble = creationFailure(set)
	}
	deployment, err := r.Client.AppsV1().Deployments(w.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return facts, err
	}
	wanted := int(ptr.Deref(deployment.Spec.Replicas, 1))
	facts.Gone = wanted == 0 || deployment.DeletionTimestamp != nil
	facts.MinReady = events.Duration(kubeapi.Seconds(int64(deployment.Spec.MinReadySeconds)))
	facts.Surge, facts.Single = surgeOf(deployment.Spec.Strategy, wanted)
	return facts, nil
}

// creationFailure says why the ReplicaSet cannot make a pod, or nothing.
func creationFailure(set *appsv1.ReplicaSet) string {
	for _, condition := range set.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue {
			// Each try names another pod, which would only fill the log.
			_, cause, _ := strings.Cut(condition.Message, "is forbidden: ")
			return "its ReplicaSet cannot make one: " + cmp.Or(cause, condition.Message)
		}
	}
	return ""
}

// surgeOf returns how many spare pods a Deployment allows, or why it allows none.
func surgeOf(strategy appsv1.DeploymentStrategy, wanted int) (surge int, whyNone string) {
	if strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return 0, "its Deployment's strategy is Recreate"
	}
	maxSurge := new(intstr.FromString("25%"))
	if strategy.RollingUpdate != nil {
		maxSurge = cmp.Or(strategy.RollingUpdate.MaxSurge, maxSurge)
	}
	surge, _ = intstr.GetScaledValueFromIntOrPercent(maxSurge, wanted, true) // the API server has validated it
	if surge == 0 {
		return 0, "its Deployment has maxSurge: 0"
	}
	return surge, ""
}

// exclusiveClaim returns a claim that the pod would share with its replacement, and that two nodes cannot.
func (r *Reading) exclusiveClaim(ctx context.Context, w events.Workload) (string, error) {
	for _, name := range w.Volumes {
		claim, err := r.Client.CoreV1().PersistentVolumeClaims(w.Namespace).Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return name, nil
		}
		if err != nil {
			return "", err
		}
		owner := metav1.GetControllerOfNoCopy(claim)
		modes := claim.Spec.AccessModes
		ephemeral := owner != nil && string(owner.UID) == w.UID
		readOnly := len(modes) == 1 && modes[0] == corev1.ReadOnlyMany
		shareable := readOnly || slices.Contains(modes, corev1.ReadWriteMany)
		if !ephemeral && !shareable {
			return name, nil
		}
	}
	return "", nil
}
