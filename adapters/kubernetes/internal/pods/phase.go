// Package pods turns what the API shows of pods into facts for the log.
package pods

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
)

const (
	sigkillExitCode = 137
	// kubeletSlack is the least time that the kubelet gives a container, whatever its grace period,
	// and covers times that the API rounds to seconds.
	kubeletSlack = 2 * time.Second
)

// podPhase is the rule for "has this pod stopped?". Each branch names the recording, in
// testharness/recordings, that shows it on a real kubelet.
func podPhase(pod *corev1.Pod, deleted bool) (events.Phase, string) {
	deleting := deleted || pod.DeletionTimestamp != nil
	released := deleted || !inGracePeriod(pod)
	switch {
	case pod.Spec.NodeName == "" && (deleting || Terminal(pod)):
		return events.PhaseStopped, "never placed on a node"
	case ReportedEnd(pod) && released: // sidecar, finalizer
		return events.PhaseStopped, ""
	case ReportedEnd(pod): // sidecar
		return events.PhaseStopping, events.DetailUnreleased
	case deleted: // force-deleted, unverified
		return events.PhaseVanished, "its record was deleted before the kubelet reported a stop; " + proxyHint
	case Terminal(pod):
		return events.PhaseLost, "the control plane marked it failed, and the kubelet reported no stop; " + proxyHint
	case deleting: // killed
		return events.PhaseStopping, runningContainers(pod)
	}
	return events.PhaseRunning, "" // also in a crash loop, when no container runs for a moment
}

func runningContainers(pod *corev1.Pod) string {
	var names []string
	for _, container := range containers(pod) {
		if container.State.Running != nil {
			names = append(names, container.Name)
		}
	}
	switch len(names) {
	case 0:
		return ""
	case 1:
		return "its container " + names[0] + " still runs"
	}
	return "its containers " + strings.Join(names, ", ") + " still run"
}

const proxyHint = "the kubelet's own list confirms it, if the credentials may get nodes/pods or nodes/proxy"

func inGracePeriod(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && pod.DeletionGracePeriodSeconds != nil && *pod.DeletionGracePeriodSeconds > 0
}

// Terminal reports whether the pod's phase is a final one, whoever wrote it.
func Terminal(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// ReportedEnd tells the kubelet's report from the garbage collector's, which sets Failed and
// leaves the containers as they were last seen.
func ReportedEnd(pod *corev1.Pod) bool {
	if !Terminal(pod) {
		return false
	}
	exited := false
	for _, container := range containers(pod) {
		if container.State.Running != nil {
			return false
		}
		exited = exited || container.State.Terminated != nil
	}
	if pod.Status.Phase == corev1.PodSucceeded || HasCondition(pod, corev1.ContainersReady, "PodFailed") {
		return true
	}
	if HasCondition(pod, corev1.DisruptionTarget, "DeletionByPodGC") || mayRestart(pod) {
		return false
	}
	refused := pod.Status.Reason != "" && pod.Status.Reason != "NodeLost" // a pod that the kubelet refused has a reason and no containers
	return exited || refused
}

// mayRestart reports whether the kubelet's last report was of containers that it meant to start again. When it
// ends a pod that was never ready, it first says that the sandbox is gone, or before 1.29 that a container is.
func mayRestart(pod *corev1.Pod) bool {
	if !HasCondition(pod, corev1.ContainersReady, "ContainersNotReady") {
		return false
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodReadyToStartContainers {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return !slices.ContainsFunc(containers(pod), func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.Reason == "ContainerStatusUnknown"
	})
}

// reportedInFull reports whether a pod's end has all the detail that a kubelet gives once it has seen
// each container exit. A kubelet's list that is a moment older does not contradict that.
func reportedInFull(pod *corev1.Pod) bool {
	ended := HasCondition(pod, corev1.ContainersReady, "PodCompleted") || HasCondition(pod, corev1.ContainersReady, "PodFailed")
	lacksDetail := func(c corev1.ContainerStatus) bool {
		return c.State.Terminated == nil || c.State.Terminated.FinishedAt.IsZero() || c.State.Terminated.ContainerID == ""
	}
	return ended && !slices.ContainsFunc(containers(pod), lacksDetail)
}

// HasCondition reports whether the pod has the condition, with that reason.
func HasCondition(pod *corev1.Pod, kind corev1.PodConditionType, reason string) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind && c.Reason == reason })
}

func containers(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// lostStart returns when the last container started whose end its runtime did not see, or zero. containerd
// gives such a one the reason Unknown, and the kubelet marks one that its runtime no longer knows.
func lostStart(pod *corev1.Pod) (latest time.Time) {
	for _, container := range containers(pod) {
		for _, end := range []*corev1.ContainerStateTerminated{container.State.Terminated, container.LastTerminationState.Terminated} {
			if end == nil || !unseenEnd(pod, end) {
				continue
			}
			if start := cmp.Or(end.StartedAt.Time, ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Time); start.After(latest) {
				latest = start.UTC()
			}
		}
	}
	return latest
}

func unseenEnd(pod *corev1.Pod, end *corev1.ContainerStateTerminated) bool {
	// The kubelet also leaves its mark in the ordinary removal of a pod.
	forgotten := end.Reason == "ContainerStatusUnknown" && pod.DeletionTimestamp == nil && pod.Status.Phase == corev1.PodRunning
	return forgotten || end.Reason == "Unknown"
}

// podExit says how a pod ended that the kubelet has reported on, given the grace period that it had.
func podExit(pod *corev1.Pod, grace time.Duration) events.Exit {
	exit := events.Exit{Killed: new(false)}
	askedAt, timed := AskedToStopAt(pod)
	for i, container := range containers(pod) {
		end := container.State.Terminated
		if end == nil || end.Reason == "ContainerStatusUnknown" { // never started, though its exit code is 137
			continue
		}
		if end.FinishedAt.After(exit.StoppedAt) {
			exit.StoppedAt = end.FinishedAt.UTC()
		}
		if i >= len(pod.Status.ContainerStatuses)+len(pod.Status.InitContainerStatuses) {
			continue // a shell of kubectl debug ignores SIGTERM, and is not the pod's work
		}
		bySignal := end.ExitCode == sigkillExitCode && end.Reason != "OOMKilled"
		outOfTime := pod.DeletionTimestamp != nil && !end.FinishedAt.Time.Before(askedAt.Add(max(grace-kubeletSlack, 0)))
		killed := bySignal && outOfTime
		if killed && timed {
			exit.Killed = new(true)
		} else if killed {
			exit.Killed = nil
		}
		if killed || exit.ExitCode == nil || *exit.ExitCode == 0 {
			exit.ExitCode = new(int(end.ExitCode))
		}
	}
	return exit
}

// AskedToStopAt falls back on the eviction's mark, because the release overwrites the deletion's time.
func AskedToStopAt(pod *corev1.Pod) (time.Time, bool) {
	if inGracePeriod(pod) {
		return pod.DeletionTimestamp.Add(-kubeapi.Seconds(*pod.DeletionGracePeriodSeconds)), true
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			return condition.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

// Eviction returns the condition that an eviction leaves, or nil.
func Eviction(pod *corev1.Pod) *corev1.PodCondition {
	for i, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Reason == "EvictionByEvictionAPI" {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}
