package pods

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// Ready reports whether the pod serves.
func Ready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Active reports whether the pod has neither finished nor been asked to stop.
func Active(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil && !Terminal(pod) }

// Trouble says why a pod is not ready.
func Trouble(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return pod.Name + " cannot be scheduled: " + condition.Message
		}
	}
	for _, container := range containers(pod) {
		if container.Ready {
			continue
		}
		waiting := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
		restarted := container.RestartCount > 0 && container.LastTerminationState.Terminated != nil
		switch {
		case waiting.Reason == "CrashLoopBackOff" || restarted:
			return pod.Name + " is in a crash loop (CrashLoopBackOff), in its container " + container.Name
		case waiting.Reason != "" && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
			return pod.Name + " cannot start its container " + container.Name + ": " + strings.Replace(waiting.Reason, "ErrImagePull", "ImagePullBackOff", 1)
		case container.State.Running != nil && pod.Status.Phase == corev1.PodRunning:
			return pod.Name + " is not ready: its container " + container.Name + " has yet to pass its readiness probe"
		}
	}
	return pod.Name + " is not ready"
}
