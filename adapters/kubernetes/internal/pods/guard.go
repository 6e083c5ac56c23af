package pods

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	// GuardName names the guard's webhook configuration, which is of the kind GuardKind and controls the guard's pods.
	GuardName = "allclear-guard"
	GuardKind = "ValidatingWebhookConfiguration"
	// EvictedBy is the annotation by which a drain of allclear's own tells the guard that an eviction is its.
	EvictedBy = "allclear.io/evicted-by"
)

// GuardRecord returns the name of the finished pod that holds a node's drain.
func GuardRecord(node string) string { return guardPodName(".", node) }

// RunningGuard returns the name of the pod that does so for tools that skip finished ones.
func RunningGuard(node string) string { return guardPodName("-running.", node) }

func guardPodName(kind, node string) string {
	name := GuardName + kind + node
	if len(name) > validation.DNS1123SubdomainMaxLength {
		return GuardName + kind + wire.Digest(node)
	}
	return name
}

// IsGuard reports whether the pod is one of the guard's. Those do no work, so nothing counts them.
func IsGuard(pod *corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	return owner != nil && owner.Kind == GuardKind && owner.Name == GuardName && strings.HasPrefix(pod.Name, GuardName)
}
