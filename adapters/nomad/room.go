package nomad

import (
	"context"
	"path"
	"slices"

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

func (r *room) jobOf(key groupKey) *api.Job { return r.plans[key.ofJob()].job }

// planOf has no job if that is gone or stopped.
func (r *room) planOf(ctx context.Context, key groupKey) (plan jobPlan, err error) {
	key = key.ofJob()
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
