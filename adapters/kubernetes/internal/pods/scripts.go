package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/hook/report"
)

// maxScripts keeps a pod's event small, whatever its containers write.
const maxScripts = 64

// podScripts reads what allclear-hook left in the containers' termination messages, bad outcomes
// first. An earlier restart's message is not part of this stop.
func podScripts(pod *corev1.Pod) []events.Script {
	var bad, done []events.Script
	for _, container := range containers(pod) {
		if container.State.Terminated == nil {
			continue
		}
		for _, script := range report.Parse(container.State.Terminated.Message) {
			if script.Container = container.Name; script.Outcome == events.ScriptDone {
				done = append(done, script)
			} else {
				bad = append(bad, script)
			}
		}
	}
	all := slices.Concat(bad, done)
	return all[:min(len(all), maxScripts)]
}
