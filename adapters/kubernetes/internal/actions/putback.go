package actions

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// Detached returns a change for each of the node's pods that a drain has taken from its ReplicaSet.
func Detached(ctx context.Context, cluster *watching.Cluster, node string) (changes []events.Change, _ error) {
	_, err := cluster.Pods(watching.Scope{Node: node}).Each(ctx, func(pod *corev1.Pod) error {
		if mark, marked := pods.DetachmentOf(pod); marked && pod.DeletionTimestamp == nil {
			changes = append(changes, mark.Change(string(pod.UID)))
		}
		return nil
	})
	return changes, err
}

// PutBack gives one pod back to its ReplicaSet. It leaves a pod that has gone, or that another drain now answers for.
func PutBack(ctx context.Context, cluster *watching.Cluster, node, drain string, change events.Change) (note string, _ error) {
	all, _, err := cluster.Pods(watching.Scope{Node: node}).All(ctx)
	i := slices.IndexFunc(all, func(pod *corev1.Pod) bool { return string(pod.UID) == change.UID })
	if err != nil || i < 0 {
		return "", err
	}
	pod := all[i]
	mark, marked := pods.DetachmentOf(pod)
	if !marked || pod.DeletionTimestamp != nil || !mark.Is(change, drain) {
		return "", nil
	}
	note, err = putBack(ctx, cluster.Client, pod, mark)
	if apierrors.IsNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", fmt.Errorf("putting back %s/%s: %w", pod.Namespace, pod.Name, err)
	}
	return note, nil
}

// deletedOwner stands for the UID of a ReplicaSet that has gone.
const deletedOwner types.UID = "00000000-0000-0000-0000-000000000000"

// putBack names the ReplicaSet as the pod's controller even if that has been deleted. The garbage collector then
// removes the pod, as it would have with its ReplicaSet, and no budget that was left behind holds that up.
func putBack(ctx context.Context, client clientset.Interface, pod *corev1.Pod, mark pods.Detachment) (note string, _ error) {
	note = pod.Namespace + "/" + pod.Name + " put back under the ReplicaSet " + mark.ReplicaSet
	change := relabelling{hash: &mark.Hash, to: &metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: mark.ReplicaSet}}
	if controller := metav1.GetControllerOfNoCopy(pod); controller != nil {
		change.from = controller.UID
	}
	set, err := client.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, mark.ReplicaSet, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		change.to.UID = deletedOwner
		note += ", which has been deleted, so that the pod now goes too"
	case err != nil, set.UID == change.from:
		change.to = nil // the ReplicaSet adopts it by its label
	default:
		change.to.UID = set.UID
	}
	return note, change.apply(ctx, client, pod.Namespace, pod.Name, string(pod.UID))
}
