package nomad

import (
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"
)

// This file explains to a person why an allocation has not stopped.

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
		return withCause("batch work, which runs until it finishes"+until, whyUnfinished(alloc))
	case value(alloc.DeploymentStatus).Healthy == nil:
		return "it started recently, and Nomad counts it against the group's max_parallel until it has judged its health (min_healthy_time)" + until
	}
	return fmt.Sprintf("the group's migration allowance (max_parallel %d) holds it until earlier replacements are healthy%s",
		maxParallel(group(alloc)), until)
}

// heldByAllowance reports whether Nomad's drain waits for the health of the allocation's group before it moves it.
func heldByAllowance(alloc *api.Allocation, node *api.Node) bool {
	draining := value(node).DrainStrategy != nil
	return draining && jobType(alloc) == api.JobTypeService && !value(alloc.DesiredTransition.Migrate)
}

// whyUnfinished is nothing for batch work that runs as it should.
func whyUnfinished(alloc *api.Allocation) string {
	trouble := troubleIn(alloc.TaskStates)
	switch {
	case neverEnds(alloc, trouble):
		return trouble.String() + "; Nomad keeps trying, so mend or stop its job"
	case trouble.found():
		return trouble.String() + "; Nomad gives up once its restarts are used up"
	case alloc.ClientStatus == api.AllocClientStatusPending:
		return "it has yet to start"
	}
	return ""
}

func withCause(text, cause string) string {
	if cause == "" {
		return text
	}
	return text + "; " + cause
}

func whyStopping(alloc *api.Allocation) string {
	group := group(alloc)
	unfinished := func(task *api.Task) bool {
		state := alloc.TaskStates[task.Name]
		return state != nil && state.State != taskDead
	}
	for _, task := range group.Tasks {
		if !poststop(task) && unfinished(task) {
			return whyTaskStopping(group, task, alloc.TaskStates[task.Name])
		}
	}
	for _, task := range group.Tasks {
		if poststop(task) && unfinished(task) {
			return "its poststop task " + task.Name + " has yet to finish"
		}
	}
	return "its client has yet to report that every task is dead"
}

func whyTaskStopping(group *api.TaskGroup, task *api.Task, state *api.TaskState) string {
	limit := fmt.Sprintf("kill_timeout of %s", killTimeout(task))
	delay := value(group.ShutdownDelay) + task.ShutdownDelay
	// Some versions report the kill before a task's own delay, so the two cannot be told apart.
	mayBeDelayed := task.ShutdownDelay > 0 || lastEvent(state, api.TaskKilling) < 0
	if delay > 0 && mayBeDelayed {
		return fmt.Sprintf("task %s has a shutdown_delay of %s, and then a %s", task.Name, delay, limit)
	}
	return fmt.Sprintf("task %s is stopping, with a %s; if that has long passed, see its client's log", task.Name, limit)
}
