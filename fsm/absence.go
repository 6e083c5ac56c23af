package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// While a Nomad client is cut off, its servers may drop the records of tasks that run on. It stops those once
// it is back, and nothing reports their end. So a drain gives them the time that the client itself would.

const (
	// unrecordedWork is what a blocker and an attestation call those tasks.
	unrecordedWork = "unknown/unrecorded-work"
	// stopLag is how long a client that is back may take to begin stopping them. It was seen to take up to four seconds.
	stopLag = 10 * time.Second
	// blindWait is for a client that does not tell its max_kill_timeout. It is ten times Nomad's default.
	blindWait = 5 * time.Minute
)

// absence is what the drain knows of work that its machine may have kept while it was away.
type absence struct {
	// closedRev is the revision at which the drain first saw its target closed, or zero. No work has come unseen since.
	closedRev uint64
	// attestation says that no such work is left. On a closed node that stays true.
	attestation *events.Statement
	// placeholderHolds is set while the log holds back the engines that lack this condition.
	placeholderHolds bool
}

func unrecordedWorkHasEnded(d *Drain) []blocker {
	read := d.finalRead()
	if read == nil || len(d.machineBlockers(read)) > 0 { // lastReadAgrees or machineWasHeard blocks
		return nil
	}
	return d.absenceBlockers(read)
}

// absenceBlockers is the rule for "may work still run whose records went while its machine was away?".
func (d *Drain) absenceBlockers(read *events.Check) []blocker {
	back := read.Return
	if back == nil || d.absence.watchedBefore(back) || d.absence.attestation != nil || d.machine().vouchedOff() {
		return nil
	}
	switch {
	case back.At.IsZero():
		return d.machineUnreachable()
	case read.Heard == "":
		return d.unrecordedWorkMayRun("its client, which has to end them, no longer answers")
	case time.Duration(back.Ago) < WaitAfter(back):
		return d.unrecordedWorkMayRun(explainWait(back))
	}
	return nil
}

// watchedBefore reports whether the drain knew all of the machine's work before it went away.
func (a absence) watchedBefore(back *events.Return) bool {
	return a.closedRev > 0 && a.closedRev < back.LostRev
}

// waitedOut returns the time of a return after which only time speaks for the machine's unrecorded work, or zero.
func (a absence) waitedOut(back *events.Return) time.Time {
	if back == nil || a.watchedBefore(back) || a.attestation != nil {
		return time.Time{}
	}
	return back.At
}

// WaitAfter is how long a drain waits from a machine's return. It allows the client's limit twice, since a sidecar's
// stop follows its main task's, and a shutdown_delay comes before both. The job that would tell is gone.
func WaitAfter(back *events.Return) time.Duration {
	if back.KillTimeout <= 0 {
		return blindWait
	}
	return stopLag + 2*time.Duration(back.KillTimeout)
}

func explainWait(back *events.Return) string {
	until := "they get until " + back.At.Add(WaitAfter(back)).Format(time.RFC3339)
	if back.KillTimeout <= 0 {
		return until + ", because reading its max_kill_timeout needs a route to its client and the right to read agent"
	}
	return fmt.Sprintf("%s, by its max_kill_timeout of %s", until, time.Duration(back.KillTimeout))
}

func (d *Drain) unrecordedWorkMayRun(detail string) []blocker {
	return concerning(unrecordedWork, blockedUntilAttested(events.ReasonUnverified, "",
		d.machineName()+" has been cut off, and may still be stopping any allocations that the servers had collected meanwhile; "+detail,
		"to go on now, look on the node, end any such process, and then run: "+d.attestCommand()+" --workload "+unrecordedWork))
}

func (a *absence) noteClosed(target events.TargetState) {
	if target.Closed && a.closedRev == 0 {
		a.closedRev = target.Rev
	}
}

// unrecordedWorkIsAttestable is false while the machine is away: a statement that it is off must lapse if it returns.
func (d *Drain) unrecordedWorkIsAttestable() bool {
	return d.absence.placeholderHolds && d.absence.attestation == nil && !d.machine().unreachable()
}

// The engines of earlier releases lack this condition. While it may hold, the log has a placeholder workload that
// they take for a lost task. It is not the one in version.go, which all but the first of them pass over.
const unrecordedUID = "allclear-unrecorded"

// unrecordedSet says whether that placeholder holds. Only the rules write it.
type unrecordedSet bool

func (unrecordedSet) isNews(*Drain) bool { return false }

func (f unrecordedSet) apply(d *Drain) { d.absence.placeholderHolds = bool(f) }

// suspectsUnrecordedWork begins before the machine is back, because an earlier engine could be the first to see that.
func (d *Drain) suspectsUnrecordedWork() bool {
	if d.opened.Target.Kind == events.KindNomadNode && d.unheardOf() {
		return true
	}
	if read := d.read.latest; d.read.counts(read) && !read.Interim {
		return len(d.absenceBlockers(read)) > 0
	}
	return d.absence.placeholderHolds
}

// unrecordedChange returns the placeholder, if the log must gain it or lose it. One that is attested stays, so
// that earlier releases grade the drain alike.
func (d *Drain) unrecordedChange() (events.Event, bool) {
	attested := d.absence.attestation != nil || d.machine().vouchedOff()
	if attested || d.State().Ended() || d.lost.own != nil {
		return events.Event{}, false
	}
	holds := d.suspectsUnrecordedWork()
	if holds == d.absence.placeholderHolds {
		return events.Event{}, false
	}
	placeholder := events.Workload{
		UID:       unrecordedUID,
		Namespace: "unknown",
		Name:      "unrecorded-work",
		Host:      d.opened.Target.Name,
		Rev:       placeholderRev + uint64(d.log.count),
		Phase:     events.PhaseLost,
		Untracked: true,
		Detail:    "a newer allclear waits for any allocations that the servers had collected while this node was cut off",
	}
	if !holds { // a lost task never counts as stopped, so it leaves the scope
		placeholder.Phase = events.PhaseStopped
		placeholder.Ignored = "a newer allclear no longer waits for it"
		placeholder.Exempt = true
	}
	return workloadEvent(placeholder), true
}
