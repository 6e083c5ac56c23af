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

// addGateFacts adds the volumes and the groups of the allocations in scope, as far as the policy needs
// them. It goes by what the drain knows, since Nomad may have collected their records.
func (o *observer) addGateFacts(ctx context.Context, shot *snapshot, gates *events.Gates) error {
	workloads := maps.Clone(o.known)
	for _, alloc := range shot.allocs { // a node's volumes count whether or not the drain saw the allocation that claimed them
		if _, joined := workloads[alloc.ID]; !joined && shot.node != nil {
			workloads[alloc.ID] = describe(alloc, shot)
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(workloads)) {
		w := workloads[uid]
		if w.Ignored != "" {
			continue
		}
		if !o.opened.Policy.SkipVolumes {
			claims, err := o.adapter.claims(ctx, w)
			gates.Volumes = append(gates.Volumes, claims...)
			if err != nil {
				return err
			}
		}
		if _, joined := o.known[uid]; !joined || !o.opened.Policy.WaitReplacements || w.Controller.Name == "" {
			continue
		}
		name := w.Namespace + "/" + w.Controller.Name + "." + w.Controller.Group
		if i := slices.IndexFunc(gates.Owners, func(owner events.Owner) bool { return owner.Name == name }); i >= 0 {
			gates.Owners[i].Lost++
			continue
		}
		owner, err := o.adapter.groupOf(ctx, w)
		owner.Name = name
		if err != nil {
			return err
		}
		gates.Owners = append(gates.Owners, owner)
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

func (a *Adapter) claims(ctx context.Context, w events.Workload) (claims []events.Volume, err error) {
	for _, id := range w.Volumes {
		claim := events.Volume{Name: id, Host: w.Host, State: events.VolumeClaimed, Workload: w.Namespace + "/" + w.Name}
		volume, _, err := a.client.CSIVolumes().Info(id, query(ctx, w.Namespace))
		switch {
		case notFound(err):
		case forbidden(err):
			claim.State = events.VolumeUnknown
			claim.Fault = "reading the CSI volume " + id + " needs csi-read-volume"
			claims = append(claims, claim)
		case err != nil:
			return nil, err
		default:
			_, reads := volume.ReadAllocs[w.UID]
			_, writes := volume.WriteAllocs[w.UID]
			if reads || writes || slices.ContainsFunc(volume.Allocations, func(s *api.AllocationListStub) bool { return s.ID == w.UID }) {
				claims = append(claims, claim)
			}
		}
	}
	return claims, nil
}

// groupOf returns how the allocation's group stands. A job that is stopped, or is no service, wants no replacement.
func (a *Adapter) groupOf(ctx context.Context, w events.Workload) (events.Owner, error) {
	owner := events.Owner{Lost: 1, Workload: w.Namespace + "/" + w.Name, Wanted: new(0), Undated: true}
	job, _, err := a.client.Jobs().Info(w.Controller.Name, query(ctx, w.Namespace))
	if notFound(err) || err == nil && (value(job.Stop) || value(job.Type) != api.JobTypeService) {
		return owner, nil
	} else if err != nil {
		return owner, err
	}
	siblings, _, err := a.client.Jobs().Allocations(w.Controller.Name, false, query(ctx, w.Namespace))
	*owner.Wanted = value(group(&api.Allocation{Job: job, TaskGroup: w.Controller.Group}).Count)
	for _, sibling := range siblings {
		running := sibling.ClientStatus == api.AllocClientStatusRunning
		if sibling.TaskGroup == w.Controller.Group && sibling.DesiredStatus == api.AllocDesiredStatusRun &&
			(running || sibling.ClientStatus == api.AllocClientStatusPending) {
			owner.Placed++
			if running && value(value(sibling.DeploymentStatus).Healthy) {
				owner.Ready++
			}
		}
	}
	if owner.Placed < *owner.Wanted {
		owner.Unplaced = *owner.Wanted - owner.Placed
		owner.Group = w.Controller.Group
		owner.Trouble = fmt.Sprintf("%d cannot be scheduled yet, and nomad job status says why", *owner.Wanted-owner.Placed)
	}
	return owner, err
}

// leftNone reports whether a service's allocation that has just been told to stop was the last of its group that ran.
func (a *Adapter) leftNone(ctx context.Context, alloc *api.Allocation) bool {
	if jobType(alloc) != api.JobTypeService || !value(alloc.DesiredTransition.Migrate) {
		return false
	}
	siblings, _, err := a.client.Jobs().Allocations(alloc.JobID, false, query(ctx, alloc.Namespace))
	return err == nil && !slices.ContainsFunc(siblings, func(sibling *api.AllocationListStub) bool {
		return sibling.TaskGroup == alloc.TaskGroup && sibling.DesiredStatus == api.AllocDesiredStatusRun &&
			sibling.ClientStatus == api.AllocClientStatusRunning && sibling.CreateIndex < alloc.AllocModifyIndex
	})
}
