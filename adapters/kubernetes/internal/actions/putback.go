package actions

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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

func putBack(ctx context.Context, client clientset.Interface, pod *corev1.Pod, mark pods.Detachment) (note string, err error) {
	name := pod.Namespace + "/" + pod.Name
	_, err = client.AppsV1().ReplicaSets(pod.Namespace).Get(ctx, mark.ReplicaSet, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		err = relabel(ctx, client, pod.Namespace, pod.Name, string(pod.UID), jsonText(mark.Hash), "null")
		return name + " put back under the ReplicaSet " + mark.ReplicaSet, err
	}
	// It would have gone with its ReplicaSet, and now nothing else ever removes it.
	err = client.PolicyV1().Evictions(pod.Namespace).Evict(ctx, &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))},
	})
	return name + " evicted, since the ReplicaSet that it was taken from has been deleted", err
}
