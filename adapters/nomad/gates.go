package nomad

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// gateHolds returns what the volume and replacement gates hold, for allocations in scope that have stopped.
func (o *observer) gateHolds(ctx context.Context, allocs []*api.Allocation) (holds []events.Blocker, err error) {
	for _, alloc := range allocs {
		// A node's volumes count whether or not the drain saw the allocation that claimed them.
		workload, joined := o.known[alloc.ID]
		if workload.Ignored != "" || !joined && !o.opened.Target.Kind.IsMachine() {
			continue
		}
		if !o.opened.Policy.SkipVolumes {
			found, err := o.claims(ctx, alloc)
			if err != nil {
				return nil, err
			}
			holds = append(holds, found...)
		}
	}
	// Replacements go by what the drain has seen, since Nomad may collect a stopped allocation at any time.
	groups := map[string]bool{}
	for _, uid := range slices.Sorted(maps.Keys(o.known)) {
		alloc := allocationOf(o.known[uid])
		key := alloc.Namespace + "/" + alloc.JobID + "." + alloc.TaskGroup
		if o.opened.Policy.WaitReplacements && o.known[uid].Ignored == "" && !groups[key] {
			found, err := o.replacements(ctx, alloc, key)
			if err != nil {
				return nil, err
			}
			holds, groups[key] = append(holds, found...), true
		}
	}
	return holds, nil
}

// allocationOf recovers an allocation's job and group from its owner, and its name of the form JOB.GROUP[INDEX].
func allocationOf(w events.Workload) *api.Allocation {
	job := strings.TrimPrefix(w.Owner, "job "+w.Namespace+"/")
	group := strings.TrimPrefix(w.Name[:max(strings.LastIndex(w.Name, "["), 0)], job+".")
	return &api.Allocation{Namespace: w.Namespace, Name: w.Name, JobID: job, TaskGroup: group}
}

// csiVolumes returns the IDs of the CSI volumes that the allocation claims.
func csiVolumes(alloc *api.Allocation) (ids []string) {
	volumes := group(alloc).Volumes
	for _, name := range slices.Sorted(maps.Keys(volumes)) {
		if volume := volumes[name]; volume.Type == "csi" && volume.PerAlloc {
			ids = append(ids, volume.Source+alloc.Name[max(strings.LastIndex(alloc.Name, "["), 0):])
		} else if volume.Type == "csi" {
			ids = append(ids, volume.Source)
		}
	}
	return ids
}

func (a *Adapter) claims(ctx context.Context, alloc *api.Allocation) (holds []events.Blocker, err error) {
	for _, id := range csiVolumes(alloc) {
		hold := events.Blocker{Reason: events.ReasonVolumeAttached, Workload: alloc.Namespace + "/" + alloc.Name, Subject: id,
			Message: "its claim on the CSI volume " + id + " has not been released"}
		volume, _, err := a.client.CSIVolumes().Info(id, query(ctx, alloc.Namespace))
		switch {
		case notFound(err):
		case forbidden(err):
			hold.Message = "cannot read the CSI volume " + id + "; grant csi-read-volume, or use --wait-volumes=false"
			holds = append(holds, hold)
		case err != nil:
			return nil, err
		default:
			_, reads := volume.ReadAllocs[alloc.ID]
			_, writes := volume.WriteAllocs[alloc.ID]
			if reads || writes || slices.ContainsFunc(volume.Allocations, func(s *api.AllocationListStub) bool { return s.ID == alloc.ID }) {
				holds = append(holds, hold)
			}
		}
	}
	return holds, nil
}

func (a *Adapter) replacements(ctx context.Context, alloc *api.Allocation, name string) ([]events.Blocker, error) {
	job, _, err := a.client.Jobs().Info(alloc.JobID, query(ctx, alloc.Namespace))
	if notFound(err) || err == nil && (value(job.Stop) || value(job.Type) != api.JobTypeService) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	siblings, _, err := a.client.Jobs().Allocations(alloc.JobID, false, query(ctx, alloc.Namespace))
	if err != nil {
		return nil, err
	}
	wanted, placed, ready := value(group(&api.Allocation{Job: job, TaskGroup: alloc.TaskGroup}).Count), 0, 0
	for _, sibling := range siblings {
		running := sibling.ClientStatus == api.AllocClientStatusRunning
		if sibling.TaskGroup == alloc.TaskGroup && sibling.DesiredStatus == api.AllocDesiredStatusRun &&
			(running || sibling.ClientStatus == api.AllocClientStatusPending) {
			if placed++; running && value(value(sibling.DeploymentStatus).Healthy) {
				ready++
			}
		}
	}
	if ready >= wanted {
		return nil, nil
	}
	message := fmt.Sprintf("%s has %d of %d allocations healthy", name, ready, wanted)
	if placed < wanted {
		message += fmt.Sprintf("; %d cannot be scheduled yet, and nomad job status says why", wanted-placed)
	}
	return []events.Blocker{{Reason: events.ReasonReplacementNotReady, Workload: alloc.Namespace + "/" + alloc.Name, Subject: name, Message: message}}, nil
}
