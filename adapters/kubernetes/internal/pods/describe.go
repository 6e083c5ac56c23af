package pods

import (
	"cmp"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/text/podrules"
)

// Rules is how a drain treats pods.
type Rules struct {
	events.Policy
	// OnNode is set for the pods of one node, where kubectl drain's exemptions and refusals apply.
	OnNode bool
	file   podrules.Rules
}

// RulesFor returns those of a drain.
func RulesFor(target events.Target, policy events.Policy) Rules {
	file, _ := podrules.Load(policy.PodRules) // a forecast has refused any that do not load
	return Rules{policy, target.Kind == events.KindNode || target.Node != "", file}
}

// Describe reduces a pod to the facts that the log keeps. It takes the previous observation, if any,
// because the kubelet's release overwrites the grace period that the pod was given.
func (r Rules) Describe(pod *corev1.Pod, deleted bool, previous events.Workload) events.Workload {
	w := events.Workload{
		UID: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name, Host: pod.Spec.NodeName,
		Rev: kubeapi.Revision(pod.ResourceVersion),
	}
	w.Phase, w.Detail = podPhase(pod, deleted)

	w.DeletedAt = previous.DeletedAt
	w.Peers = previous.Peers
	if w.DeletedAt.IsZero() && pod.DeletionTimestamp != nil {
		askedAt, _ := AskedToStopAt(pod)
		w.DeletedAt = cmp.Or(askedAt, pod.DeletionTimestamp.Time).UTC()
	}
	w.Unstarted = pod.Status.Phase == corev1.PodPending && w.Host != ""
	w.LostStart = lostStart(pod)
	if previous.LostStart.After(w.LostStart) {
		w.LostStart = previous.LostStart // a status keeps only a container's last two runs
	}
	own := OwnGrace(pod)
	grace := own
	if given := pod.DeletionGracePeriodSeconds; given != nil && *given > 0 {
		grace = kubeapi.Seconds(*given)
	} else if previous.Phase != "" && previous.Phase != events.PhaseRunning {
		grace = time.Duration(previous.Grace)
	}
	if w.Phase == events.PhaseVanished {
		grace = max(grace, own) + kubeletSlack
	}
	w.Grace = events.Duration(grace)
	if ReportedEnd(pod) {
		w.Exit = podExit(pod, grace)
		w.Scripts = podScripts(pod, w.DeletedAt)
		if previous.Killed != nil && !inGracePeriod(pod) {
			w.Killed = previous.Killed // judged while the time of the request was still known
		}
	}

	owner, _ := controllerRef(pod)
	if mark, marked := DetachmentOf(pod); marked {
		w.DetachedBy = mark.Drain
	}
	w.Owner = OwnerOf(pod)
	w.Volumes = Claims(pod)
	w.Controller = ControllerOf(pod)
	w.Batch = isBatch(pod)
	if !r.OnNode {
		w.Revision = cmp.Or(RevisionOf(pod), previous.Revision)
	}
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror && r.OnNode {
		w.Ignored = IgnoredStatic
	} else if r.OnNode {
		r.classify(&w, pod, owner)
	}
	if r.Gentle && w.Ignored == "" {
		w.Marks = r.marksOf(pod)
		switch preference := fsm.PreferenceOf(w); {
		// A mark that comes once it has been asked to stop is too late to take it out of the scope.
		case preference.Treatment == fsm.Skip && (w.Phase == events.PhaseRunning || previous.Ignored != ""):
			w.Ignored = "left running, as " + preference.Mark + " asks"
			w.Exempt = true
			w.Protected = ""
		case preference.Treatment == fsm.Wait && preference.Until.IsZero():
			w.Protected = "" // it is not evicted
		}
	}
	return w
}

