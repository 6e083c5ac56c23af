package fsm

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// A gate holds a drain whose workloads have all stopped. Each is one rule over logged facts.

// maxHolds is how many of them one check names.
const maxHolds = 100

// gateHolds returns the gates that have not passed.
func (d *Drain) gateHolds(gates *events.Gates) (holds []events.Blocker) {
	if gates == nil {
		return nil
	}
	add := func(hold events.Blocker) {
		if hold.Reason != "" {
			holds = append(holds, hold)
		}
	}
	for _, child := range gates.Children {
		add(events.Blocker{Reason: events.ReasonTargetOpen, Subject: child,
			Message: "the child job " + child + " has not finished, and may still place an allocation"})
	}
	if gates.Unprocessed {
		add(events.Blocker{Reason: events.ReasonTargetOpen, Message: "the scheduler has yet to process the job's stop"})
	}
	for _, m := range d.order {
		hold, _ := d.copyHold(m)
		add(hold)
	}
	for _, volume := range gates.Volumes {
		if !d.opened.Policy.SkipVolumes {
			add(d.volumeHold(volume))
		}
	}
	for _, owner := range gates.Owners {
		if d.opened.Policy.WaitReplacements && !replaced(owner) && (!d.opened.Policy.Reopens || !AwaitsReopening(owner)) {
			add(events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: owner.Workload, Subject: owner.Name, Message: shortfall(owner)})
		}
	}
	if more := max(len(holds)-maxHolds, 0) + gates.Omitted; more > 0 && len(holds) > 0 {
		holds = holds[:min(len(holds), maxHolds)]
		add(events.Blocker{Reason: holds[len(holds)-1].Reason, Message: fmt.Sprintf("%d more gates have not passed", more)})
	}
	return holds
}

// bounded cuts facts that would not fit a message. Those that hold are kept, a mount last, since only that can
// be excused without a new read.
func (d *Drain) bounded(gates *events.Gates) *events.Gates {
	if gates == nil || len(gates.Volumes)+len(gates.Owners)+len(gates.Children) <= maxHolds {
		return gates
	}
	kept := events.Gates{Unprocessed: gates.Unprocessed, Omitted: gates.Omitted}
	for _, mounts := range []bool{false, true} {
		for _, volume := range gates.Volumes {
			if !volume.Staying && mounts == (volume.State == events.VolumeMounted) {
				volume.Fault = fmt.Sprintf("%.500s", volume.Fault)
				kept.Volumes = append(kept.Volumes, volume)
			}
		}
	}
	for _, owner := range gates.Owners {
		if !replaced(owner) {
			owner.Trouble = fmt.Sprintf("%.500s", owner.Trouble)
			kept.Owners = append(kept.Owners, owner)
		}
	}
	kept.Volumes = head(kept.Volumes, &kept.Omitted)
	kept.Owners = head(kept.Owners, &kept.Omitted)
	kept.Children = head(gates.Children, &kept.Omitted)
	return &kept
}

func head[T events.Volume | events.Owner | string](facts []T, omitted *int) []T {
	*omitted += max(len(facts)-maxHolds, 0)
	return facts[:min(len(facts), maxHolds)]
}

// checkCounts reports whether the latest check began after everything else was in place.
func (d *Drain) checkCounts() bool { return d.readyAt > 0 && d.check.After >= d.readyAt }

// gated reports whether a final read is of no use until a gate's facts change.
func (d *Drain) gated() bool { return d.checkCounts() && len(d.gateHolds(d.check.Gates)) > 0 }

// holdsOf returns all that keeps a check from completing the drain.
func (d *Drain) holdsOf(check *events.Check) []events.Blocker {
	holds := check.Holds
	if check.Gates != nil {
		holds = d.gateHolds(check.Gates)
	}
	switch hold := cmp.Or(d.machineHold(check), d.doubtHold(check)); {
	case len(holds) > 0:
		return holds
	case check.Interim:
		return []events.Blocker{finalRead}
	case hold.Reason != "":
		return []events.Blocker{hold}
	}
	return nil
}

// volumeHold is the rule for "has this volume left?".
func (d *Drain) volumeHold(volume events.Volume) events.Blocker {
	machineOff := d.machine().vouchedOff()
	hold := events.Blocker{Reason: events.ReasonVolumeAttached, Workload: volume.Workload, Subject: volume.Name}
	switch {
	case volume.Staying, volume.State == events.VolumeMounted && machineOff: // only the node's agent could take that back
		return events.Blocker{}
	case volume.State == events.VolumeMounted:
		hold.Message = "the kubelet of " + volume.Host + " has yet to unmount the volume " + volume.Name
		if d.machine().unreachable() {
			hold.Message += ", and is unreachable; if the node is off, run: " + d.attestCommand()
		}
	case volume.State == events.VolumeClaimed:
		hold.Message = "its claim on the CSI volume " + volume.Name + " has not been released"
	case volume.State == events.VolumeAttached:
		hold.Message = "the volume " + volume.Name
		if volume.Claim != "" {
			hold.Message += " of its claim " + volume.Claim
		}
		hold.Message += " is still attached to " + volume.Host
		if volume.Fault != "" {
			hold.Message += ", and detaching fails: " + volume.Fault
		} else if machineOff && !d.machine().Fenced {
			hold.Message += "; Kubernetes detaches it from a node that is off once that has the taint node.kubernetes.io/out-of-service"
		}
	default:
		hold.Message = "cannot tell whether volumes are detached; grant the right, or use --wait-volumes=false: " + volume.Fault
	}
	return hold
}

// replaced is the rule for "has this owner made up for its loss?". One that was short of workloads
// before the drain does not hold it for that.
func replaced(owner events.Owner) bool {
	if owner.Wanted != nil && owner.Ready >= *owner.Wanted || owner.Wanted == nil && owner.Before > 0 && owner.Ready >= owner.Before {
		return true
	}
	// Drains that run at once see the same new workloads, so none can call a ready one its own while others start or are yet to be made.
	return !owner.Undated && owner.Fresh >= owner.Lost && owner.Starting == 0 && unmade(owner) == 0
}

// AwaitsReopening reports whether all that the owner lacks is workloads that have no place while the node is closed.
func AwaitsReopening(owner events.Owner) bool {
	placed := owner
	placed.Ready = owner.Ready + owner.Unplaced
	placed.Fresh = owner.Fresh + owner.Unplaced
	placed.Starting = max(owner.Starting-owner.Unplaced, 0)
	return !replaced(owner) && replaced(placed)
}

// unmade counts the workloads that the owner has yet to make, to have as many as before.
func unmade(owner events.Owner) int {
	needed := owner.Before
	if owner.Wanted != nil {
		needed = min(*owner.Wanted, cmp.Or(owner.Before, *owner.Wanted))
	}
	return max(needed-owner.Placed, 0)
}

func shortfall(owner events.Owner) string {
	lost := owner.Lost
	if owner.Wanted != nil {
		lost = min(lost, *owner.Wanted) // one replica may have been lost many times
	}
	message := fmt.Sprintf("%s has %d of %d replacements ready", owner.Name, owner.Fresh, max(lost, owner.Fresh+owner.Starting+unmade(owner)))
	if owner.Undated {
		message = fmt.Sprintf("%s has %d of %d allocations healthy", owner.Name, owner.Ready, owner.Placed+unmade(owner))
	}
	switch {
	case owner.Trouble != "":
		return message + "; " + owner.Trouble
	case unmade(owner) > 0:
		return fmt.Sprintf("%s; its controller has yet to make %d", message, unmade(owner))
	}
	return message
}
