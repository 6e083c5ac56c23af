package nomad

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// describeAll returns the observations of the drain's workloads: those that the read lists, and then those
// that it no longer does. If it fails, the next read compares with what was last reported.
func (o *observer) describeAll(ctx context.Context, shot *snapshot) ([]events.Event, error) {
	work := o.work.Load()
	logged := slices.Concat(work.Open, work.Proven)
	listed, err := o.describeListed(ctx, shot, logged)
	if err != nil {
		return nil, err
	}
	for _, workload := range logged {
		if _, known := o.known[workload.UID]; !known && workload.Rev <= shot.index {
			o.known[workload.UID] = workload // another watcher's find
		}
	}
	purged, err := o.describePurged(ctx, shot)
	if err != nil {
		return nil, err
	}
	observations := append(listed, purged...)
	for _, observation := range observations {
		if workload := observation.Workload; workload != nil {
			o.known[workload.UID] = *workload
		}
	}
	return observations, nil
}

func (o *observer) describeListed(ctx context.Context, shot *snapshot, logged []events.Workload) ([]events.Event, error) {
	inLog := map[string]bool{}
	for _, workload := range logged {
		inLog[workload.UID] = true
	}
	var observations []events.Event
	for _, alloc := range shot.allocs {
		workload, err := o.workloadOf(ctx, alloc, shot)
		if err != nil {
			return nil, err
		}
		o.jobs.Store(alloc.JobID, true)
		before, known := o.known[alloc.ID]
		// Nomad keeps finished allocations for hours. Those that were over before the drain are not its business.
		overBefore := over(workload) && !shot.changedInDrain(alloc)
		if overBefore && !known && !inLog[alloc.ID] {
			continue
		}

		if before.Phase == events.PhaseRunning && wasCutOff(alloc) {
			observations = append(observations, port.Workload(asStopping(workload)))
		}
		observation := port.Workload(workload)
		justStopped := known && before.Phase != events.PhaseStopped && workload.Phase == events.PhaseStopped
		if justStopped && o.watching {
			observation.Heard = events.SignStop
		}
		observations = append(observations, observation)

		justAsked := before.Phase == events.PhaseRunning && workload.Phase != events.PhaseRunning
		if justAsked && shot.node != nil && o.adapter.leftNone(ctx, alloc) {
			observations = append(observations, port.Outage(alloc.ID))
		}
	}
	return observations, nil
}

// wasCutOff reports whether batch work has ended because it was told to.
func wasCutOff(alloc *api.Allocation) bool {
	return batch(alloc) && ended(alloc) && alloc.DesiredStatus != api.AllocDesiredStatusRun
}

// asStopping is the step that two reads can miss. Without it, the work would seem to have finished.
func asStopping(workload events.Workload) events.Workload {
	workload.Phase = events.PhaseStopping
	workload.Exit = events.Exit{}
	return workload
}

// workloadOf is describe, with what earlier reads and the replacement's record add.
func (o *observer) workloadOf(ctx context.Context, alloc *api.Allocation, shot *snapshot) (workload events.Workload, err error) {
	workload = describe(alloc, shot)
	if before, known := o.known[alloc.ID]; known { // a job's drain reads today's job, which may be purged or changed
		workload.Grace = max(workload.Grace, before.Grace)
		workload.Volumes = sortedSet(slices.Concat(workload.Volumes, before.Volumes))
	}
	if workload.Phase == events.PhaseRunning && heldByAllowance(alloc, shot.node) {
		workload.Detail = withCause(workload.Detail, o.whyHeldBack(ctx, alloc))
	}
	if !o.opened.Policy.SkipData {
		workload.Copy, err = o.copies.of(ctx, alloc, shot)
	}
	return workload, err
}

// describePurged covers the workloads whose records went before they were over.
func (o *observer) describePurged(ctx context.Context, shot *snapshot) ([]events.Event, error) {
	listed := shot.listed()
	var observations []events.Event
	for _, uid := range slices.Sorted(maps.Keys(o.known)) {
		workload := o.known[uid]
		if listed[uid] || over(workload) {
			continue
		}
		workload = asPurged(workload, shot.index)
		if underWay(workload.Copy) {
			fact, err := o.copies.read(ctx, workload.Namespace, workload.Copy.Replacement, shot.node)
			if err != nil {
				return nil, err
			}
			workload.Copy = &fact
		}
		observations = append(observations, port.Workload(workload))
	}
	return observations, nil
}

// asPurged is the rule for an allocation that the read at the index no longer lists.
func asPurged(workload events.Workload, index uint64) events.Workload {
	workload.Rev = max(workload.Rev, index)
	if workload.Phase == events.PhaseStopped {
		return workload
	}
	if workload.Phase != events.PhaseVanished {
		workload.Grace += events.Duration(clientLag)
	}
	workload.Phase = events.PhaseVanished
	if !workload.Untracked {
		workload.Detail = "it was purged before allclear saw its client report a stop"
	}
	return workload
}

// over reports whether nothing is left to follow: the workload has stopped, and its disk is not being copied.
func over(workload events.Workload) bool {
	return workload.Phase == events.PhaseStopped && !underWay(workload.Copy)
}

// label is what messages call the workload.
func label(workload events.Workload) string { return workload.Namespace + "/" + workload.Name }

func sortedSet(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

// clientLag is how long a client may take to learn that an allocation has been purged, and to begin stopping it.
const clientLag = 10 * time.Second
