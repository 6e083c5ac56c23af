package fsm

import (
	"cmp"
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// A node's drain speaks for the machine, and not only for the workloads that it happened to see there.

// contact is what the drain has heard from its machine.
type contact struct {
	// heard is its sign of life since the drain began, or since changes were last missed. It is never SignReadiness.
	heard events.Sign
	// missedAt is when changes were last missed, if they were.
	missedAt time.Time
}

// heartbeatPatience is the kubelet's period, with some slack.
const heartbeatPatience = 12 * time.Second

func machineWasHeard(d *Drain) []blocker {
	if d.awaitsFirstHeartbeat() {
		return blockedBy(events.ReasonFinalCheck, "", "waiting for the next heartbeat of "+d.machineName()+", which comes every 10s")
	}
	if read := d.finalRead(); read != nil {
		return d.machineBlockers(read)
	}
	if d.unheardOf() && d.scope.tally.Left() == 0 { // any workload that is left names the machine itself
		return d.machineUnreachable()
	}
	return nil
}

// awaitsFirstHeartbeat reports whether the machine is unheard only because it could not be asked, and its heartbeat is not yet due.
func (d *Drain) awaitsFirstHeartbeat() bool {
	read := d.finalRead()
	if read == nil || !read.Unasked || d.State().Ended() {
		return false
	}
	return d.silentAtLastRead() && !d.machine().unreachable() && d.now.Before(d.heartbeatDueAt())
}

func (d *Drain) heartbeatDueAt() time.Time {
	return cmp.Or(d.contact.missedAt, d.log.startedAt).Add(heartbeatPatience)
}

// machineBlockers is the rule for "may a final read speak for the machine?".
func (d *Drain) machineBlockers(read *events.Check) []blocker {
	machine := d.machine()
	name := d.machineName()
	required := d.opened.Policy.RequireNodeCheck
	heard := d.contact.heard != "" || isSignOfLife(read.Heard, machine)
	switch {
	case !d.speaksForMachine(), machine.vouchedOff():
		return nil
	case read.Unlisted > 0:
		return blockedBy(events.ReasonUnverified, name, fmt.Sprintf(
			"%s says that it is still ending work whose records are gone (%d); if that lasts, look on the node", name, read.Unlisted))
	case read.NodeChecked:
		return nil
	case machine.unreachable() && (!heard || required):
		return d.machineUnreachable()
	case !heard:
		return blockedUntilAttested(events.ReasonNodeUnreachable, d.opened.Target.Name,
			fmt.Sprintf("%s has not been heard from since the drain began (%s)", name, cmp.Or(read.Unanswered, "no sign of life")),
			"a healthy node is heard within seconds. If it is off, run: "+d.attestCommand())
	case read.RuntimeDown:
		return blockedUntilAttested(events.ReasonUnverified, name,
			"the kubelet of "+name+" answers, but cannot list what runs there",
			"mend its container runtime, or switch the node off and, once it is unreachable, run: "+d.attestCommand())
	case required:
		return blockedBy(events.ReasonUnverified, name,
			"--require-node-check needs the list of the kubelet of "+name+": "+cmp.Or(read.Unanswered, "it was not read"))
	}
	return nil
}

// isSignOfLife takes the orchestrator's opinion for one only while it has not changed its mind.
func isSignOfLife(sign events.Sign, machine *host) bool {
	if sign == events.SignReadiness {
		return !machine.unreachable()
	}
	return sign != ""
}

func (d *Drain) machineUnreachable() []blocker {
	return blockedUntilAttested(events.ReasonNodeUnreachable, d.opened.Target.Name,
		d.machineName()+" is unreachable, so work that no record shows may still run there",
		"bring it back, or if it is off run: "+d.attestCommand())
}

func (d *Drain) speaksForMachine() bool {
	return d.log.rules > firstRules && d.opened.Target.Kind.IsMachine()
}

// machine returns the drained machine, or nil if the drain speaks for none or has yet to see it.
func (d *Drain) machine() *host {
	if !d.speaksForMachine() {
		return nil
	}
	return d.scope.hosts[d.opened.Target.Name]
}

func (d *Drain) machineName() string { return cmp.Or(d.opened.Target.Alias, d.opened.Target.Name) }

// silentAtLastRead reports whether a final read that still counts could not hear the machine.
func (d *Drain) silentAtLastRead() bool {
	read := d.read.latest
	if !d.read.counts(read) || read.Interim {
		return false
	}
	blockers := d.machineBlockers(read)
	return len(blockers) > 0 && blockers[0].Reason == events.ReasonNodeUnreachable
}

// unheardOf reports whether the machine is unreachable, and the drain needs to hear from it.
func (d *Drain) unheardOf() bool {
	needsAnswer := d.contact.heard == "" || d.opened.Policy.RequireNodeCheck
	return needsAnswer && d.machine().unreachable() && !d.machine().vouchedOff()
}

// bestSign returns the best sign that the drain has of its machine.
func (d *Drain) bestSign() events.Sign {
	read := d.completingRead()
	switch {
	case !d.speaksForMachine():
		return ""
	case read.NodeChecked:
		return events.SignList
	case d.machine().vouchedOff():
		return d.contact.heard
	}
	return cmp.Or(d.contact.heard, read.Heard)
}

type machineHeard events.Sign

func (f machineHeard) isNews(d *Drain) bool {
	sign := events.Sign(f)
	if !d.speaksForMachine() || sign == "" || sign == events.SignReadiness {
		return false
	}
	return d.contact.heard == "" || d.machine().attested()
}

func (f machineHeard) apply(d *Drain) {
	if !f.isNews(d) {
		return
	}
	d.contact.heard = events.Sign(f)
	if machine := d.machine(); machine.attested() {
		machine.voidAttestation()
		d.regradeAll()
	}
}

// changesMissed says that a watch had a gap, so that earlier signs of life no longer count.
type changesMissed struct{}

func (changesMissed) isNews(d *Drain) bool { return d.contact.heard != "" }

func (changesMissed) apply(d *Drain) { d.contact = contact{missedAt: d.now} }
