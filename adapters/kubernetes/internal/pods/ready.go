package pods

import (
	"fmt"
	"slices"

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
func Trouble(pod *corev1.Pod) string { return pod.Name + " " + WhyUnready(pod) }

// WhyUnready is Trouble without the pod's name.
func WhyUnready(pod *corev1.Pod) string {
	if fault := Fault(pod); fault != "" {
		return fault
	}
	for _, container := range containers(pod) {
		if !container.Ready && container.State.Running != nil && pod.Status.Phase == corev1.PodRunning {
			return "is not ready: its container " + container.Name + " has yet to pass its readiness probe"
		}
	}
	return "is not ready"
}

// Fault says what keeps a pod from running, unless it runs or is only starting. The text stays the same from try to try.
func Fault(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return fmt.Sprintf("cannot be scheduled: %.900s", condition.Message)
		}
	}
	for _, container := range containers(pod) {
		if fault := containerFault(container); fault != "" {
			return fault
		}
	}
	return ""
}

func containerFault(container corev1.ContainerStatus) string {
	waiting := ptr.Deref(container.State.Waiting, corev1.ContainerStateWaiting{})
	restarted := container.RestartCount > 0 && container.LastTerminationState.Terminated != nil
	succeeded := container.State.Terminated != nil && container.State.Terminated.ExitCode == 0
	cannotStart := "cannot start its container " + container.Name + ": "
	switch {
	case container.Ready, succeeded:
		return ""
	case waiting.Reason == "CrashLoopBackOff" || restarted:
		return "is in a crash loop (CrashLoopBackOff), in its container " + container.Name
	case waiting.Reason == "", waiting.Reason == "ContainerCreating", waiting.Reason == "PodInitializing":
		return ""
	case waiting.Reason == "ErrImagePull", waiting.Reason == "ImagePullBackOff":
		return cannotStart + "its image cannot be pulled (ImagePullBackOff)"
	case waiting.Reason == "CreateContainerConfigError":
		return fmt.Sprintf("%s%.200s (%s)", cannotStart, waiting.Message, waiting.Reason)
	}
	return cannotStart + waiting.Reason
}
