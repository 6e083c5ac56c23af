package nomad

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func (a *Adapter) forecast(ctx context.Context, opened events.Opened, forecast *wire.Forecast) error {
	ofNode := opened.Target.Kind.IsMachine()
	if ofNode {
		if err := a.seesEverything(ctx); err != nil {
			forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonStaleView, Message: a.explain(err).Error()})
		}
	}
	shot, err := a.scope(opened).read(ctx, recalled{})
	if err != nil {
		return err
	}
	forecast.SetClosed(shot.target.Closed || shot.target.Closing)
	shot.bootedAt = a.bootTimes(ctx, shot.allocs, nil)
	for _, alloc := range shot.allocs {
		w := describe(alloc, &shot)
		forecastStop(w, forecast)
		migrates := shot.node != nil && w.Phase == events.PhaseRunning && w.Ignored == ""
		if !migrates {
			continue
		}
		if err := a.forecastMigration(ctx, alloc, w, opened.Policy, forecast); err != nil {
			return err
		}
	}
	hostsMatter := ofNode || len(forecast.Stops) > 0
	for _, host := range shot.hosts {
		if host.Unreachable && hostsMatter {
			forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: host.Name,
				Message: fmt.Sprintf("node %.8s is down, so nothing can say what runs there until it returns or is attested", host.Name)})
		}
	}
	forecast.Longest += opened.Policy.Settle
	return nil
}

func forecastStop(w events.Workload, forecast *wire.Forecast) {
	if w.Ignored != "" {
		forecast.Ignores = append(forecast.Ignores, label(w))
		return
	}
	if w.Untracked {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonUnverified, Workload: label(w),
			Message: "has a task that its driver lost, so someone must look for its process and attest that it has gone"})
	}
	if w.Phase != events.PhaseStopped {
		forecast.AddStop(label(w), w.UID)
		forecast.Longest = max(forecast.Longest, w.Grace)
	}
}

// forecastMigration adds what could go wrong as Nomad moves a running allocation off its node.
func (a *Adapter) forecastMigration(ctx context.Context, alloc *api.Allocation, w events.Workload, policy events.Policy, forecast *wire.Forecast) error {
	name := label(w)
	if batch(alloc) && !policy.Force && !policy.Gentle {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonRunning, Workload: name,
			Message: "is batch work, which stays until it finishes or Nomad's deadline passes"})
	}
	if jobType(alloc) == api.JobTypeService && value(group(alloc).Count) == 1 {
		harm := events.Harm{Kind: events.HarmNoReadyReplica, Workload: name, Owner: fsm.OwnerName(w),
			Message: "is in a group of one, and Nomad stops it before its replacement is healthy; raise the group's count first"}
		forecast.Harm = append(forecast.Harm, harm)
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: name, Subject: harm.Owner, Message: harm.Message})
	}
	if policy.SkipData || !migratesData(alloc) {
		return nil
	}
	room, err := a.hasRoom(ctx, alloc)
	if err != nil {
		return err
	}
	if !room {
		forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonDataMigrating, Workload: name,
			Message: "has an ephemeral disk to migrate and nowhere to go, so its data would be lost; add capacity, or give --wait-data=false"})
	}
	return nil
}

// hasRoom reports whether the allocation's group could be placed on another node.
func (a *Adapter) hasRoom(ctx context.Context, alloc *api.Allocation) (bool, error) {
	nodes, _, err := a.client.Nodes().List(query(ctx, ""))
	if err != nil {
		return false, err
	}
	job, _, err := a.client.Jobs().Info(alloc.JobID, query(ctx, alloc.Namespace))
	if err != nil {
		return false, err
	}
	if !slices.ContainsFunc(nodes, func(node *api.NodeListStub) bool { return node.ID != alloc.NodeID && couldTake(node, job) }) {
		return false, nil
	}
	// Only the scheduler knows about constraints and capacity. Its dry run needs submit-job, which is optional.
	for _, group := range job.TaskGroups {
		group.Constrain(api.NewConstraint("${node.unique.id}", "!=", alloc.NodeID))
	}
	plan, _, err := a.client.Jobs().Plan(job, false, write(ctx, alloc.Namespace))
	unplaceable := err == nil && plan.FailedTGAllocs[alloc.TaskGroup] != nil
	return !unplaceable, nil
}

func couldTake(node *api.NodeListStub, job *api.Job) bool {
	takesWork := node.Status == api.NodeStatusReady && node.SchedulingEligibility == api.NodeSchedulingEligible
	pool := value(job.NodePool)
	inPool := pool == "" || pool == api.NodePoolAll || pool == node.NodePool
	inDatacenter := slices.ContainsFunc(job.Datacenters, func(pattern string) bool {
		matches, _ := path.Match(pattern, node.Datacenter)
		return matches
	})
	return takesWork && inPool && inDatacenter
}
