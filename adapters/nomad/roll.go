package nomad

import (
	"context"
	"fmt"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

const daemonOwner = "the system job "

// Daemons implements port.Inspector.
func (a *Adapter) Daemons(ctx context.Context, node events.Target) ([]events.Daemon, error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	allocs, _, err := a.client.Nodes().Allocations(node.Name, query(ctx, api.AllNamespacesNamespace))
	if err != nil {
		return nil, a.explain(err)
	}
	var daemons []events.Daemon
	for _, alloc := range allocs {
		if system(alloc) && alloc.DesiredStatus == api.AllocDesiredStatusRun {
			daemons = append(daemons, daemonOf(alloc))
		}
	}
	return daemons, nil
}

func daemonOf(alloc *api.Allocation) events.Daemon {
	var restarts uint64
	for _, task := range alloc.TaskStates {
		restarts += task.Restarts
	}
	daemon := events.Daemon{
		Owner: daemonOwner + alloc.Namespace + "/" + alloc.JobID + "." + alloc.TaskGroup,
		Name:  alloc.Namespace + "/" + alloc.Name,
		Ready: serves(alloc),
		Life:  fmt.Sprintf("%.8s/%d", alloc.ID, restarts),
	}
	switch trouble := troubleIn(alloc.TaskStates); {
	case daemon.Ready:
	case trouble.found():
		daemon.Trouble = daemon.Name + " is not running: " + trouble.String()
	default:
		daemon.Trouble = daemon.Name + " is not running; nomad job status " + alloc.JobID + " says why"
	}
	return daemon
}

// serves reports whether the allocation runs, with each task where its lifecycle should have it.
func serves(alloc *api.Allocation) bool {
	tasks := map[string]api.Task{}
	for _, task := range group(alloc).Tasks {
		tasks[task.Name] = *task
	}
	for name, state := range alloc.TaskStates {
		if state.Failed || !inServingState(new(tasks[name]), state.State) {
			return false
		}
	}
	return alloc.ClientStatus == api.AllocClientStatusRunning
}

func inServingState(task *api.Task, state string) bool {
	lifecycle := value(task.Lifecycle)
	runsOnce := lifecycle.Hook != "" && !lifecycle.Sidecar
	switch {
	case poststop(task):
		return state == taskPending // it starts only once the main tasks have ended
	case runsOnce:
		return state != taskPending
	}
	return state == taskRunning
}

// Removed implements port.Inspector.
func (a *Adapter) Removed(ctx context.Context, daemon events.Daemon) bool {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	namespace, jobAndGroup, _ := strings.Cut(strings.TrimPrefix(daemon.Owner, daemonOwner), "/")
	// The job's name and its group's may both hold dots, so the job's may end at any of them.
	for end := strings.LastIndex(jobAndGroup, "."); end > 0; end = strings.LastIndex(jobAndGroup[:end], ".") {
		job, _, err := a.client.Jobs().Info(jobAndGroup[:end], query(ctx, namespace))
		stopped := err == nil && value(job.Stop)
		if !stopped && !notFound(err) {
			return false
		}
	}
	return true
}

// Recordless implements port.Inspector. Nomad has no list of what a client runs.
func (*Adapter) Recordless(context.Context, events.Target) []string { return nil }

// Shortfall implements port.Inspector.
func (a *Adapter) Shortfall(ctx context.Context, owner events.Owner) (string, error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	namespace, jobAndGroup, _ := strings.Cut(owner.Name, "/")
	key := groupKey{namespace, strings.TrimSuffix(jobAndGroup, "."+owner.Group), owner.Group}
	now, err := a.groupOf(ctx, key, causes{})
	if err != nil {
		return "", a.explain(err)
	}
	wanted := min(*now.Wanted, owner.Ready+owner.Unplaced)
	if now.Ready >= wanted {
		return "", nil
	}
	return withCause(fmt.Sprintf("%s has %d of %d allocations healthy", owner.Name, now.Ready, wanted), now.Trouble), nil
}
