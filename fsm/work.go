package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Work is what a drain needs from the outside world now. It follows from stored events alone, and
// all of it is safe to repeat.
type Work struct {
	// Close asks for the target to be closed to new work.
	Close bool
	// Closed is set once it is.
	Closed bool
	// Stale is set while the log says that the cluster cannot be seen.
	Stale bool
	// Stop lists the workloads to ask to stop.
	Stop []events.Workload
	// WhileUnready holds the UIDs of those that must not be asked if they have become ready meanwhile.
	WhileUnready map[string]bool
	// Detach lists those to take from their owners, or to keep so, and PutBack those to give back.
	Detach, PutBack []events.Workload
	// Exclude asks for the node to leave its load balancers.
	Exclude bool
	// Open lists the workloads in scope that their node's agent has not confirmed stopped.
	Open []events.Workload
	// Proven lists the others in scope, once the gates are to be read for them. Another observer may have found them.
	Proven []events.Workload
	// Target is how the log has it.
	Target events.TargetState
	// Heartbeats lists the machines whose next sign of life would change a grade.
	Heartbeats []string
	// Listen is set while the drained machine has yet to be heard from, and Off while it is said to be off.
	Listen, Off bool
	// Gated is set while a gate holds the drain. The observer then reports each change in the gates' facts.
	Gated bool
	// Pauses are those that the engine has yet to see out.
	Pauses []Pause
	// CheckAfter, unless zero, asks for a fresh consistent read, and is the After of its result.
	CheckAfter int
	// WakeAt, unless zero, is when the drain needs a tick.
	WakeAt time.Time
}

// Work returns what the drain needs now.
func (d *Drain) Work() Work {
	if d.State().Ended() {
		return Work{}
	}
	work := Work{Target: d.target.TargetState, Closed: d.target.Closed, Stale: d.view.stale != "", WakeAt: d.opened.Deadline}
	d.needClosing(&work)
	d.needReplacements(&work)
	d.needExclusion(&work)
	d.needEvictions(&work)
	d.needWatching(&work)
	d.needSignsOfLife(&work)
	d.needPauses(&work)
	d.needGuardTicks(&work)
	d.needFinalRead(&work)
	return work
}

// wakeAt asks for a tick at that time, unless one is needed sooner.
func (w *Work) wakeAt(at time.Time) {
	if w.WakeAt.IsZero() || at.Before(w.WakeAt) {
		w.WakeAt = at
	}
}

// wakeWhenDue asks for a tick at each of the times that has yet to come.
func (d *Drain) wakeWhenDue(work *Work, times ...time.Time) {
	for _, at := range times {
		if at.After(d.now) {
			work.wakeAt(at)
		}
	}
}

func (d *Drain) mayClose() bool { return d.opened.Policy.Act && d.view.synced && !d.AwaitsHook() }

func (d *Drain) mayEvict() bool { return d.mayClose() && d.target.Closed }

func (d *Drain) needClosing(work *Work) { work.Close = d.mayClose() && !d.target.Closed }

func (d *Drain) needEvictions(work *Work) {
	if !d.mayEvict() {
		return
	}
	work.WhileUnready = map[string]bool{}
	wave := d.currentWave()
	for _, m := range d.scope.order {
		if m.status != events.Running || m.Protected != "" {
			continue
		}
		switch {
		case d.evictionHold(m, wave).Reason != "":
			d.wakeWhenDue(work, m.replacedAt, PreferenceOf(m.Workload).Until)
		case d.now.Before(m.notBefore()):
			work.wakeAt(m.notBefore())
		default:
			work.Stop = append(work.Stop, m.Workload)
			if d.goesAsUnready(m) {
				work.WhileUnready[m.UID] = true
			}
		}
	}
}

// needWatching lists the workloads that lack their node's confirmation, and wakes the drain when time changes how one stands.
func (d *Drain) needWatching(work *Work) {
	work.Open = slices.Grow(work.Open, d.scope.tally.Left())
	for _, m := range d.scope.order {
		if !m.unconfirmed() {
			continue
		}
		work.Open = append(work.Open, m.Workload)
		if m.status == events.Stopping {
			_, next := m.overdue(d.now)
			d.wakeWhenDue(work, next)
		}
		if m.Phase == events.PhaseVanished {
			d.wakeWhenDue(work, m.graceEnd())
		}
	}
}

// needSignsOfLife listens for any that would void an attestation, or let a workload be presumed stopped.
func (d *Drain) needSignsOfLife(work *Work) {
	machine := d.machine()
	work.Listen = d.speaksForMachine() && d.contact.heard == ""
	work.Off = machine.vouchedOff()
	if d.awaitsFirstHeartbeat() {
		work.wakeAt(d.heartbeatDueAt())
	}
	listening := map[string]bool{}
	listen := func(host string) {
		if !listening[host] {
			listening[host] = true
			work.Heartbeats = append(work.Heartbeats, host)
		}
	}
	if machine.attested() {
		listen(machine.Name)
	}
	for _, m := range d.scope.order {
		if !m.unconfirmed() {
			continue
		}
		heartbeatWouldCount := d.awaitsHeartbeat(m) && !d.now.Before(m.graceEnd())
		if heartbeatWouldCount || d.hostOf(m).attested() {
			listen(m.Host)
		}
	}
}

// awaitsHeartbeat reports whether the workload could be presumed stopped on a heartbeat after its grace period.
func (d *Drain) awaitsHeartbeat(m *member) bool {
	vanishedFromNode := m.Phase == events.PhaseVanished && m.Host != ""
	return vanishedFromNode && !m.Untracked && !m.presumable(d.hostOf(m), d.now)
}

// needPauses lists the quiet before the final read, and each grace period that a presumption rests on.
func (d *Drain) needPauses(work *Work) {
	work.Pauses = slices.Clone(d.quiet.pauses)
	if d.settled() && d.inPause() {
		work.wakeAt(d.quiet.until)
	}
	for _, m := range d.scope.order {
		if !m.unconfirmed() {
			continue
		}
		toBePresumed := d.awaitsHeartbeat(m) && !d.hostOf(m).vouchedOff()
		presumedByTime := m.Host == "" && m.evidence == events.Presumed
		if toBePresumed || presumedByTime {
			work.Pauses = append(work.Pauses, Pause{Since: m.vanishedN, For: time.Duration(m.Grace), Host: m.Host})
		}
	}
}

func (d *Drain) needFinalRead(work *Work) {
	onlySparedAreLeft := d.toolHasAskedAll() && d.meets(proofs())
	if !d.read.ready() || onlySparedAreLeft {
		return
	}
	work.Gated = d.gated()
	if !work.Gated {
		work.CheckAfter = d.log.count
	}
	work.Proven = slices.Grow(work.Proven, len(d.scope.order))
	for _, m := range d.scope.order {
		if m.evidence == events.Confirmed {
			work.Proven = append(work.Proven, m.Workload)
		}
	}
}
