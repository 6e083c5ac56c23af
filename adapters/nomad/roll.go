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
func (a *Adapter) Daemons(ctx context.Context, node events.Target) (daemons []events.Daemon, _ error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	allocs, _, err := a.client.Nodes().Allocations(node.Name, query(ctx, api.AllNamespacesNamespace))
	for _, alloc := range allocs {
		if jobType(alloc) != api.JobTypeSystem || alloc.DesiredStatus != api.AllocDesiredStatusRun {
			continue
		}
		name := alloc.Namespace + "/" + alloc.Name
		restarts := uint64(0)
		daemon := events.Daemon{Owner: daemonOwner + alloc.Namespace + "/" + alloc.JobID + "." + alloc.TaskGroup, Name: name,
			Ready: serves(alloc)}
		for _, task := range alloc.TaskStates {
			restarts += task.Restarts
		}
		daemon.Life = fmt.Sprintf("%.8s/%d", alloc.ID, restarts)
		if !daemon.Ready {
			daemon.Trouble = name + " is not running; nomad job status " + alloc.JobID + " says why"
		}
		daemons = append(daemons, daemon)
	}
	return daemons, a.explain(err)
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
	namespace, rest, _ := strings.Cut(strings.TrimPrefix(daemon.Owner, daemonOwner), "/")
	for end := len(rest); end > 0; { // the job's name and its group's may both hold dots
		end = strings.LastIndex(rest[:end], ".")
		if end <= 0 {
			break
		}
		if job, _, err := a.client.Jobs().Info(rest[:end], query(ctx, namespace)); !notFound(err) && (err != nil || !value(job.Stop)) {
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
	namespace, rest, _ := strings.Cut(owner.Name, "/")
	now, err := a.groupOf(ctx, events.Workload{Namespace: namespace, Controller: events.Controller{Name: strings.TrimSuffix(rest, "."+owner.Group), Group: owner.Group}})
	if wanted := min(*now.Wanted, owner.Ready+owner.Unplaced); err == nil && now.Ready < wanted {
		return fmt.Sprintf("%s has %d of %d allocations healthy", owner.Name, now.Ready, wanted), nil
	}
	return "", a.explain(err)
}
