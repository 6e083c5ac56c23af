package pods

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
