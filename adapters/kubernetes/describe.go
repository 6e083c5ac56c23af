package kubernetes

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/events"
)

// rules is how a drain treats pods.
type rules struct {
	events.Policy
	// onNode is set for the pods of one node, where kubectl drain's exemptions and refusals apply.
	onNode bool
}

func rulesFor(target events.Target, policy events.Policy) rules {
	return rules{policy, target.Kind == events.KindNode || target.Node != ""}
}

// describe reduces a pod to the facts that the log keeps. It takes the previous observation, if any,
// because the kubelet's release overwrites the grace period that the pod was given.
func (r rules) describe(pod *corev1.Pod, deleted bool, previous events.Workload) events.Workload {
	w := events.Workload{
		UID: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name, Host: pod.Spec.NodeName,
		Rev: revision(pod.ResourceVersion),
	}
	w.Phase, w.Detail = podPhase(pod, deleted)

	if w.DeletedAt, w.Peers = previous.DeletedAt, previous.Peers; w.DeletedAt.IsZero() && pod.DeletionTimestamp != nil {
		askedAt, _ := askedToStopAt(pod)
		w.DeletedAt = cmp.Or(askedAt, pod.DeletionTimestamp.Time).UTC()
	}
	own := ownGrace(pod)
	grace := own
	if given := pod.DeletionGracePeriodSeconds; given != nil && *given > 0 {
		grace = seconds(*given)
	} else if previous.Phase != "" && previous.Phase != events.PhaseRunning {
		grace = time.Duration(previous.Grace)
	}
	if w.Phase == events.PhaseVanished {
		grace = max(grace, own) + kubeletSlack
	}
	w.Grace = events.Duration(grace)
	if kubeletReportedEnd(pod) {
		w.Exit = podExit(pod, grace)
		if previous.Killed != nil && !inGracePeriod(pod) {
			w.Killed = previous.Killed // judged while the time of the request was still known
		}
	}

	owner := metav1.GetControllerOfNoCopy(pod)
	w.Owner, w.Volumes = ownerOf(pod), claims(pod)
	if !r.onNode {
		w.Revision = cmp.Or(revisionOf(pod), previous.Revision)
	}
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror && r.onNode {
		w.Ignored = ignoredStatic
	} else if r.onNode {
		r.classify(&w, pod, owner)
	}
	return w
}

func ownGrace(pod *corev1.Pod) time.Duration {
	return seconds(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// exempt reports whether a node's drain ignores the pod by default.
func exempt(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOfNoCopy(pod)
	return mirror || owner != nil && owner.Kind == "DaemonSet"
}

const (
	ignoredStatic = "a static pod, which only the node's own files can stop"
	ignoredDaemon = "a DaemonSet pod, which would come straight back"
)

func (r rules) classify(w *events.Workload, pod *corev1.Pod, owner *metav1.OwnerReference) {
	daemon := owner != nil && owner.Kind == "DaemonSet"
	switch w.Last = daemon && r.EvictDaemons; {
	case daemon && !r.EvictDaemons:
		w.Ignored = ignoredDaemon
	case w.Phase != events.PhaseRunning:
	case owner == nil && !r.Force:
		w.Protected = "has no controller to replace it, and needs --force"
	case !r.DeleteEmptyDir && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		w.Protected = "keeps data in an emptyDir, and needs --delete-emptydir-data"
	}
	if daemon {
		w.MayReturn = w.Last && tolerates(pod, daemonTaint)
	} else if len(pod.OwnerReferences) > 0 {
		w.MayReturn = tolerates(pod, corev1.TaintNodeUnschedulable) || pinned(pod)
	}
}

// pinned reports whether the pod may have been made with its node's name, which a cordon does not stop.
// A scheduler's binding leaves that field without a manager.
func pinned(pod *corev1.Pod) bool {
	return len(pod.ManagedFields) == 0 || slices.ContainsFunc(pod.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:nodeName"`)
	})
}

func tolerates(pod *corev1.Pod, taint string) bool {
	return slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule) &&
			(t.Key == taint || t.Key == "" && t.Operator == corev1.TolerationOpExists)
	})
}

func label(w events.Workload) string { return w.Namespace + "/" + w.Name }
