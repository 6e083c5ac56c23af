package fsm

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// A node's drain speaks for the machine, and not only for the workloads that it happened to see there.

func (d *Drain) speaksForMachine() bool {
	return d.rules > firstRules && d.opened.Target.Kind.IsMachine()
}

// machine returns the drained machine, or nil if the drain speaks for none or has yet to see it.
func (d *Drain) machine() *host {
	if !d.speaksForMachine() {
		return nil
	}
	return d.hosts[d.opened.Target.Name]
}

// machineHold is the rule for "may a final read speak for the machine?". It has no reason if it may.
func (d *Drain) machineHold(check *events.Check) events.Blocker {
	h := d.machine()
	name := d.machineName()
	sign := check.Heard
	heard := d.heard != "" || sign != "" && (sign != events.SignReadiness || !h.unreachable())
	switch required := d.opened.Policy.RequireNodeCheck; {
	case !d.speaksForMachine(), h.vouchedOff():
		return events.Blocker{}
	case check.Unlisted > 0:
		return events.Blocker{Reason: events.ReasonUnverified, Subject: name, Message: fmt.Sprintf(
			"%s says that it is still ending work whose records are gone (%d); if that lasts, look on the node", name, check.Unlisted)}
	case check.NodeChecked:
		return events.Blocker{}
	case h.unreachable() && (!heard || required):
		return d.unreachableHold()
	case !heard:
		return events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: d.opened.Target.Name, Message: fmt.Sprintf(
			"%s has not been heard from since the drain began (%s); a healthy node is heard within seconds. If it is off, run: %s",
			name, cmp.Or(check.Unanswered, "no sign of life"), d.attestCommand())}
	case check.RuntimeDown:
		return events.Blocker{Reason: events.ReasonUnverified, Subject: name, Message: fmt.Sprintf(
			"the kubelet of %s answers, but cannot list what runs there; mend its container runtime, "+
				"or switch the node off and, once it is unreachable, run: %s", name, d.attestCommand())}
	case required:
		return events.Blocker{Reason: events.ReasonUnverified, Subject: name, Message: fmt.Sprintf(
			"--require-node-check needs the list of the kubelet of %s: %s", name, cmp.Or(check.Unanswered, "it was not read"))}
	}
	return events.Blocker{}
}

func (d *Drain) unreachableHold() events.Blocker {
	return events.Blocker{Reason: events.ReasonNodeUnreachable, Subject: d.opened.Target.Name, Message: fmt.Sprintf(
		"%s is unreachable, so work that no record shows may still run there; bring it back, or if it is off run: %s",
		d.machineName(), d.attestCommand())}
}

func (d *Drain) machineName() string { return cmp.Or(d.opened.Target.Alias, d.opened.Target.Name) }

func (d *Drain) attestCommand() string { return "allclear attest " + d.opened.ID + " --reason TEXT" }

// lastCheckHold is machineHold for the latest final read, if that still counts.
func (d *Drain) lastCheckHold() events.Blocker {
	if !d.checkCounts() || d.check.Interim {
		return events.Blocker{}
	}
	return d.machineHold(&d.check)
}

func (d *Drain) silentAtLastCheck() bool {
	return d.lastCheckHold().Reason == events.ReasonNodeUnreachable
}

// unheardOf reports whether the machine is unreachable, and the drain needs to hear from it.
func (d *Drain) unheardOf() bool {
	return d.machine().unreachable() && !d.machine().vouchedOff() && (d.heard == "" || d.opened.Policy.RequireNodeCheck)
}

func signOf(e *events.Event) events.Sign {
	if e.Check != nil {
		return e.Check.Heard
	}
	return e.Heard
}

// changesContact reports whether the event's gap or sign of life is news.
func (d *Drain) changesContact(e *events.Event) bool {
	if e.Gap {
		return d.heard != ""
	}
	h := d.machine()
	sign := signOf(e)
	return d.speaksForMachine() && sign != "" && sign != events.SignReadiness && (d.heard == "" || h != nil && h.attestation != nil)
}

func (d *Drain) observeContact(e *events.Event) {
	if !d.changesContact(e) {
		return
	}
	if e.Gap {
		d.heard = ""
		d.readyAt = 0
		return
	}
	d.heard = signOf(e)
	if e.Heard == events.SignLease {
		d.readyAt = 0 // a kubelet that was silent during the last read may give its list now
	}
	if h := d.machine(); h != nil && h.attestation != nil {
		h.voidAttestation()
		d.regradeAll()
	}
}

// contact returns the best sign that the drain has of its machine.
func (d *Drain) contact() events.Sign {
	switch complete := d.State() == events.Complete; {
	case !d.speaksForMachine():
		return ""
	case complete && d.check.NodeChecked:
		return events.SignList
	case complete && d.heard == "" && !d.machine().vouchedOff():
		return d.check.Heard
	}
	return d.heard
}
