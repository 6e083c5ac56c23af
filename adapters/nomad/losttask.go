package nomad

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

const taskRestoreFailed = "Failed Restoring Task"

// unseenExit is what the drivers, and the client that runs them, say of an exit that they did not see.
var unseenExit = []string{"error waiting on", "failed to wait", "plugin is shut down", "rpc error"}

// lostTask names, with Nomad's words for it, a task whose process its driver lost hold of, or that is dead with no word of its exit. Nomad
// may even start such a task again, while the process lives on. One that started before the machine's boot cannot.
func lostTask(alloc *api.Allocation, bootedAt time.Time) (string, bool) {
	sinceBoot := func(at int64) bool { return !time.Unix(0, at).Before(bootedAt) }
	for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
		task := alloc.TaskStates[name]
		startedAt := int64(0)
		running := false
		for _, event := range task.Events {
			unseen := event.Type == api.TaskTerminated &&
				slices.ContainsFunc(unseenExit, func(words string) bool { return strings.Contains(event.Message, words) })
			forgotten := running && event.Type == api.TaskStarted // by a client that lost its state
			lost := unseen || forgotten || event.Type == taskRestoreFailed || event.Type == api.TaskKilled && event.KillError != ""
			if lost && sinceBoot(cmp.Or(startedAt, event.Time)) {
				return fmt.Sprintf("%s (%.200s)", name, cmp.Or(event.KillError, event.Message, event.Type)), true
			}
			switch event.Type {
			case api.TaskStarted:
				startedAt = event.Time
				running = true
			case api.TaskTerminated, api.TaskKilled:
				running = false
			}
		}
		if running && task.State == taskDead && sinceBoot(startedAt) {
			return name, true
		}
	}
	return "", false
}

// eventsCut reports whether Nomad has dropped a task's first events, which could have shown a loss.
func eventsCut(alloc *api.Allocation) bool {
	const kept = 10
	for _, task := range alloc.TaskStates {
		if len(task.Events) >= kept && task.Events[0].Type != api.TaskReceived {
			return true
		}
	}
	return false
}

// bootTimes asks the nodes that have lost a task when they booted, by their own clocks. One that does
// not answer keeps the time that it last gave.
func (a *Adapter) bootTimes(ctx context.Context, allocs []*api.Allocation, known map[string]time.Time) map[string]time.Time {
	times := map[string]time.Time{}
	asked := map[string]bool{}
	for _, alloc := range allocs {
		if _, lost := lostTask(alloc, known[alloc.NodeID]); !lost || asked[alloc.NodeID] {
			continue
		}
		asked[alloc.NodeID] = true
		if stats, answered := a.statsWithUptime(ctx, alloc.NodeID); answered {
			// The uptime is rounded down, and a boot that is put too late would clear a task that started after it.
			times[alloc.NodeID] = stats.bootTime().Add(-time.Second)
		}
	}
	for node, at := range known {
		if at.After(times[node]) {
			times[node] = at
		}
	}
	return times
}
