package nomad

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

const (
	taskPending        = "pending"
	taskRunning        = "running"
	taskDead           = "dead"
	defaultKillTimeout = 5 * time.Second
	sigkill            = 9
)

// ended is the rule for "has this allocation stopped?". Nomad's own TerminalStatus is true for a stop
// that is merely desired, "failed" is set while sibling tasks run, and "lost" is the scheduler's guess.
func ended(alloc *api.Allocation) bool {
	if alloc.ClientStatus != api.AllocClientStatusComplete && alloc.ClientStatus != api.AllocClientStatusFailed {
		return false
	}
	for _, task := range alloc.TaskStates {
		if task.State != taskDead {
			return false
		}
	}
	return true
}

func describe(alloc *api.Allocation, shot *snapshot) events.Workload {
	w := events.Workload{
		UID: alloc.ID, Namespace: alloc.Namespace, Name: alloc.Name, Host: alloc.NodeID, Rev: alloc.ModifyIndex,
		Owner: "job " + alloc.Namespace + "/" + alloc.JobID, Controller: events.Controller{Kind: "job", Name: alloc.JobID, Group: alloc.TaskGroup},
		Grace: events.Duration(grace(group(alloc))), Volumes: csiVolumes(alloc), Batch: batch(alloc),
	}
	reachable := slices.ContainsFunc(shot.hosts, func(h events.Host) bool { return h.Name == alloc.NodeID && !h.Unreachable })
	task, untracked := lostTask(alloc, shot.bootedAt[alloc.NodeID])
	w.Untracked = untracked
	switch {
	case ended(alloc) && untracked:
		w.Phase = events.PhaseLost
		w.Detail = "Nomad calls it dead, but its driver lost the task " + task + ", whose process may run on"
	case ended(alloc):
		w.Phase = events.PhaseStopped
		w.Exit = exit(alloc)
		if eventsCut(alloc) {
			w.HistoryCut = true
			w.Detail = "Nomad has dropped its first events, so a process that its driver lost earlier would not show"
		}
	case alloc.ClientStatus == api.AllocClientStatusLost && reachable:
		w.Phase = events.PhaseVanished
		w.Detail = "the scheduler wrote it off as lost, and its client is back but has not reported on it"
	case alloc.ClientStatus == api.AllocClientStatusLost, alloc.ClientStatus == api.AllocClientStatusUnknown:
		w.Phase = events.PhaseLost
		w.Detail = "its node is disconnected, and the scheduler calls it " + alloc.ClientStatus
	case alloc.DesiredStatus != api.AllocDesiredStatusRun, alloc.ClientStatus == api.AllocClientStatusFailed:
		w.Phase = events.PhaseStopping
		w.Detail = whyStopping(alloc)
	default:
		w.Phase = events.PhaseRunning
		w.Detail = whyRunning(alloc, shot.node)
		if system(alloc) && !value(alloc.DesiredTransition.Migrate) && shot.exempt != nil && shot.exempt(alloc) {
			w.Ignored = "a system job, which this drain exempts"
			w.Exempt = true
		}
	}
	return w
}

func jobType(alloc *api.Allocation) string { return value(value(alloc.Job).Type) }

func system(alloc *api.Allocation) bool { return jobType(alloc) == api.JobTypeSystem }

// batch includes sysbatch, which Nomad's drain never exempts, and kills at its deadline.
func batch(alloc *api.Allocation) bool {
	return jobType(alloc) == api.JobTypeBatch || jobType(alloc) == api.JobTypeSysbatch
}

func group(alloc *api.Allocation) *api.TaskGroup {
	for _, group := range value(alloc.Job).TaskGroups {
		if value(group.Name) == alloc.TaskGroup {
			return group
		}
	}
	return &api.TaskGroup{}
}

func killTimeout(task *api.Task) time.Duration {
	if task.KillTimeout == nil {
		return defaultKillTimeout
	}
	return *task.KillTimeout
}

