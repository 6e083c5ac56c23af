package fsm

import (
	"slices"
	"strings"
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
	// Detach lists those to take from their owners, and Exclude asks for the node to leave its load balancers.
	Detach  []events.Workload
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
	acting := d.opened.Policy.Act && d.synced && !d.AwaitsHook()
	work := Work{Close: acting && !d.target.Closed, Closed: d.target.Closed, Target: d.target, Stale: d.stale != "", WakeAt: d.opened.Deadline}
	wakeAt := func(at time.Time) {
		if work.WakeAt.IsZero() || at.Before(work.WakeAt) {
			work.WakeAt = at
		}
	}
	work.Gated = d.gated()
	if d.readyAt > 0 && !work.Gated {
		work.CheckAfter = d.count
	} else if d.readyAt == 0 && d.settled() {
		wakeAt(d.quietUntil)
	}
	current := d.currentWave()
	acting = acting && d.target.Closed
	if acting {
		var awaited bool
		work.Detach, awaited = d.toDetach()
		work.Exclude = d.awaitsExclusion() && !awaited
		work.WhileUnready = map[string]bool{}
	}
	listening := map[string]bool{}
	work.Listen = d.speaksForMachine() && d.heard == ""
	work.Off = d.machine().vouchedOff()
	work.Pauses = slices.Clone(d.pauses)
	if h := d.machine(); h != nil && h.attestation != nil {
		listening[h.Name] = true
		work.Heartbeats = []string{h.Name}
	}
	work.Open = slices.Grow(work.Open, d.tally.Left())
	if d.readyAt > 0 {
		work.Proven = slices.Grow(work.Proven, len(d.order))
	}
	for _, m := range d.order {
		if m.status == events.Ignored {
			continue
		} else if m.evidence == events.Confirmed {
			if d.readyAt > 0 {
				work.Proven = append(work.Proven, m.Workload)
			}
			continue
		}
		work.Open = append(work.Open, m.Workload)
		h := d.hosts[m.Host]
		unpresumed := m.Phase == events.PhaseVanished && !m.Untracked && m.Host != "" && !m.presumable(h, d.now)
		presuming := unpresumed && !d.now.Before(m.graceEnd())
		if unpresumed && !h.vouchedOff() || m.Host == "" && m.evidence == events.Presumed {
			work.Pauses = append(work.Pauses, Pause{Since: m.vanishedN, For: time.Duration(m.Grace), Host: m.Host})
		}
		if _, next := m.overdue(d.now); m.status == events.Stopping && !next.IsZero() {
			wakeAt(next)
		}
		if m.Phase == events.PhaseVanished && d.now.Before(m.graceEnd()) {
			wakeAt(m.graceEnd())
		}
		if (presuming || h != nil && h.attestation != nil) && !listening[m.Host] {
			listening[m.Host] = true
			work.Heartbeats = append(work.Heartbeats, m.Host)
		}
		switch {
		case !acting || work.Exclude || m.status != events.Running || m.Protected != "":
		case d.evictionHold(m, current).Reason != "":
			for _, at := range []time.Time{m.replacedAt, WishOf(m.Workload).Until} {
				if at.After(d.now) {
					wakeAt(at)
				}
			}
		case d.now.Before(m.notBefore()):
			wakeAt(m.notBefore())
		default:
			work.Stop = append(slices.Grow(work.Stop, d.tally.Running-len(work.Stop)), m.Workload)
			if d.goesAsUnready(m) {
				work.WhileUnready[m.UID] = true
			}
		}
	}
	return work
}

// Memory is what a watcher needs from the log to carry on where an earlier one stopped.
type Memory struct {
	Opened    events.Opened
	StartedAt time.Time
	// Synced is set once the opening snapshot is whole.
	Synced    bool
	Position  uint64
	Target    events.TargetState
	Hosts     []events.Host
	Workloads []events.Workload
}

// Memory returns what the log holds for a watcher.
func (d *Drain) Memory() Memory {
	memory := Memory{Opened: d.opened, StartedAt: d.startedAt, Synced: d.synced, Position: d.position, Target: d.target}
	for _, m := range d.order {
		w := m.Workload
		if kind, path, found := strings.Cut(w.Owner, " "); found && w.Controller.Kind == "" { // from a log that has only the prose
			w.Controller = events.Controller{Kind: kind, Name: strings.TrimPrefix(path, w.Namespace+"/")}
		}
		memory.Workloads = append(memory.Workloads, w)
	}
	for _, name := range d.hostNames() {
		memory.Hosts = append(memory.Hosts, d.hosts[name].Host)
	}
	return memory
}

// Unaccounted reports whether a workload may still run although its record no longer says so.
func Unaccounted(w events.Workload) bool {
	return w.Recordless || w.Untracked && w.Phase == events.PhaseStopped || w.Phase == events.PhaseVanished || w.Phase == events.PhaseLost
}

// Leftovers returns the workloads that a drain ended without their node's word for. Their records
// may go at any time, so the target's next drain inherits them.
func (d *Drain) Leftovers() []events.Workload {
	var left []events.Workload
	for _, m := range d.order {
		if m.status == events.Ignored || m.evidence == events.Confirmed {
			continue
		}
		w := m.Workload
		if h := d.hosts[m.Host]; h != nil && w.Phase != events.PhaseRunning && w.LastBoot == "" {
			w.LastBoot = h.BootID
		}
		left = append(left, w)
	}
	return left
}

// Belongs reports whether a workload that another target's drain has seen is this target's too.
func Belongs(w events.Workload, target events.Target) bool {
	if target.Kind.IsMachine() {
		return w.Host == target.Name
	}
	owner := w.Controller.Name
	switch kind := events.Kind(strings.ToLower(w.Controller.Kind)); {
	case target.Old || w.Namespace != target.Namespace:
		return false
	case target.Kind == events.KindDeployment:
		return kind == "replicaset" && w.Controller.Group == target.Name
	case target.Kind == events.KindNomadJob:
		return owner == target.Name || strings.HasPrefix(owner, target.Name+"/")
	default:
		return kind == target.Kind && owner == target.Name
	}
}
