package nomad

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"
)

// This file reads what an allocation's job says of it.

const defaultKillTimeout = 5 * time.Second

func jobType(alloc *api.Allocation) string { return value(value(alloc.Job).Type) }

func system(alloc *api.Allocation) bool { return jobType(alloc) == api.JobTypeSystem }

// batch includes sysbatch, which Nomad's drain never exempts, and kills at its deadline.
func batch(alloc *api.Allocation) bool {
	return jobType(alloc) == api.JobTypeBatch || jobType(alloc) == api.JobTypeSysbatch
}

func group(alloc *api.Allocation) *api.TaskGroup { return groupIn(alloc.Job, alloc.TaskGroup) }

// groupIn returns an empty group if the job is nil, or no longer has one of that name.
func groupIn(job *api.Job, name string) *api.TaskGroup {
	for _, group := range value(job).TaskGroups {
		if value(group.Name) == name {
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
		if poststop(task) {
			continue
		}
		limit := task.ShutdownDelay + killTimeout(task)
		switch {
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

// csiVolumes returns the IDs of the CSI volumes that the allocation claims.
func csiVolumes(alloc *api.Allocation) (ids []string) {
	volumes := group(alloc).Volumes
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		volume := volumes[name]
		if volume.Type != "csi" {
			continue
		}
		id := volume.Source
		if volume.PerAlloc {
			id += indexSuffix(alloc)
		}
		ids = append(ids, id)
	}
	return ids
}

// indexSuffix returns the "[2]" of "api.app[2]".
func indexSuffix(alloc *api.Allocation) string {
	return alloc.Name[max(strings.LastIndex(alloc.Name, "["), 0):]
}

func restartPolicy(group *api.TaskGroup, taskName string) api.RestartPolicy {
	for _, task := range group.Tasks {
		if task.Name == taskName && task.RestartPolicy != nil {
			return *task.RestartPolicy
		}
	}
	return value(group.RestartPolicy)
}

// maxParallel is how many of a service's allocations may be missing or unjudged before Nomad's drain pauses.
func maxParallel(group *api.TaskGroup) int {
	if limit := value(group.Migrate).MaxParallel; limit != nil {
		return *limit
	}
	return 1
}
