package pods

import (
	"encoding/json"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/events"
)

// DetachedAnnotation marks a pod that a gentle drain has taken from its ReplicaSet. It holds a Detachment.
const DetachedAnnotation = "allclear.io/detached"

// A drain renews its marks while it runs, so that a service can tell those of one that has died, in any store.
const (
	DetachmentRenewal = 4 * time.Second
	DetachmentLife    = 15 * time.Second
)

// Detachment is all that it takes to put a pod back.
type Detachment struct {
	Drain string `json:"drain"`
	// Hash is the value of the label that was removed.
	Hash       string    `json:"pod-template-hash"`
	ReplicaSet string    `json:"replicaSet"`
	RenewedAt  time.Time `json:"renewedAt"`
}

// DetachmentOf returns the pod's mark, if it has one and still lacks the label.
func DetachmentOf(pod *corev1.Pod) (mark Detachment, marked bool) {
	if hash := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
		return halfPutBack(pod, hash)
	}
	text, marked := pod.Annotations[DetachedAnnotation]
	if !marked {
		return mark, false
	}
	err := json.Unmarshal([]byte(text), &mark)
	return mark, err == nil && mark.Hash != ""
}

// halfPutBack finds a pod that an earlier release has put back. That leaves its Deployment as its controller, so no ReplicaSet adopts it.
func halfPutBack(pod *corev1.Pod, hash string) (mark Detachment, found bool) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "Deployment" || pod.GenerateName != owner.Name+"-"+hash+"-" {
		return mark, false
	}
	return Detachment{Drain: "of an earlier release", Hash: hash, ReplicaSet: owner.Name + "-" + hash}, true
}

// Change returns the detachment of a pod for a log that does not have it. Its undo names this very renewal.
func (d Detachment) Change(uid string) events.Change {
	return events.Change{Kind: events.ActionDetach, UID: uid, Undo: d.Drain + " " + d.RenewedAt.Format(time.RFC3339Nano)}
}

// Is reports whether this is still the detachment that a change in the drain's log stands for.
func (d Detachment) Is(change events.Change, drain string) bool {
	if change.Undo == "" {
		return d.Drain == drain
	}
	return change.Undo == d.Change(change.UID).Undo
}

// Matches selects a detached pod by the labels that it had, so that no drain loses sight of it.
func Matches(selector labels.Selector, pod *corev1.Pod) bool {
	mark, marked := DetachmentOf(pod)
	if !marked {
		return selector.Matches(labels.Set(pod.Labels))
	}
	return selector.Matches(labels.Merge(pod.Labels, labels.Set{appsv1.DefaultDeploymentUniqueLabelKey: mark.Hash}))
}

// controllerRef returns the pod's controller, or the one that it was taken from, with the hash of its template.
func controllerRef(pod *corev1.Pod) (owner *metav1.OwnerReference, hash string) {
	if mark, marked := DetachmentOf(pod); marked {
		return &metav1.OwnerReference{Kind: "ReplicaSet", Name: mark.ReplicaSet}, mark.Hash
	}
	return metav1.GetControllerOfNoCopy(pod), pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
}

// marksOf cuts values short, since anyone who can make a pod writes them.
func (r Rules) marksOf(pod *corev1.Pod) events.Marks {
	cut := func(value string) string { return value[:min(len(value), 64)] }
	marks := events.Marks{
		Drain: cut(pod.Annotations[events.MarkDrain]), Order: cut(pod.Annotations[events.MarkOrder]),
		Karpenter: cut(pod.Annotations[events.MarkKarpenter]), Autoscaler: cut(pod.Annotations[events.MarkAutoscaler]),
		ClusterAPI: pod.Labels[events.MarkClusterAPI], Priority: ptr.Deref(pod.Spec.Priority, 0),
	}
	if marks.Karpenter != "" && pod.Status.StartTime != nil {
		marks.StartedAt = pod.Status.StartTime.UTC()
	}
	r.file.Mark(&marks, pod.Namespace, pod.Labels)
	return marks
}
