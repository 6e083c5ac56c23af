package targets

import (
	"context"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

// Admits reports whether the pod is the workload's. It settles what it can from the pod alone, which costs no read.
func (s *workloadTarget) Admits(ctx context.Context, pod *corev1.Pod) (bool, error) {
	target := s.opened.Target
	if _, detached := pods.DetachmentOf(pod); detached { // it runs the Deployment's code, though no ReplicaSet owns it
		return target.Kind == events.KindDeployment && pods.ControllerOf(pod).Group == target.Name, nil
	}
	owner := metav1.GetControllerOfNoCopy(pod)
	ownedDirectly := owner != nil && string(owner.UID) == s.opened.UID
	if target.Kind == events.KindStatefulSet && !ownedDirectly {
		return stray(pod, target.Name), nil
	}
	if orphanedWhileStopping(pod) {
		if s.makers == nil {
			return pods.RevisionOf(pod) == target.Name, nil
		}
		owner = &metav1.OwnerReference{Kind: s.makers.kind, Name: pods.RevisionOf(pod)}
	}
	ownedByAMaker := owner != nil && s.makers != nil && pods.KindOf(owner) == s.makers.kind
	if !ownedDirectly && !ownedByAMaker {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.admitsByTree(ctx, pod, owner)
}

// admitsByTree needs the lock held.
func (s *workloadTarget) admitsByTree(ctx context.Context, pod *corev1.Pod, owner *metav1.OwnerReference) (bool, error) {
	ownerUID := string(owner.UID)
	head := s.head()
	unselected := head != nil && s.makers != nil && !head.selector.Matches(labels.Set(pod.Labels))
	if unselected && !s.ours[ownerUID] {
		return false, nil
	}
	// The pod watch may be ahead of the last read, and a new revision must not be taken for an old one.
	revision := pods.RevisionOf(pod)
	if s.tree == nil || !s.looked[ownerUID+revision] {
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
		s.looked[ownerUID+revision] = true
	}
	tree := s.tree
	if !tree.owns(pod, owner) && !s.ours[ownerUID] {
		return false, nil
	}
	if !tree.target.Old {
		return true, nil
	}
	// Until a StatefulSet's generation is observed, its newest revision is unknown. The pods are listed again then.
	unknown := tree.target.Kind == events.KindStatefulSet && tree.head != nil && !tree.head.observed
	if unknown || revision == tree.current() {
		return false, nil
	}
	s.superseded[revision] = true
	return true, nil
}

// orphanedWhileStopping reports whether its owner was deleted with --cascade=orphan. Nothing adopts a pod that is terminating.
func orphanedWhileStopping(pod *corev1.Pod) bool {
	return metav1.GetControllerOfNoCopy(pod) == nil && pod.DeletionTimestamp != nil && pod.GenerateName != ""
}

// stray reports whether a pod without a controller is one that an earlier StatefulSet of this name
// left behind. One that is terminating is never adopted, and still uses the set's volumes.
func stray(pod *corev1.Pod, set string) bool {
	ordinal, hasPrefix := strings.CutPrefix(pod.Name, set+"-")
	_, err := strconv.Atoi(ordinal)
	namedAsMember := hasPrefix && err == nil && pod.Labels[appsv1.StatefulSetPodNameLabel] == pod.Name
	return namedAsMember && pod.DeletionTimestamp != nil
}
