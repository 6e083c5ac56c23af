package nomad

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

const (
	noNodes = "no other node is ready and eligible in the job's datacenters and pool"
	// closedNodes begins the scheduler's name for the constraint that keeps a dry run off a closed node.
	closedNodes = "${node.unique.id} != "
)

// room finds out whether task groups could be placed once some nodes are closed. It asks once for each job.
type room struct {
	adapter *Adapter
	closed  []string
	nodes   []*api.NodeListStub
	plans   map[groupKey]jobPlan
}

// jobPlan is the outcome of a dry run. Without one, unknown says why.
type jobPlan struct {
	job     *api.Job
	failed  map[string]*api.AllocationMetric
	unknown string
}

// shortage is how many of a group's allocations would have no place, and why.
type shortage struct {
	unplaced int
	cause    string
	// unknown says why the scheduler gave no answer.
	unknown string
}

func (a *Adapter) roomWithout(closed ...string) *room {
	return &room{adapter: a, closed: closed, plans: map[groupKey]jobPlan{}}
}

// shortageOf is for a group that has so many allocations to place.
func (r *room) shortageOf(ctx context.Context, key groupKey, moving int) (shortage, error) {
	plan, err := r.planOf(ctx, key)
	if err != nil || plan.job == nil {
		return shortage{}, err
	}
	if !r.hasNodeFor(plan.job) {
		return shortage{unplaced: moving, cause: noNodes}, nil
	}
	return plan.shortageOf(key.group), nil
}

func (p jobPlan) shortageOf(group string) shortage {
	metric := p.failed[group]
	if metric == nil {
		return shortage{unknown: p.unknown}
	}
	return shortage{unplaced: metric.CoalescedFailures + 1, cause: placementCause(metric)}
}

// planOf has no job if that is gone or stopped.
func (r *room) planOf(ctx context.Context, key groupKey) (plan jobPlan, err error) {
	key.group = ""
	if plan, known := r.plans[key]; known {
		return plan, nil
	}
	if r.nodes == nil {
		r.nodes, _, err = r.adapter.client.Nodes().List(query(ctx, ""))
		if err != nil {
			return plan, err
		}
	}
	job, _, err := r.adapter.client.Jobs().Info(key.job, query(ctx, key.namespace))
	if notFound(err) || value(value(job).Stop) {
		return plan, nil
	}
	if err != nil {
		return plan, err
	}
	plan = r.dryRun(ctx, *job)
	plan.job = job
	r.plans[key] = plan
	return plan, nil
}

// dryRun asks the scheduler, which alone knows about constraints and capacity. That needs submit-job, which is optional.
func (r *room) dryRun(ctx context.Context, job api.Job) jobPlan {
	var constraints []*api.Constraint
	for _, id := range r.closed {
		constraints = append(constraints, api.NewConstraint("${node.unique.id}", "!=", id))
	}
	job.Constraints = append(constraints, job.Constraints...) // first, so that no other is blamed for a closed node
	job.TaskGroups = slices.Clone(job.TaskGroups)
	for i, group := range job.TaskGroups {
		job.TaskGroups[i] = updatedAtOnce(*group)
	}
	plan, _, err := r.adapter.client.Jobs().Plan(&job, false, write(ctx, value(job.Namespace)))
	switch {
	case forbidden(err):
		return jobPlan{unknown: "asking the scheduler needs submit-job"}
	case err != nil:
		return jobPlan{unknown: steady(r.adapter.explain(err).Error())}
	}
	return jobPlan{failed: plan.FailedTGAllocs}
}

// updatedAtOnce has a dry run place all of the group, and not only a rolling update's first step.
func updatedAtOnce(group api.TaskGroup) *api.TaskGroup {
	if group.Update != nil {
		update := *group.Update
		update.MaxParallel = new(max(value(group.Count), 1))
		update.Canary = new(0)
		update.AutoPromote = new(false)
		group.Update = &update
	}
	return &group
}

// jointShortage finds what each job's own dry run misses: that they need the same room. It plans one job with
// all the groups, and leaves out rules that it cannot carry over, so it errs towards room.
func (r *room) jointShortage(ctx context.Context, moves []*move) shortage {
	joint := api.Job{ID: new("allclear-check"), Type: new(api.JobTypeService)}
	var jobs []*api.Job
	for i, m := range moves {
		job := r.plans[groupKey{namespace: m.key.namespace, job: m.key.job}].job
		if job == nil || m.shortage != (shortage{}) {
			continue
		}
		if !slices.Contains(jobs, job) {
			jobs = append(jobs, job)
		}
		joint.Namespace = job.Namespace
		joint.Priority = new(max(value(joint.Priority), value(job.Priority)))
		joint.Datacenters = sortedSet(slices.Concat(joint.Datacenters, job.Datacenters))
		if job.NodePool != nil {
			joint.NodePool = new(api.NodePoolAll)
		}
		joint.AddTaskGroup(demandOf(job, m, fmt.Sprint("group-", i)))
	}
	if len(jobs) < 2 {
		return shortage{}
	}
	plan := r.dryRun(ctx, joint)
	for _, group := range joint.TaskGroups {
		if short := plan.shortageOf(*group.Name); short.unplaced > 0 {
			return short
		}
	}
	return shortage{}
}

// demandOf returns a group that needs the same resources as the allocations that move, and runs nothing.
func demandOf(job *api.Job, m *move, name string) *api.TaskGroup {
	original := groupIn(job, m.key.group)
	demand := api.NewTaskGroup(name, m.leaving)
	demand.Networks = original.Networks
	demand.EphemeralDisk = original.EphemeralDisk
	demand.Constraints = slices.DeleteFunc(slices.Concat(job.Constraints, original.Constraints), func(c *api.Constraint) bool {
		return strings.HasPrefix(c.Operand, "distinct_")
	})
	for _, task := range original.Tasks {
		demand.AddTask(&api.Task{
			Name: task.Name, Driver: task.Driver, Lifecycle: task.Lifecycle,
			Constraints: task.Constraints, Resources: task.Resources, LogConfig: task.LogConfig,
		})
	}
	return demand
}

func (r *room) hasNodeFor(job *api.Job) bool {
	return slices.ContainsFunc(r.nodes, func(node *api.NodeListStub) bool {
		return !slices.Contains(r.closed, node.ID) && couldTake(node, job)
	})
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