func poststop(task *api.Task) bool {
	return value(task.Lifecycle).Hook == api.TaskLifecycleHookPoststop
}

// grace adds up the rounds in which Nomad stops a group: its leader, the other tasks, and the sidecars.
// A poststop task has no limit.
func grace(group *api.TaskGroup) time.Duration {
	var leader, main, sidecars time.Duration
	for _, task := range group.Tasks {
		switch limit := task.ShutdownDelay + killTimeout(task); {
		case poststop(task):
		case task.Leader:
			leader = limit
		case value(task.Lifecycle).Sidecar:
			sidecars = max(sidecars, limit)
		default:
			main = max(main, limit)
		}
	}
	return value(group.ShutdownDelay) + leader + main + sidecars
}

func whyRunning(alloc *api.Allocation, node *api.Node) string {
	if node == nil || node.DrainStrategy == nil {
		return ""
	}
	until := "; the drain has no deadline"
	if deadline := node.DrainStrategy.ForceDeadline; !deadline.IsZero() {
		until = ", or until the drain's deadline at " + deadline.UTC().Format(time.RFC3339)
	}
	switch {
	case value(alloc.DesiredTransition.Migrate):
		return "marked for migration, which the scheduler has yet to carry out"
	case system(alloc):
		return "a system job, which runs until all other allocations have been told to stop" + until
	case batch(alloc):
		return "batch work, which runs until it finishes" + until
	case value(alloc.DeploymentStatus).Healthy == nil:
		return "it started recently, and Nomad counts it against the group's max_parallel until it has judged its health (min_healthy_time)" + until
	}
	return fmt.Sprintf("the group's migration allowance (max_parallel %d) holds it until earlier replacements are healthy%s",
		value(value(group(alloc).Migrate).MaxParallel), until)
}

func whyStopping(alloc *api.Allocation) string {
	group := group(alloc)
	for _, task := range group.Tasks {
		state := alloc.TaskStates[task.Name]
		if poststop(task) || state == nil || state.State == taskDead {
			continue
		}
		limit := fmt.Sprintf("kill_timeout of %s", killTimeout(task))
		switch delay := value(group.ShutdownDelay) + task.ShutdownDelay; {
		case delay > 0 && (task.ShutdownDelay > 0 || lastEvent(state, api.TaskKilling) < 0):
			// Some versions report the kill before a task's own delay, so the two cannot be told apart.
			return fmt.Sprintf("task %s has a shutdown_delay of %s, and then a %s", task.Name, delay, limit)
		default:
			return fmt.Sprintf("task %s is stopping, with a %s; if that has long passed, see its client's log", task.Name, limit)
		}
	}
	for _, task := range group.Tasks {
		if state := alloc.TaskStates[task.Name]; poststop(task) && state != nil && state.State != taskDead {
			return "its poststop task " + task.Name + " has yet to finish"
		}
	}
	return "its client has yet to report that every task is dead"
}

func lastEvent(task *api.TaskState, kind string) int {
	for i, event := range slices.Backward(task.Events) {
		if event.Type == kind {
			return i
		}
	}
	return -1
}

func exit(alloc *api.Allocation) events.Exit {
	var exit events.Exit
	for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
		task := alloc.TaskStates[name]
		if task.FinishedAt.After(exit.StoppedAt) {
			exit.StoppedAt = task.FinishedAt.UTC()
		}
		asked := lastEvent(task, api.TaskKilling)
		at := lastEvent(task, api.TaskTerminated)
		if at < 0 {
			continue
		}
		end := task.Events[at]
		killed := asked >= 0 && asked < at && (end.Signal == sigkill || end.ExitCode == 128+sigkill) && end.Details["oom_killed"] != "true"
		exit.Killed = new(exit.WasKilled() || killed)
		if killed || value(exit.ExitCode) == 0 {
			exit.ExitCode = new(end.ExitCode)
		}
	}
	return exit
}