// OwnGrace returns the grace period that the pod asks for.
func OwnGrace(pod *corev1.Pod) time.Duration {
	return kubeapi.Seconds(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// Exempt reports whether a node's drain ignores the pod by default.
func Exempt(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || IsDaemonSet(KindOf(metav1.GetControllerOfNoCopy(pod)))
}

// Why a node's drain leaves a pod running.
const (
	IgnoredStatic = "a static pod, which only the node's own files can stop"
	IgnoredDaemon = "a DaemonSet pod, which would come straight back"
)

func (r Rules) classify(w *events.Workload, pod *corev1.Pod, owner *metav1.OwnerReference) {
	daemon := IsDaemonSet(KindOf(owner))
	w.Last = daemon && r.EvictDaemons
	switch {
	case daemon && !r.EvictDaemons:
		w.Ignored = IgnoredDaemon
	case w.Phase != events.PhaseRunning:
	case owner == nil && !r.Force:
		w.Protected = "has no controller to replace it, and needs --force"
	case !r.DeleteEmptyDir && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		w.Protected = "keeps data in an emptyDir, and needs --delete-emptydir-data"
	}
	if daemon {
		w.MayReturn = w.Last && tolerates(pod, DaemonTaint)
	} else if len(pod.OwnerReferences) > 0 {
		w.MayReturn = tolerates(pod, corev1.TaintNodeUnschedulable) || Pinned(pod)
	}
}

// Pinned reports whether the pod may have been made with its node's name, which a cordon does not stop.
// A scheduler's binding leaves that field without a manager.
func Pinned(pod *corev1.Pod) bool {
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

// Label names a pod in blockers.
func Label(w events.Workload) string { return w.Namespace + "/" + w.Name }

// DaemonTaint keeps DaemonSet pods away, which tolerate a cordon.
const DaemonTaint = "allclear.io/draining"

// OwnerOf names the pod's controller for people.
func OwnerOf(pod *corev1.Pod) string {
	if owner, _ := controllerRef(pod); owner != nil {
		return KindOf(owner) + " " + pod.Namespace + "/" + owner.Name
	}
	return ""
}

// RevisionOf names the revision that a pod runs.
func RevisionOf(pod *corev1.Pod) string {
	owner := metav1.GetControllerOfNoCopy(pod)
	switch {
	case owner == nil:
		return strings.TrimSuffix(pod.GenerateName, "-") // the name of whatever made it, if it has been orphaned
	case KindOf(owner) == "StatefulSet":
		return pod.Labels[appsv1.StatefulSetRevisionLabel]
	}
	return owner.Name // unlike its UID, the same when a rollback makes a pruned ReplicaSet again
}

// Claims returns the names of the pod's volume claims.
func Claims(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			names = append(names, claim.ClaimName)
		} else if volume.Ephemeral != nil {
			names = append(names, pod.Name+"-"+volume.Name)
		}
	}
	return names
}

// Ready reports whether the pod serves.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// ControllerOf returns the zero value for a pod that has none.
func ControllerOf(pod *corev1.Pod) (controller events.Controller) {
	if owner, hash := controllerRef(pod); owner != nil {
		controller = events.Controller{Kind: KindOf(owner), Name: owner.Name}
		if deployment, named := strings.CutSuffix(owner.Name, "-"+hash); named && controller.Kind == "ReplicaSet" {
			controller.Group = deployment
		}
	}
	return controller
}

// GroupKey is the same for all pods that stand in for each other, and empty for those that are not replaced elsewhere.
func GroupKey(w events.Workload) string {
	if !replicated(w.Controller.Kind, w.Batch) {
		return ""
	}
	return w.Controller.Kind + " " + w.Namespace + "/" + cmp.Or(w.Controller.Group, w.Controller.Name)
}

// GroupKeyOf returns the GroupKey of a pod that has not been described.
func GroupKeyOf(pod *corev1.Pod) string {
	return GroupKey(events.Workload{Namespace: pod.Namespace, Controller: ControllerOf(pod), Batch: isBatch(pod)})
}

// replicated also asks for a Job by its kind, since older logs do not call its pods batch work.
func replicated(kind string, batch bool) bool {
	boundToNode := IsDaemonSet(kind) || kind == "Node"
	return kind != "" && kind != "Job" && !batch && !boundToNode
}

// Remade reports whether an eviction has the pod made again elsewhere. Of batch work, only a Job is known to try again.
func Remade(pod *corev1.Pod) bool {
	kind := ControllerOf(pod).Kind
	return kind == "Job" || replicated(kind, isBatch(pod))
}

// isBatch reports whether the pod ends for good once its containers have succeeded, whoever owns it.
func isBatch(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure
}

// Trouble says why a pod is not ready.
func Trouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return pod.Name + " cannot be scheduled: " + condition.Message
		}
	}
	for _, container := range containers(pod) {
		waiting := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		switch {
		case container.Ready:
		case waiting.Reason == "CrashLoopBackOff" || container.RestartCount > 0 && container.LastTerminationState.Terminated != nil:
			return pod.Name + " is in a crash loop (CrashLoopBackOff), in its container " + container.Name
		case waiting.Reason != "" && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			return pod.Name + " cannot start its container " + container.Name + ": " + strings.Replace(waiting.Reason, "ErrImagePull", "ImagePullBackOff", 1)
		case container.State.Running != nil && pod.Status.Phase == corev1.PodRunning:
			return pod.Name + " is not ready: its container " + container.Name + " has yet to pass its readiness probe"
		}
	}
	return pod.Name + " is not ready"
}
