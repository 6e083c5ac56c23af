package fsm

import (
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// A gate holds a drain whose workloads have all stopped. Each is one rule over the facts of the latest read.

// maxHolds is how many of them one read names.
const maxHolds = 100

func gatesHavePassed(d *Drain) []blocker {
	if !d.settled() {
		return d.gatesAhead()
	}
	if read := d.read.standing(); read != nil { // without one, lastReadAgrees holds
		return d.gateBlockers(read.Gates)
	}
	return nil
}

// gatesAhead names what is known to hold the workloads that have stopped, while others have yet to.
func (d *Drain) gatesAhead() (blockers []blocker) {
	for _, m := range d.scope.order {
		if m.status != events.Stopped {
			continue
		}
		if m.stall.Workload != "" {
			blockers = append(blockers, reported(m.stall))
		} else {
			blockers = append(blockers, d.copyBlockers(m)...)
		}
	}
	return blockers
}

// gateBlockers returns the gates that have not passed.
func (d *Drain) gateBlockers(gates *events.Gates) []blocker {
	if gates == nil {
		return nil
	}
	blockers := slices.Concat(
		jobIsOver(gates),
		d.disksAreCopied(),
		d.volumesHaveLeft(gates),
		d.replacementsAreReady(gates),
	)
	return cutShort(blockers, gates.Omitted)
}

// gated reports whether a final read is of no use until a gate's facts change.
func (d *Drain) gated() bool {
	read := d.read.latest
	return d.read.counts(read) && len(d.gateBlockers(read.Gates)) > 0
}

func jobIsOver(gates *events.Gates) (blockers []blocker) {
	for _, child := range gates.Children {
		what := "the child job " + child + " has not finished, and may still place an allocation"
		blockers = append(blockers, blockedBy(events.ReasonTargetOpen, child, what)...)
	}
	if gates.Unprocessed {
		blockers = append(blockers, blockedBy(events.ReasonTargetOpen, "", "the scheduler has yet to process the job's stop")...)
	}
	return blockers
}

func (d *Drain) disksAreCopied() (blockers []blocker) {
	for _, m := range d.scope.order {
		blockers = append(blockers, d.copyBlockers(m)...)
	}
	return blockers
}

func (d *Drain) volumesHaveLeft(gates *events.Gates) (blockers []blocker) {
	if d.opened.Policy.SkipVolumes {
		return nil
	}
	spared := d.spared()
	for _, volume := range gates.Volumes {
		// Only the node's agent could take a mount back.
		excused := volume.State == events.VolumeMounted && d.machine().vouchedOff()
		isSpared := slices.ContainsFunc(spared, func(m *member) bool { return m.label() == volume.Workload })
		if !volume.Staying && !excused && !isSpared {
			cause := Cause{events.ReasonVolumeAttached, volume.Name}
			blockers = append(blockers, blocker{Cause: cause, workload: volume.Workload, explanation: d.explainVolume(volume)})
		}
	}
	return blockers
}

func (d *Drain) explainVolume(volume events.Volume) explanation {
	switch volume.State {
	case events.VolumeMounted:
		what := "the kubelet of " + volume.Host + " has yet to unmount the volume " + volume.Name
		if d.machine().unreachable() {
			return explanation{what + ", and is unreachable", "if the node is off, run: " + d.attestCommand()}
		}
		return explanation{what: what}
	case events.VolumeClaimed:
		return explanation{what: "its claim on the CSI volume " + volume.Name + " has not been released"}
	case events.VolumeAttached:
		return explanation{what: d.explainAttachment(volume)}
	default:
		return explanation{what: "cannot tell whether volumes are detached; grant the right, or use --wait-volumes=false: " + volume.Fault}
	}
}

func (d *Drain) explainAttachment(volume events.Volume) string {
	what := "the volume " + volume.Name
	if volume.Claim != "" {
		what += " of its claim " + volume.Claim
	}
	what += " is still attached to " + volume.Host
	switch machine := d.machine(); {
	case volume.Fault != "":
		return what + ", and detaching fails: " + volume.Fault
	case machine.vouchedOff() && !machine.Fenced:
		return what + "; Kubernetes detaches it from a node that is off once that has the taint node.kubernetes.io/out-of-service"
	}
	return what
}

// cutShort keeps a list within maxHolds, and counts the rest together with the facts that were omitted.
func cutShort(blockers []blocker, omitted int) []blocker {
	blockers, cut := head(blockers)
	if cut+omitted == 0 || len(blockers) == 0 {
		return blockers
	}
	last := blockers[len(blockers)-1]
	return append(blockers, blockedBy(last.Reason, "", fmt.Sprintf("%d more gates have not passed", cut+omitted))...)
}

// bounded cuts facts that would not fit a message. Those that hold are kept, a mount last, since only that can
// be excused without a new read.
func bounded(gates *events.Gates) *events.Gates {
	if gates == nil || len(gates.Volumes)+len(gates.Owners)+len(gates.Children) <= maxHolds {
		return gates
	}
	var volumes, mounts []events.Volume
	for _, volume := range gates.Volumes {
		volume.Fault = fmt.Sprintf("%.500s", volume.Fault)
		switch {
		case volume.Staying:
			continue
		case volume.State == events.VolumeMounted:
			mounts = append(mounts, volume)
		default:
			volumes = append(volumes, volume)
		}
	}
	var owners []events.Owner
	for _, owner := range gates.Owners {
		if !replaced(owner) {
			owner.Trouble = fmt.Sprintf("%.500s", owner.Trouble)
			owners = append(owners, owner)
		}
	}
	kept := *gates
	var volumesCut, ownersCut, childrenCut int
	kept.Volumes, volumesCut = head(append(volumes, mounts...))
	kept.Owners, ownersCut = head(owners)
	kept.Children, childrenCut = head(gates.Children)
	kept.Omitted += volumesCut + ownersCut + childrenCut
	return &kept
}

// head returns the first maxHolds, and how many that leaves out.
func head[T events.Volume | events.Owner | string | blocker](all []T) (kept []T, cut int) {
	kept = all[:min(len(all), maxHolds)]
	return kept, len(all) - len(kept)
}
