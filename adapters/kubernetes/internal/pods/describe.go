package pods

import (
	"cmp"
	"slices"
	"strings"
	"time"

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
		Rev:   kubeapi.Revision(pod.ResourceVersion),
		Owner: OwnerOf(pod), Controller: ControllerOf(pod), Batch: isBatch(pod), Peers: previous.Peers,
		Volumes:   Claims(pod),
		Unstarted: pod.Status.Phase == corev1.PodPending && pod.Spec.NodeName != "",
	}
	describeStop(&w, pod, deleted, previous)
	if mark, marked := DetachmentOf(pod); marked {
		w.DetachedBy = mark.Drain
	}
	if r.OnNode {
		r.classify(&w, pod)
	} else {
		w.Revision = cmp.Or(RevisionOf(pod), previous.Revision)
	}
	if fsm.IsGentle(r.Policy) && w.Ignored == "" {
		r.applyMarks(&w, pod, previous)
	}
	return w
}

// describeStop adds how far the pod is from having stopped.
func describeStop(w *events.Workload, pod *corev1.Pod, deleted bool, previous events.Workload) {
	w.Phase, w.Detail = podPhase(pod, deleted)
	w.DeletedAt = previous.DeletedAt
	if w.DeletedAt.IsZero() && pod.DeletionTimestamp != nil {
		askedAt, _ := AskedToStopAt(pod)
		w.DeletedAt = cmp.Or(askedAt, pod.DeletionTimestamp.Time).UTC()
	}
	w.LostStart = lostStart(pod)
	if previous.LostStart.After(w.LostStart) {
		w.LostStart = previous.LostStart // a status keeps only a container's last two runs
	}
	grace := givenGrace(pod, previous)
	if w.Phase == events.PhaseVanished {
		grace = max(grace, OwnGrace(pod)) + kubeletSlack
	}
	w.Grace = events.Duration(grace)
	if !ReportedEnd(pod) {
		return
	}
	w.Exit = podExit(pod, grace)
	w.Scripts = podScripts(pod, w.DeletedAt)
	if previous.Killed != nil && !inGracePeriod(pod) {
		w.Killed = previous.Killed // judged while the time of the request was still known
	}
}

// givenGrace returns the grace period that the pod was given, or else the one that it asks for.
func givenGrace(pod *corev1.Pod, previous events.Workload) time.Duration {
	if given := pod.DeletionGracePeriodSeconds; given != nil && *given > 0 {
		return kubeapi.Seconds(*given)
	}
	if previous.Phase != "" && previous.Phase != events.PhaseRunning {
		return time.Duration(previous.Grace)
	}
	return OwnGrace(pod)
}

// isAnotherTools reports whether the drain only guards another tool's, whose own flags say which pods it evicts.
func (r Rules) isAnotherTools() bool { return r.Guard.On() && !r.Act }

// applyMarks adds what the pod asks of a gentle drain.
func (r Rules) applyMarks(w *events.Workload, pod *corev1.Pod, previous events.Workload) {
	w.Marks = r.marksOf(pod)
	w.Marks.Read = r.isAnotherTools()
	asked := fsm.PreferenceOf(*w)
	// A mark that comes once it has been asked to stop is too late to take it out of the scope.
	inTime := w.Phase == events.PhaseRunning || previous.Ignored != ""
	switch {
	case asked.Treatment == fsm.Skip && inTime && !r.isAnotherTools():
		w.Ignored = "left running, as " + asked.Mark + " asks"
		w.Exempt = true
		w.Protected = ""
	case asked.Treatment == fsm.Wait && asked.Until.IsZero():
		w.Protected = "" // it is not evicted
	}
	awaited := asked.Treatment == fsm.Wait && w.Phase == events.PhaseRunning
	if fault := Fault(pod); awaited && fault != "" {
		w.Trouble = "it " + fault
	}
}

// OwnGrace returns the grace period that the pod asks for.
func OwnGrace(pod *corev1.Pod) time.Duration {
	return kubeapi.Seconds(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
}

// Exempt reports whether a node's drain ignores the pod by default.
func Exempt(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror || IsGuard(pod) || IsDaemonSet(KindOf(metav1.GetControllerOfNoCopy(pod)))
}

// Why a node's drain leaves a pod running.
const (
	IgnoredStatic = "a static pod, which only the node's own files can stop"
	IgnoredDaemon = "a DaemonSet pod, which would come straight back"
)

// classify applies kubectl drain's exemptions and refusals.
func (r Rules) classify(w *events.Workload, pod *corev1.Pod) {
	if _, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		w.Ignored = IgnoredStatic
		return
	}
	owner, _ := controllerRef(pod)
	daemon := IsDaemonSet(KindOf(owner))
	if daemon && !r.EvictDaemons {
		w.Ignored = IgnoredDaemon
		return
	}
	if w.Phase == events.PhaseRunning && !r.isAnotherTools() {
		w.Protected = r.protection(pod, owner)
	}
	switch {
	case daemon:
		w.Last = true
		w.MayReturn = tolerates(pod, DaemonTaint)
	case len(pod.OwnerReferences) > 0:
		w.MayReturn = tolerates(pod, corev1.TaintNodeUnschedulable) || Pinned(pod)
	}
}

// protection says why the pod may not be evicted, or nothing.
func (r Rules) protection(pod *corev1.Pod, owner *metav1.OwnerReference) string {
	switch {
	case owner == nil && !r.Force:
		return "has no controller to replace it, and needs --force"
	case !r.DeleteEmptyDir && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil }):
		return "keeps data in an emptyDir, and needs --delete-emptydir-data"
	}
	return ""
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
		coversEffect := t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule
		coversEveryKey := t.Key == "" && t.Operator == corev1.TolerationOpExists
		return coversEffect && (t.Key == taint || coversEveryKey)
	})
}

// Label names a pod in blockers.
func Label(w events.Workload) string { return w.Namespace + "/" + w.Name }

// DaemonTaint keeps DaemonSet pods away, which tolerate a cordon.
const DaemonTaint = "allclear.io/draining"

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
