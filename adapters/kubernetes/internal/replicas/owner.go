package replicas

import (
	"cmp"
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

const notADeployment = "only a Deployment can be made to start a replacement first"

// owner is a pod's controller. Only a Deployment has more than a reason for being single.
type owner struct {
	// single says why it runs no spare replica, and gone that it wants none at all.
	single string
	gone   bool
	// set is the pod's ReplicaSet, and setWants that one's count.
	set                     string
	wanted, setWants, surge int
	minReady                events.Duration
	// failure is why the ReplicaSet cannot make a pod.
	failure string
}

func (o owner) describe(facts *events.Replicas) {
	facts.Single = o.single
	facts.Gone = o.gone
	facts.Surge = o.surge
	facts.MinReady = o.minReady
}

// has reports whether the ReplicaSet counts the pod as one of its own.
func (o owner) has(peer *pods.Peer) bool {
	controller := metav1.GetControllerOfNoCopy(peer.Shape)
	_, detached := pods.DetachmentOf(peer.Shape)
	return controller != nil && controller.Name == o.set && !detached
}

func (r Reading) ownerOf(ctx context.Context, pod pods.Tracked) (owner, error) {
	switch pod.Controller.Kind {
	case "StatefulSet":
		return owner{single: "a StatefulSet never runs two pods of one name"}, nil
	case "ReplicaSet":
		found, err := r.deploymentOf(ctx, pod)
		if apierrors.IsNotFound(err) {
			return owner{gone: true}, nil
		}
		return found, err
	}
	return owner{single: notADeployment}, nil
}

func (r Reading) deploymentOf(ctx context.Context, pod pods.Tracked) (owner, error) {
	found := owner{set: pod.Controller.Name}
	name := pod.Controller.Group
	set, err := r.Objects.ReplicaSets.Get(ctx, pod.Namespace, found.set)
	prunedByRollout := apierrors.IsNotFound(err) && name != ""
	if err != nil && !prunedByRollout {
		return found, err
	}
	if !prunedByRollout {
		controller := metav1.GetControllerOfNoCopy(set)
		if pods.KindOf(controller) != "Deployment" {
			return owner{single: notADeployment}, nil
		}
		name = controller.Name // which the set's own name need not begin with
		found.setWants = int(ptr.Deref(set.Spec.Replicas, 1))
		found.failure = creationFailure(set)
	}
	deployment, err := r.Objects.Deployments.Get(ctx, pod.Namespace, name)
	if err != nil {
		return found, err
	}
	found.wanted = int(ptr.Deref(deployment.Spec.Replicas, 1))
	found.gone = found.wanted == 0 || deployment.DeletionTimestamp != nil
	found.minReady = events.Duration(kubeapi.Seconds(int64(deployment.Spec.MinReadySeconds)))
	found.surge, found.single = surgeOf(deployment.Spec.Strategy, found.wanted)
	if !prunedByRollout && !releasesByHash(set, pod) {
		found.surge = 0
		found.single = "its ReplicaSet does not select on pod-template-hash, and so cannot be made to let go of it"
	}
	return found, nil
}

// releasesByHash is false for a ReplicaSet that its Deployment has only adopted.
func releasesByHash(set *appsv1.ReplicaSet, pod pods.Tracked) bool {
	return pod.Hash != "" && changesByDetaching(set.Spec.Selector, pod)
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
