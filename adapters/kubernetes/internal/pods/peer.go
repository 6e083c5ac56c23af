package pods

import (
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Peer is a pod in a form that lets a whole cluster's fit in memory. It is never changed.
type Peer struct {
	UID, Name, Node string
	// Shape has the rest. Pods that are alike may share one, so its own UID, name and node mean nothing.
	Shape *corev1.Pod
}

// PeerOf returns one that is its own shape.
func PeerOf(pod *corev1.Pod) *Peer {
	return &Peer{UID: string(pod.UID), Name: pod.Name, Node: pod.Spec.NodeName, Shape: pod}
}

// Record returns it as a pod again.
func (p *Peer) Record() *corev1.Pod {
	pod := *p.Shape
	pod.UID = types.UID(p.UID)
	pod.Name = p.Name
	pod.Spec.NodeName = p.Node
	return &pod
}

// Label names it in blockers.
func (p *Peer) Label() string { return p.Shape.Namespace + "/" + p.Name }

// resizeManager is how the API server records that a pod's resources were changed in place.
var resizeManager = metav1.ManagedFieldsEntry{Subresource: "resize"}

// Resized reports whether the pod may ask for other resources than its owner's template does.
func Resized(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == resizeManager.Subresource
	})
}

// SlimManagers returns as few managed fields as leave Pinned and Resized the same.
func SlimManagers(pod *corev1.Pod) []metav1.ManagedFieldsEntry {
	switch {
	case Pinned(pod):
		return nil
	case Resized(pod):
		return []metav1.ManagedFieldsEntry{resizeManager}
	}
	return make([]metav1.ManagedFieldsEntry, 1)
}

// WithoutHash returns the labels that a pod has while it is detached.
func WithoutHash(labels map[string]string) map[string]string {
	labels = maps.Clone(labels)
	delete(labels, appsv1.DefaultDeploymentUniqueLabelKey)
	return labels
}

// OwnLabels returns the labels that a pod has unless it is detached.
func OwnLabels(pod *corev1.Pod) map[string]string {
	mark, marked := DetachmentOf(pod)
	if !marked {
		return pod.Labels
	}
	labels := map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: mark.Hash}
	maps.Copy(labels, pod.Labels)
	return labels
}
