// Package kubetest makes clusters and pods for the tests of the adapter's parts.
package kubetest

import (
	"errors"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
)

// Namespace holds every object that has one.
const Namespace = "shop"

// Cluster holds the objects, and forbids any request for the resources that are denied. Its lists ignore field selectors.
func Cluster(objects []runtime.Object, denied ...string) *watching.Cluster {
	client := fake.NewSimpleClientset(objects...)
	for _, resource := range denied {
		client.PrependReactor("*", resource, func(action clienttesting.Action) (bool, runtime.Object, error) {
			return true, nil, apierrors.NewForbidden(action.GetResource().GroupResource(), "", errors.New("denied"))
		})
	}
	return watching.NewCluster(client, func() time.Duration { return 0 })
}

// Meta names an object in Namespace. Its UID is its name.
func Meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: name, UID: types.UID(name), ResourceVersion: "1"}
}

func ownedBy(kind, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, Controller: new(true)}}
}

// Deployment returns the Deployment "web", with its ReplicaSet.
func Deployment(replicas int32) (*appsv1.Deployment, *appsv1.ReplicaSet) {
	deployment := &appsv1.Deployment{ObjectMeta: Meta("web"), Spec: appsv1.DeploymentSpec{Replicas: &replicas}}
	set := &appsv1.ReplicaSet{ObjectMeta: Meta("web-abc"), Spec: appsv1.ReplicaSetSpec{Replicas: &replicas}}
	set.OwnerReferences = ownedBy("Deployment", "web")
	set.Spec.Selector = &metav1.LabelSelector{MatchLabels: map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "abc"}}
	return deployment, set
}

// Trait changes a pod.
type Trait func(*corev1.Pod)

// Pod returns a ready pod of the Deployment "web", unless its traits say otherwise.
func Pod(name, node string, traits ...Trait) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: Meta(name), Spec: corev1.PodSpec{NodeName: node}}
	pod.Labels = map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "abc"}
	pod.OwnerReferences = ownedBy("ReplicaSet", "web-abc")
	pod.Status.Phase = corev1.PodRunning
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	for _, trait := range traits {
		trait(pod)
	}
	return pod
}

// Unready is a Trait.
func Unready(pod *corev1.Pod) { pod.Status.Conditions = nil }

// Unschedulable is a Trait, for a pod with no node.
func Unschedulable(pod *corev1.Pod) {
	pod.Status.Phase = corev1.PodPending
	pod.Status.Conditions = []corev1.PodCondition{
		{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: "no room"},
	}
}

// OwnedBy gives a pod another kind of controller.
func OwnedBy(kind string) Trait {
	return func(pod *corev1.Pod) { pod.OwnerReferences = ownedBy(kind, "other") }
}

// MadeAt sets when a pod was created.
func MadeAt(at time.Time) Trait {
	return func(pod *corev1.Pod) { pod.CreationTimestamp = metav1.NewTime(at) }
}

// AskedAt has a pod in its grace period since then.
func AskedAt(at time.Time) Trait {
	return func(pod *corev1.Pod) {
		pod.DeletionGracePeriodSeconds = new(int64(30))
		pod.DeletionTimestamp = new(metav1.NewTime(at.Add(30 * time.Second)))
	}
}

// Claiming has a pod use the volume claim.
func Claiming(claim string) Trait {
	return func(pod *corev1.Pod) {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
	}
}
