package pods

import (
	"cmp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
)

var (
	builtInGroups = []string{"", "apps", "batch", "extensions"}
	builtInKinds  = []string{"CronJob", "DaemonSet", "Deployment", "Job", "Node", "Pod", "ReplicaSet", "ReplicationController", "StatefulSet"}
)

// Kind adds the API group to a kind that only shares its name with one of Kubernetes's own, as in
// "StatefulSet.apps.kruise.io", so that no rule and no lookup takes the one for the other. All other
// kinds stay as stored logs have them.
func Kind(apiVersion, kind string) string {
	group, _, grouped := strings.Cut(apiVersion, "/")
	foreign := grouped && !slices.Contains(builtInGroups, group)
	if foreign && slices.Contains(builtInKinds, kind) {
		return kind + "." + group
	}
	return kind
}

// KindOf returns an owner's Kind, which is empty for no owner.
func KindOf(owner *metav1.OwnerReference) string {
	if owner == nil {
		return ""
	}
	return Kind(owner.APIVersion, owner.Kind)
}

// IsDaemonSet reports whether owners of that Kind are known to keep a pod on each node, cordoned or not.
// A name alone is no reason to leave a pod running, so the pods of any other namesake are drained.
func IsDaemonSet(kind string) bool {
	return kind == "DaemonSet" || kind == "DaemonSet.apps.kruise.io"
}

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
	runsOnce := kind == "Job" || batch
	return kind != "" && !runsOnce && !boundToNode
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
