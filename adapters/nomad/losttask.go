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

// lostTask names a task whose process may run on out of its driver's sight, with Nomad's reason if it gave one.
func lostTask(alloc *api.Allocation, bootedAt time.Time) (string, bool) {
	for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
		reason, lost := lossOf(alloc.TaskStates[name], bootedAt)
		if lost && reason != "" {
			return fmt.Sprintf("%s (%.200s)", name, reason), true
		}
		if lost {
			return name, true
		}
	}
	return "", false
}

// lossOf finds an event that shows a loss, or else a task that is dead with no report of its exit. Nomad may even
// start a lost task again, while the process lives on. One that started before the machine's boot cannot live on.
func lossOf(task *api.TaskState, bootedAt time.Time) (reason string, lost bool) {
	sinceBoot := func(at int64) bool { return !time.Unix(0, at).Before(bootedAt) }
	var startedAt int64
	var running bool
	for _, event := range task.Events {
		if showsLoss(event, running) && sinceBoot(cmp.Or(startedAt, event.Time)) {
			return cmp.Or(event.KillError, event.Message, event.Type), true
		}
		switch event.Type {
		case api.TaskStarted:
			startedAt = event.Time
			running = true
		case api.TaskTerminated, api.TaskKilled:
			running = false
		}
	}
	return "", running && task.State == taskDead && sinceBoot(startedAt)
}

func showsLoss(event *api.TaskEvent, wasRunning bool) bool {
	switch event.Type {
	case api.TaskTerminated:
		return slices.ContainsFunc(unseenExit, func(text string) bool { return strings.Contains(event.Message, text) })
	case api.TaskStarted:
		return wasRunning // started a second time, by a client that lost its state
	case api.TaskKilled:
		return event.KillError != ""
	case taskRestoreFailed:
		return true
	}
	return false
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
