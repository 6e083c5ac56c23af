package fsm

import (
	"slices"

	"github.com/allclear-io/allclear/events"
)

// Watches can lag or miss a change. So once all else is in place, the target is read afresh.

var awaitsFinalRead = reported(events.Blocker{
	Reason:  events.ReasonFinalCheck,
	Message: "everything has stopped; a running drain, wait or serve reads the target once more",
})

// lastRead is the latest read, and the event that a read must follow in order to count.
type lastRead struct {
	// latest is nil before the first. Its Holds are what held the drain when it was stored.
	latest *events.Check
	// readyAt is the event since which the drain has been settled and quiet, with no fact that outdates a
	// read. It is zero while it is not so.
	readyAt int
}

// lastReadAgrees asks for a final read that counts, and that nothing held. One that was held is made
// again, even if its cause has gone since.
func lastReadAgrees(d *Drain) []blocker {
	read := d.read.latest
	if d.read.counts(read) && !read.Interim && len(read.Holds) == 0 {
		return nil
	}
	if holds := d.holdsWithoutFacts(); len(holds) > 0 {
		return holds
	}
	return []blocker{awaitsFinalRead}
}

// outdatesRead is the rule for "does a read from before this fact prove nothing?". It is asked before the fact is applied.
func (d *Drain) outdatesRead(f fact) bool {
	switch f := f.(type) {
	case viewSeen: // the read says nothing of the time since the break
		return true
	case termsChanged: // it may lack what the new gates need
		return true
	case rulesRaised: // or the new rules
		return f.isNews(d)
	case workloadSeen:
		return d.isArrival(f.Workload) || d.endsSpared(f.Workload)
	case attested: // the machine gets one more chance to answer
		return d.speaksForMachine() || d.lost.inherited.drain != ""
	case unrecordedSet: // an earlier release reads again once its last workload has gone, and must replay alike
		return !bool(f)
	case changesMissed:
		return f.isNews(d)
	case machineHeard: // a kubelet that was silent during the read may give its list now
		return events.Sign(f) == events.SignLease && f.isNews(d)
	}
	return false
}

func (d *Drain) trackReadiness() {
	switch {
	case !d.settled() || d.inPause():
		d.read.readyAt = 0
	case !d.read.ready():
		d.read.readyAt = d.log.count
	}
}

func (r lastRead) ready() bool { return r.readyAt > 0 }

// counts reports whether the read began after everything else was in place.
func (r lastRead) counts(read *events.Check) bool {
	return read != nil && r.ready() && read.After >= r.readyAt
}

// standing returns the read that explains the wait, or nil. One that is outdated still does, until the next.
func (r lastRead) standing() *events.Check {
	if !r.ready() {
		return nil
	}
	return r.latest
}

// finalRead returns the final read that the conditions after the gates judge, or nil. While a gate holds
// no read is made, so what the last one said of anything else would only age.
func (d *Drain) finalRead() *events.Check {
	read := d.read.standing()
	if read == nil || read.Interim || len(d.gateBlockers(read.Gates)) > 0 {
		return nil
	}
	return read
}

// holdsWithoutFacts returns the holds of a read that has only those, as a readPutOff and the oldest
// logs do. It leaves out any that another condition names.
func (d *Drain) holdsWithoutFacts() (holds []blocker) {
	read := d.read.standing()
	if read == nil || read.Gates != nil {
		return nil
	}
	named := slices.Concat(machineWasHeard(d), unrecordedWorkHasEnded(d), lostRecordsAreAnswered(d))
	for _, hold := range read.Holds {
		b := reported(hold)
		if !slices.ContainsFunc(named, func(other blocker) bool { return other.Cause == b.Cause }) {
			holds = append(holds, b)
		}
	}
	return holds
}

// holdsOf returns the blockers of the first condition that would have any, if this read counted. It asks
// a copy of the drain that has the read. A read that cannot count has none, since it completes nothing.
func (d *Drain) holdsOf(read events.Check) []events.Blocker {
	if read.Gates == nil && len(read.Holds) > 0 {
		return read.Holds
	}
	if !d.read.ready() {
		return nil
	}
	read.After = d.log.count
	read.Holds = nil
	trial := *d
	trial.read.latest = &read
	trial.view.stale = ""
	for _, blockersOf := range proofs() {
		if blockers := blockersOf(&trial); len(blockers) > 0 {
			return trial.worded(blockers)
		}
	}
	return nil
}

// amendedRead stores with a read what holds it, so that an earlier release is held by the same.
func (d *Drain) amendedRead(read events.Check) events.Check {
	if read.Interim {
		read.After = d.log.count
	}
	read.Gates = bounded(read.Gates)
	read.Holds = d.holdsOf(read)
	// A machine that is off is excused much, so a read which shows that it is not must be made again.
	showsMachineOn := d.machine().vouchedOff() && machineHeard(read.Heard).isNews(d)
	if showsMachineOn && len(read.Holds) == 0 {
		read.Holds = d.worded([]blocker{awaitsFinalRead})
	}
	return read
}

// finalReadMade is a fresh, consistent read of the target. Only this fact can complete a drain.
type finalReadMade struct{ *events.Check }

func (f finalReadMade) isNews(d *Drain) bool {
	return machineHeard(f.Heard).isNews(d) || d.isFreshRead(f.Check)
}

func (f finalReadMade) apply(d *Drain) {
	d.takeRead(f.Check)
	machineHeard(f.Heard).apply(d)
}

// gatesChanged is a change in the gates' facts, seen between final reads.
type gatesChanged struct{ *events.Check }

func (f gatesChanged) isNews(d *Drain) bool { return d.gated() && d.isFreshRead(f.Check) }

func (f gatesChanged) apply(d *Drain) { d.takeRead(f.Check) }

// readPutOff says that an engine has yet to see out a pause, which the log's own times show as over.
type readPutOff struct{ *events.Check }

func (f readPutOff) isNews(d *Drain) bool { return d.gated() && d.isFreshRead(f.Check) }

func (f readPutOff) apply(d *Drain) { d.takeRead(f.Check) }

func (d *Drain) takeRead(read *events.Check) {
	d.read.latest = new(*read)
	if d.read.counts(read) {
		d.quiet.seenOutBy(read)
		d.view.stale = "" // whoever made this read can see the cluster, even if another watcher cannot
	}
}

// isFreshRead reports whether the read counts, and is not held just as the last one still is.
func (d *Drain) isFreshRead(read *events.Check) bool {
	last := d.read.latest
	if !d.read.counts(read) {
		return false
	}
	if len(read.Holds) == 0 || d.view.stale != "" || !d.read.counts(last) {
		return true
	}
	return !slices.Equal(read.Holds, last.Holds) || !slices.Equal(read.Holds, d.holdsOf(*last))
}
