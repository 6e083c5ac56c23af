package pods

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
)

var askedAt = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func exited(code int32, reason string, after time.Duration) corev1.ContainerStatus {
	return corev1.ContainerStatus{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Reason: reason, FinishedAt: metav1.NewTime(askedAt.Add(after)),
	}}}
}

var stillRunning = corev1.ContainerStatus{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}

// testPod is under deletion unless grace is negative.
func testPod(phase corev1.PodPhase, grace int64, statuses ...corev1.ContainerStatus) *corev1.Pod {
	pod := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}, Status: corev1.PodStatus{Phase: phase, ContainerStatuses: statuses}}
	if grace >= 0 {
		pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = &metav1.Time{Time: askedAt.Add(kubeapi.Seconds(grace))}, &grace
	}
	return pod
}

func with(pod *corev1.Pod, change func(*corev1.Pod)) *corev1.Pod {
	change(pod)
	return pod
}

func TestPodPhase(t *testing.T) {
	done := exited(0, "Completed", time.Second)
	for name, c := range map[string]struct {
		pod     *corev1.Pod
		deleted bool
		want    events.Phase
	}{
		"crash loop":            {testPod(corev1.PodRunning, -1, exited(1, "Error", 0)), false, events.PhaseRunning},
		"evicted":               {testPod(corev1.PodRunning, 30, stillRunning), false, events.PhaseStopping},
		"not released":          {testPod(corev1.PodSucceeded, 30, done), false, events.PhaseStopping},
		"released, finalizer":   {testPod(corev1.PodSucceeded, 0, done), false, events.PhaseStopped},
		"finished by itself":    {testPod(corev1.PodSucceeded, -1, done), false, events.PhaseStopped},
		"force-deleted":         {testPod(corev1.PodRunning, 0, stillRunning), true, events.PhaseVanished},
		"forced, finalizer":     {testPod(corev1.PodRunning, 0, stillRunning), false, events.PhaseStopping},
		"forced while starting": {testPod(corev1.PodPending, 0), true, events.PhaseVanished},
		"collected":             {testPod(corev1.PodFailed, 0, stillRunning), false, events.PhaseLost},
		"collected, no status":  {testPod(corev1.PodFailed, 0), true, events.PhaseVanished},
		"collected in a crash loop": {with(testPod(corev1.PodFailed, 0, exited(1, "Error", 0)), func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Reason: "DeletionByPodGC"}}
		}), true, events.PhaseVanished},
		"collected in a crash loop, with no mark": {with(testPod(corev1.PodFailed, 0, exited(1, "Error", 0)), func(p *corev1.Pod) {
			p.Status.Conditions = []corev1.PodCondition{{Type: corev1.ContainersReady, Reason: "ContainersNotReady"}}
		}), true, events.PhaseVanished},
		"sidecar runs": {with(testPod(corev1.PodSucceeded, 0, done), func(p *corev1.Pod) {
			p.Status.InitContainerStatuses = []corev1.ContainerStatus{stillRunning}
		}), false, events.PhaseLost},
		"refused by the kubelet": {with(testPod(corev1.PodFailed, -1), func(p *corev1.Pod) { p.Status.Reason = "OutOfcpu" }), false, events.PhaseStopped},
		"never placed":           {with(testPod(corev1.PodPending, 0), func(p *corev1.Pod) { p.Spec.NodeName = "" }), true, events.PhaseStopped},
	} {
		if got, _ := podPhase(c.pod, c.deleted); got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestOnlyTheEndOfTheGracePeriodIsAKill(t *testing.T) {
	for name, c := range map[string]struct {
		status corev1.ContainerStatus
		want   bool
	}{
		"cut off":         {exited(137, "Error", 30*time.Second), true},
		"own exit code":   {exited(137, "Error", time.Second), false},
		"out of memory":   {exited(137, "OOMKilled", 30*time.Second), false},
		"never started":   {exited(137, "ContainerStatusUnknown", 30*time.Second), false},
		"clean, but late": {exited(0, "Completed", 30*time.Second), false},
	} {
		if got := podExit(testPod(corev1.PodFailed, 30, c.status), 30*time.Second).WasKilled(); got != c.want {
			t.Errorf("%s: killed is %t", name, got)
		}
	}
}
