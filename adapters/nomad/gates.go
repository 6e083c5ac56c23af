package nomad

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// addGateFacts adds the volumes and the groups of the allocations in scope, as far as the policy needs
// them. It goes by what the drain knows, since Nomad may have collected their records.
func (o *observer) addGateFacts(ctx context.Context, shot *snapshot, gates *events.Gates) (err error) {
	if !o.opened.Policy.SkipVolumes {
		gates.Volumes, err = o.claimedVolumes(ctx, shot)
		if err != nil {
			return err
		}
	}
	if o.opened.Policy.WaitReplacements {
		gates.Owners, err = o.groups(ctx)
	}
	return err
}

// inScope returns the workloads that are not ignored, in the order of their UIDs.
func inScope(workloads map[string]events.Workload) (list []events.Workload) {
	for _, uid := range slices.Sorted(maps.Keys(workloads)) {
		if w := workloads[uid]; w.Ignored == "" {
			list = append(list, w)
		}
	}
	return list
}

func (o *observer) claimedVolumes(ctx context.Context, shot *snapshot) ([]events.Volume, error) {
	workloads := maps.Clone(o.known)
	for _, alloc := range shot.allocs { // a node's volumes count whether or not the drain saw the allocation that claimed them
		if _, known := workloads[alloc.ID]; !known && shot.node != nil {
			workloads[alloc.ID] = describe(alloc, shot)
		}
	}
	var volumes []events.Volume
	for _, w := range inScope(workloads) {
		claims, err := o.adapter.claims(ctx, w)
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, claims...)
	}
	return volumes, nil
}

// claims returns the CSI volumes that the workload still claims, or that the token may not read.
func (a *Adapter) claims(ctx context.Context, w events.Workload) (claims []events.Volume, err error) {
	for _, id := range w.Volumes {
		volume, _, err := a.client.CSIVolumes().Info(id, query(ctx, w.Namespace))
		if notFound(err) {
			continue
		}
		claim := events.Volume{Name: id, Host: w.Host, State: events.VolumeClaimed, Workload: label(w)}
		switch {
		case forbidden(err):
			claim.State = events.VolumeUnknown
			claim.Fault = "reading the CSI volume " + id + " needs csi-read-volume"
			claims = append(claims, claim)
		case err != nil:
			return nil, err
		case claimedBy(volume, w.UID):
			claims = append(claims, claim)
		}
	}
	return claims, nil
}

func claimedBy(volume *api.CSIVolume, allocID string) bool {
	_, reads := volume.ReadAllocs[allocID]
	_, writes := volume.WriteAllocs[allocID]
	listed := slices.ContainsFunc(volume.Allocations, func(stub *api.AllocationListStub) bool { return stub.ID == allocID })
	return reads || writes || listed
}

// groups returns how each task group stands that has lost an allocation to the drain.
func (o *observer) groups(ctx context.Context) ([]events.Owner, error) {
	var owners []events.Owner
	for _, w := range inScope(o.known) {
		if w.Controller.Name == "" {
			continue
		}
		key := groupKey{w.Namespace, w.Controller.Name, w.Controller.Group}
		name := key.String()
		if i := slices.IndexFunc(owners, func(owner events.Owner) bool { return owner.Name == name }); i >= 0 {
			owners[i].Lost++
			continue
		}
		owner, err := o.adapter.groupOf(ctx, key, o.causes)
		if err != nil {
			return nil, err
		}
		owner.Name = name
		owner.Workload = label(w)
		owner.Lost = 1
		owners = append(owners, owner)
	}
	return owners, nil
}

// groupOf counts a task group's allocations. A job that is gone or stopped, or is no service, wants none.
func (a *Adapter) groupOf(ctx context.Context, key groupKey, known causes) (events.Owner, error) {
	owner := events.Owner{Wanted: new(0), Undated: true}
	job, _, err := a.client.Jobs().Info(key.job, query(ctx, key.namespace))
	if notFound(err) {
		return owner, nil
	}
	if err != nil {
		return owner, err
	}
	if value(job.Stop) || value(job.Type) != api.JobTypeService {
		return owner, nil
	}
	allocs, err := a.census(ctx, key)
	if err != nil {
		return owner, err
	}
	wanted := value(groupIn(job, key.group).Count)
	owner.Wanted = &wanted
	owner.Placed = allocs.count(isPlaced)
	owner.Ready = allocs.count(isHealthy)
	if owner.Placed < wanted {
		owner.Unplaced = wanted - owner.Placed
		owner.Group = key.group
	}
	if owner.Ready < wanted {
		owner.Trouble = known.of(key, func() string { return a.groupTrouble(ctx, key, allocs, wanted) })
	}
	return owner, nil
}

// leftNone reports whether a service's allocation that has just been told to stop was the last of its group that ran.
func (a *Adapter) leftNone(ctx context.Context, alloc *api.Allocation) bool {
	if jobType(alloc) != api.JobTypeService || !value(alloc.DesiredTransition.Migrate) {
		return false
	}
	siblings, err := a.census(ctx, keyOf(alloc))
	ranAlready := func(sibling *api.AllocationListStub) bool {
		return sibling.ClientStatus == api.AllocClientStatusRunning && sibling.CreateIndex < alloc.AllocModifyIndex
	}
	return err == nil && !slices.ContainsFunc(siblings, ranAlready)
}
