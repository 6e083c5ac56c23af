package fsm

import (
	"cmp"
	"time"

	"github.com/allclear-io/allclear/events"
)

// target is the observation of the target with the highest revision, and what outlives one.
type target struct {
	events.TargetState
	// wasClosed is set for good once it was seen closed or closing. An open target then cancels the drain.
	wasClosed bool
	// lastTool outlives the mark that named it.
	lastTool string
	// doneAt is when the orchestrator, or another tool, would first have called the drain done.
	doneAt time.Time
}

func targetIsClosed(d *Drain) []blocker {
	if !d.view.synced || d.target.Closed { // until the first read, viewIsWhole says why nothing is known
		return nil
	}
	return blockedBy(events.ReasonTargetOpen, "", cmp.Or(d.target.Detail, "the target still admits work"))
}

type targetSeen struct{ *events.TargetState }

func (f targetSeen) isNews(d *Drain) bool {
	seen := *f.TargetState
	seen.Rev = d.target.Rev
	return f.Rev >= d.target.Rev && seen != d.target.TargetState
}

func (f targetSeen) apply(d *Drain) {
	if f.Rev < d.target.Rev {
		return
	}
	if f.Abrupt && !d.target.Abrupt {
		d.stayQuietFor(abruptWindow)
	}
	d.noteExclusion(f.Excluded)
	d.target.TargetState = *f.TargetState
	d.absence.noteClosed(*f.TargetState)
	d.target.lastTool = cmp.Or(f.Tool, d.target.lastTool)
	if f.ReportedDone {
		d.target.noteDone(f.ReportedDoneAt)
		d.target.noteDone(d.now)
	}
	switch {
	case f.Abandoned:
		d.outcome.cancellation = f.Detail
	case f.Closed || f.Closing:
		d.target.wasClosed = true
	case d.target.wasClosed:
		d.outcome.cancellation = "the target was reopened: " + f.Detail
	}
}

// noteDone keeps the first time that it is given.
func (t *target) noteDone(at time.Time) {
	if t.doneAt.IsZero() {
		t.doneAt = at
	}
}

// trackRecords notes when no record is left of what may still run, which is all that other tools wait for.
func (d *Drain) trackRecords() {
	recordless := d.scope.tally.recordless
	noRecordsLeft := recordless > 0 && recordless == d.scope.tally.Left()
	if noRecordsLeft && d.allAsked() {
		d.target.noteDone(d.now)
	}
}

// amended adds to an observation what its watcher may lack. Only the one that closed the target has
// the receipt, and its observation may be the older.
func (t *target) amended(seen events.TargetState) events.TargetState {
	receipt := cmp.Or(seen.Receipt, t.Receipt)
	if seen.Rev < t.Rev {
		seen = t.TargetState
	}
	seen.Receipt = receipt
	if seen.ReportedDone && t.ReportedDone {
		seen.ReportedDoneAt = t.ReportedDoneAt
	}
	return seen
}
