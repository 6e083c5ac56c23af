package nomad

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"
)

// Each job's own dry run misses that jobs need the same room. This file plans one made-up job with all their
// groups. It leaves out the rules that it cannot carry over, so it errs towards room.

// demand is a number of one group's allocations to place.
type demand struct {
	key   groupKey
	count int
}

// share lowers the room of each group that moves in several steps by what the others' first step takes.
// It returns what the groups that each have room lack together.
func (r *room) share(ctx context.Context, moves []*move) shortage {
	known := slices.DeleteFunc(slices.Clone(moves), func(m *move) bool { return m.unknown != "" || r.jobOf(m.key) == nil })
	ofAnotherJob := func(m *move) bool { return m.key.ofJob() != known[0].key.ofJob() }
	if !slices.ContainsFunc(known, ofAnotherJob) {
		return shortage{}
	}
	var fitting []demand
	for _, m := range known {
		if m.unplaced == 0 {
			fitting = append(fitting, demand{m.key, m.leaving})
		}
	}
	joint := r.together(ctx, fitting)
	if joint.unplaced == 0 && len(fitting) == len(known) {
		return joint
	}
	for _, m := range known {
		if m.here > m.allowance() {
			r.placeAfterOthers(ctx, m, known)
		}
	}
	return joint
}

func (r *room) placeAfterOthers(ctx context.Context, m *move, moves []*move) {
	var others []demand
	for _, other := range moves {
		if first := other.firstStep(); other != m && first > 0 {
			others = append(others, demand{other.key, first})
		}
	}
	without := r.together(ctx, others)
	with := r.together(ctx, append(others, demand{m.key, m.leaving}))
	if lacks := with.unplaced - without.unplaced; lacks > m.unplaced {
		m.shortage = shortage{unplaced: min(lacks, m.leaving), cause: with.cause + ", once other jobs have moved"}
	}
}

// together returns no shortage if the scheduler gives no answer.
func (r *room) together(ctx context.Context, demands []demand) (total shortage) {
	if len(demands) == 0 {
		return total
	}
	joint := api.Job{ID: new("allclear-check"), Type: new(api.JobTypeService)}
	for i, d := range demands {
		job := r.jobOf(d.key)
		joint.Namespace = job.Namespace
		joint.Priority = new(max(value(joint.Priority), value(job.Priority)))
		joint.Datacenters = sortedSet(slices.Concat(joint.Datacenters, job.Datacenters))
		if job.NodePool != nil {
			joint.NodePool = new(api.NodePoolAll)
		}
		joint.AddTaskGroup(d.asGroup(job, fmt.Sprint("group-", i)))
	}
	plan := r.dryRun(ctx, joint)
	for _, group := range joint.TaskGroups {
		short := plan.shortageOf(*group.Name)
		total.unplaced += short.unplaced
		total.cause = cmp.Or(total.cause, short.cause)
	}
	return total
}

// asGroup returns a group that needs the same resources, and runs nothing.
func (d demand) asGroup(job *api.Job, name string) *api.TaskGroup {
	original := groupIn(job, d.key.group)
	group := api.NewTaskGroup(name, d.count)
	group.Networks = original.Networks
	group.EphemeralDisk = original.EphemeralDisk
	group.Constraints = slices.DeleteFunc(slices.Concat(job.Constraints, original.Constraints), func(c *api.Constraint) bool {
		return strings.HasPrefix(c.Operand, "distinct_")
	})
	for _, task := range original.Tasks {
		group.AddTask(&api.Task{
			Name: task.Name, Driver: task.Driver, Lifecycle: task.Lifecycle,
			Constraints: task.Constraints, Resources: task.Resources, LogConfig: task.LogConfig,
		})
	}
	return group
}
