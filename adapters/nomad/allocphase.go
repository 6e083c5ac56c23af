package nomad

import (
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// The states of a task.
const (
	taskPending = "pending"
	taskRunning = "running"
	taskDead    = "dead"
)

const sigkill = 9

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

// describe returns the allocation as one read shows it.
func describe(alloc *api.Allocation, shot *snapshot) events.Workload {
	w := events.Workload{
		UID:        alloc.ID,
		Namespace:  alloc.Namespace,
		Name:       alloc.Name,
		Host:       alloc.NodeID,
		Rev:        alloc.ModifyIndex,
		Owner:      "job " + alloc.Namespace + "/" + alloc.JobID,
		Controller: events.Controller{Kind: "job", Name: alloc.JobID, Group: alloc.TaskGroup},
		Grace:      events.Duration(grace(group(alloc))),
		Volumes:    csiVolumes(alloc),
		Batch:      batch(alloc),
	}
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
	case alloc.ClientStatus == api.AllocClientStatusLost && shot.reaches(alloc.NodeID):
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
		if shot.exempts(alloc) {
			w.Ignored = "a system job, which this drain exempts"
			w.Exempt = true
		}
	}
	return w
}

// lastEvent returns the index of the task's last event of that kind, or -1.
func lastEvent(task *api.TaskState, kind string) int {
	for i, event := range slices.Backward(task.Events) {
		if event.Type == kind {
			return i
		}
	}
	return -1
}

// exit sums up the allocation's tasks. Its code is that of a task which was killed, or else the first that is not zero.
func exit(alloc *api.Allocation) events.Exit {
	var exit events.Exit
	for _, name := range slices.Sorted(maps.Keys(alloc.TaskStates)) {
		task := alloc.TaskStates[name]
		if task.FinishedAt.After(exit.StoppedAt) {
			exit.StoppedAt = task.FinishedAt.UTC()
		}
		terminated := lastEvent(task, api.TaskTerminated)
		if terminated < 0 {
			continue
		}
		end := task.Events[terminated]
		killing := lastEvent(task, api.TaskKilling)
		wasAsked := killing >= 0 && killing < terminated
		killed := wasAsked && killedByNomad(end)
		exit.Killed = new(exit.WasKilled() || killed)
		if killed || value(exit.ExitCode) == 0 {
			exit.ExitCode = new(end.ExitCode)
		}
	}
	return exit
}

func killedByNomad(end *api.TaskEvent) bool {
	gotSigkill := end.Signal == sigkill || end.ExitCode == 128+sigkill
	return gotSigkill && end.Details["oom_killed"] != "true"
}
