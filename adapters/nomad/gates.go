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

// addGateFacts adds the volumes and the groups of the allocations in scope, as far as the policy needs them.
func (o *observer) addGateFacts(ctx context.Context, allocs []*api.Allocation, gates *events.Gates) error {
	for _, alloc := range allocs {
		// A node's volumes count whether or not the drain saw the allocation that claimed them.
		workload, joined := o.known[alloc.ID]
		if workload.Ignored != "" || !joined && !o.opened.Target.Kind.IsMachine() {
			continue
		}
		if !o.opened.Policy.SkipVolumes {
			claims, err := o.adapter.claims(ctx, alloc)
			if gates.Volumes = append(gates.Volumes, claims...); err != nil {
				return err
			}
		}
		name := alloc.Namespace + "/" + alloc.JobID + "." + alloc.TaskGroup
		if i := slices.IndexFunc(gates.Owners, func(owner events.Owner) bool { return owner.Name == name }); joined && i >= 0 {
			gates.Owners[i].Lost++
		} else if joined && o.opened.Policy.WaitReplacements && jobType(alloc) == api.JobTypeService {
			owner, err := o.adapter.groupOf(ctx, alloc)
			if owner.Name = name; err != nil {
				return err
			}
			gates.Owners = append(gates.Owners, owner)
		}
	}
	return nil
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

func (a *Adapter) claims(ctx context.Context, alloc *api.Allocation) (claims []events.Volume, err error) {
	for _, id := range csiVolumes(alloc) {
		claim := events.Volume{Name: id, Host: alloc.NodeID, State: events.VolumeClaimed, Workload: alloc.Namespace + "/" + alloc.Name}
		volume, _, err := a.client.CSIVolumes().Info(id, query(ctx, alloc.Namespace))
		switch {
		case notFound(err):
		case forbidden(err):
			claim.State, claim.Fault = events.VolumeUnknown, "reading the CSI volume "+id+" needs csi-read-volume"
			claims = append(claims, claim)
		case err != nil:
			return nil, err
		default:
			_, reads := volume.ReadAllocs[alloc.ID]
			_, writes := volume.WriteAllocs[alloc.ID]
			if reads || writes || slices.ContainsFunc(volume.Allocations, func(s *api.AllocationListStub) bool { return s.ID == alloc.ID }) {
				claims = append(claims, claim)
			}
		}
	}
	return claims, nil
}

// groupOf returns how the allocation's group stands. A job that is stopped wants none.
func (a *Adapter) groupOf(ctx context.Context, alloc *api.Allocation) (events.Owner, error) {
	owner := events.Owner{Lost: 1, Workload: alloc.Namespace + "/" + alloc.Name, Wanted: new(0), Undated: true}
	job, _, err := a.client.Jobs().Info(alloc.JobID, query(ctx, alloc.Namespace))
	if notFound(err) || err == nil && value(job.Stop) {
		return owner, nil
	} else if err != nil {
		return owner, err
	}
	siblings, _, err := a.client.Jobs().Allocations(alloc.JobID, false, query(ctx, alloc.Namespace))
	*owner.Wanted = value(group(&api.Allocation{Job: job, TaskGroup: alloc.TaskGroup}).Count)
	for _, sibling := range siblings {
		running := sibling.ClientStatus == api.AllocClientStatusRunning
		if sibling.TaskGroup == alloc.TaskGroup && sibling.DesiredStatus == api.AllocDesiredStatusRun &&
			(running || sibling.ClientStatus == api.AllocClientStatusPending) {
			if owner.Placed++; running && value(value(sibling.DeploymentStatus).Healthy) {
				owner.Ready++
			}
		}
	}
	if owner.Placed < *owner.Wanted {
		owner.Trouble = fmt.Sprintf("%d cannot be scheduled yet, and nomad job status says why", *owner.Wanted-owner.Placed)
	}
	return owner, err
}
