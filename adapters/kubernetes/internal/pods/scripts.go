package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/hook/report"
)

// maxScripts keeps a pod's event small, whatever its containers write.
const maxScripts = 64

// podScripts reads what allclear-hook left in the containers' termination messages, bad outcomes
// first. An earlier restart's message is not part of this stop.
func podScripts(pod *corev1.Pod, deletedAt time.Time) []events.Script {
	var done []events.Script
	bad := silentHooks(pod, deletedAt)
	for _, container := range containers(pod) {
		if container.State.Terminated == nil {
			continue
		}
		for _, script := range report.Parse(container.State.Terminated.Message) {
			script.Container = container.Name
			if script.Outcome == events.ScriptDone {
				done = append(done, script)
			} else {
				bad = append(bad, script)
			}
		}
	}
	all := slices.Concat(bad, done)
	return all[:min(len(all), maxScripts)]
}

// silentHooks returns a failure for each container that ran when the pod was deleted, and whose hook left no result.
func silentHooks(pod *corev1.Pod, deletedAt time.Time) (failures []events.Script) {
	var anyWritten, allWrite bool
	silent := map[string]bool{}
	for _, container := range containers(pod) {
		if end := container.State.Terminated; end != nil {
			written, always := report.Marked(end.Message)
			anyWritten = anyWritten || written
			allWrite = allWrite || always
			silent[container.Name] = !written && !deletedAt.IsZero() && !end.FinishedAt.Time.Before(deletedAt)
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if !silent[container.Name] {
			continue
		}
		command := preStopCommand(container)
		shouldHaveWritten := allWrite || !anyWritten || strings.Contains(command, " -- ")
		if strings.Contains(command, "allclear-hook") && shouldHaveWritten {
			failures = append(failures, events.Script{Container: container.Name, Name: "allclear-hook", Outcome: events.ScriptFailed,
				Detail: "it left no result: it did not run, or the container overwrote its termination message"})
		}
	}
	return failures
}

func preStopCommand(container corev1.Container) string {
	if container.Lifecycle == nil || container.Lifecycle.PreStop == nil || container.Lifecycle.PreStop.Exec == nil {
		return ""
	}
	return strings.Join(container.Lifecycle.PreStop.Exec.Command, " ")
}
