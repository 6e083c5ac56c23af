package fsm

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// A log that has lost events ends its drain. What they may have shown is then unknown to the target's
// next drain, which holds until the node's own list or a person speaks for it.

// LostRecords is what an attestation must name to end that doubt.
const LostRecords = "lost-records"

// doubt is what a drain inherits from one whose log is damaged.
type doubt struct {
	drain       string
	attestation *events.Statement
}

// lossDecision keeps an outcome that is on record, unless that was the all-clear.
func (d *Drain) lossDecision() events.Decision {
	decision := events.Decision{State: events.Failed, Reason: "its log is damaged: " + d.loss.What}
	if outcome := d.loss.Outcome; outcome == events.Complete {
		decision.Reason += "; it had ended as complete, which the log can no longer prove"
	} else if outcome.Ended() {
		decision.State = outcome
	}
	return decision
}

// Loss returns what the log says that it has lost, or nil.
func (d *Drain) Loss() *events.Loss { return d.loss }

func (d *Drain) observeLoss(loss events.Loss) {
	if before := d.loss; before != nil {
		loss.MayHideWork = loss.MayHideWork || before.MayHideWork
		loss.Outcome = before.Outcome
	}
	d.loss = &loss
}

func (d *Drain) doubting() bool { return d.doubt.drain != "" && d.doubt.attestation == nil }

// doubtHold is the rule for "may a final read speak for what an earlier drain's log has lost?".
func (d *Drain) doubtHold(check *events.Check) events.Blocker {
	if !d.doubting() || d.machine().vouchedOff() || check.NodeChecked && d.opened.Target.Kind == events.KindNode {
		return events.Blocker{}
	}
	where := "the target's nodes"
	if d.opened.Target.Kind.IsMachine() {
		where = "the node"
	}
	return events.Blocker{Reason: events.ReasonUnverified, Subject: d.doubt.drain, Message: fmt.Sprintf(
		"drain %s lost part of its log, which may have shown work that runs on without a record; look on %s, end any such process, and then run: %s --workload %s",
		d.doubt.drain, where, d.attestCommand(), LostRecords)}
}

// Doubt returns the drain, this or an earlier one, whose lost events the target's next drain must allow
// for, and any attestation that has answered for them.
func (d *Drain) Doubt() (drain string, attestation *events.Statement) {
	switch {
	case d.loss != nil && d.loss.MayHideWork:
		return d.opened.ID, nil
	case d.State() == events.Complete && d.check.NodeChecked && d.opened.Target.Kind == events.KindNode:
		return "", nil
	}
	return d.doubt.drain, d.doubt.attestation
}

func (d *Drain) observeDoubt(e *events.Event) {
	if e.Doubt != "" {
		d.doubt = doubt{drain: e.Doubt, attestation: e.Attest}
	}
}

func (d *Drain) damage() string { return cmp.Or(d.loss, &events.Loss{}).What }
