package fsm

import (
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// A log that has lost events ends its drain. What they may have shown is then unknown to the target's
// next drain, which holds until the node's own list or a person speaks for it.

// LostRecords is what an attestation must name to speak for an earlier drain's lost events.
const LostRecords = "lost-records"

// lostRecords is what this log and earlier ones have lost.
type lostRecords struct {
	// own is nil unless this log says that it has lost events. It then never completes.
	own *events.Loss
	// inherited has no drain unless an earlier one's lost events may have shown work that still runs.
	inherited lossInherited
}

// unanswered reports whether an earlier drain lost events, and no person has spoken for them.
func (l lostRecords) unanswered() bool {
	return l.inherited.drain != "" && l.inherited.attestation == nil
}

func lostRecordsAreAnswered(d *Drain) []blocker {
	if !d.lost.unanswered() || d.machine().vouchedOff() {
		return nil
	}
	read := d.finalRead()
	if read == nil || d.listsWholeNode(*read) { // without a read, lastReadAgrees holds
		return nil
	}
	where := "the target's nodes"
	if d.opened.Target.Kind.IsMachine() {
		where = "the node"
	}
	earlier := d.lost.inherited.drain
	return blockedUntilAttested(events.ReasonUnverified, earlier,
		"drain "+earlier+" lost part of its log, which may have shown work that runs on without a record",
		fmt.Sprintf("look on %s, end any such process, and then run: %s --workload %s", where, d.attestCommand(), LostRecords))
}

// listsWholeNode reports whether the read has a kubelet's own list of all that is in the drain's scope.
func (d *Drain) listsWholeNode(read events.Check) bool {
	return read.NodeChecked && d.opened.Target.Kind == events.KindNode
}

// lossDecision keeps an outcome that is on record, unless that was the all-clear.
func (d *Drain) lossDecision() events.Decision {
	loss := d.lost.own
	decision := events.Decision{State: events.Failed, Reason: "its log is damaged: " + loss.What}
	switch {
	case loss.Outcome == events.Complete:
		decision.Reason += "; it had ended as complete, which the log can no longer prove"
	case loss.Outcome.Ended():
		decision.State = loss.Outcome
	}
	return decision
}

// Loss returns what the log says that it has lost, or nil.
func (d *Drain) Loss() *events.Loss { return d.lost.own }

// lossHandedOn returns the drain, this or an earlier one, whose lost events the target's next drain must allow for.
func (d *Drain) lossHandedOn() lossInherited {
	switch {
	case d.lost.own != nil && d.lost.own.MayHideWork:
		return lossInherited{drain: d.opened.ID}
	case d.listsWholeNode(d.completingRead()):
		return lossInherited{}
	}
	return d.lost.inherited
}

type eventsLost events.Loss

func (eventsLost) isNews(*Drain) bool { return true }

func (f eventsLost) apply(d *Drain) {
	loss := events.Loss(f)
	if before := d.lost.own; before != nil {
		loss.MayHideWork = loss.MayHideWork || before.MayHideWork
		loss.Outcome = before.Outcome
	}
	d.lost.own = &loss
}

// lossInherited names an earlier drain that lost events, with any attestation that has answered for them.
type lossInherited struct {
	drain       string
	attestation *events.Statement
}

func (lossInherited) isNews(*Drain) bool { return true }

func (f lossInherited) apply(d *Drain) { d.lost.inherited = f }
