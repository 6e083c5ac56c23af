package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// outcome is the last decision, and the grounds for an end that is not complete. Nothing changes it once it has ended.
type outcome struct {
	decision events.Decision
	endedAt  time.Time
	// failure and cancellation are never taken back.
	failure      string
	cancellation string
}

// State returns the state that the last decision set.
func (d *Drain) State() events.State {
	if d.outcome.decision.State == "" {
		return events.Draining
	}
	return d.outcome.decision.State
}

// Decide returns the change of state that is due, if one is. Apply it, then ask again.
func (d *Drain) Decide() (events.Decision, bool) {
	next := d.next()
	decidable := d.log.count > 0 && d.log.rules <= NewestRules
	return next, decidable && next.State != d.State() && allowed(d.State(), next.State)
}

func (d *Drain) next() events.Decision {
	switch failure := d.failure(); {
	case d.lost.own != nil:
		return d.lossDecision()
	case d.pastDeadline():
		return events.Decision{State: events.TimedOut, Reason: "the deadline passed"}
	case failure != "":
		return events.Decision{State: events.Failed, Reason: failure}
	case d.outcome.cancellation != "":
		return events.Decision{State: events.Cancelled, Reason: d.outcome.cancellation}
	case !d.allAsked():
		return events.Decision{State: events.Draining}
	case d.State() == events.Waiting && d.proven():
		return events.Decision{State: events.Complete, Evidence: d.weakestEvidence()}
	}
	return events.Decision{State: events.Waiting}
}

func (d *Drain) pastDeadline() bool {
	return !d.opened.Deadline.IsZero() && !d.now.Before(d.opened.Deadline)
}

// failure says why the drain can no longer succeed, or nothing.
func (d *Drain) failure() string {
	unproven := d.scope.tally.Left()
	switch {
	case d.outcome.failure != "":
		return d.outcome.failure
	case !d.target.Gone || !d.opened.Target.Kind.IsMachine():
		return ""
	case d.view.synced && unproven > 0:
		return fmt.Sprintf("the node was deleted or replaced while %d on it had no proof of stopping", unproven)
	case d.outcome.cancellation == "" && d.silentAtLastRead():
		return "the node was deleted before it had been heard from"
	}
	return ""
}

// allAsked reports whether the drain has nothing left to do but wait.
func (d *Drain) allAsked() bool { return d.isPrepared() && d.scope.tally.Running == 0 }

// isPrepared reports whether all that comes before the evictions is done.
func (d *Drain) isPrepared() bool {
	closed := d.target.Closed && !d.awaitsExclusion()
	return d.view.synced && !d.AwaitsHook() && closed
}

// settled reports whether every workload in scope has proof or is spared, and no more are admitted.
func (d *Drain) settled() bool { return d.isPrepared() && d.scope.tally.Left() == len(d.spared()) }

func (d *Drain) weakestEvidence() events.Evidence {
	switch {
	case d.scope.tally.presumed > 0:
		return events.Presumed
	case d.scope.tally.attested > 0, d.machine().vouchedOff(), d.absence.attestation != nil, d.lost.inherited.attestation != nil:
		return events.Attested
	}
	return events.Confirmed
}

type decided events.Decision

func (decided) isNews(*Drain) bool { return true }

func (f decided) apply(d *Drain) {
	d.outcome.decision = events.Decision(f)
	if f.State.Ended() {
		d.outcome.endedAt = d.now
	}
}

type cancelled events.Statement

func (cancelled) isNews(*Drain) bool { return true }

func (f cancelled) apply(d *Drain) {
	d.outcome.cancellation = "cancelled by " + f.By
	if f.Reason != "" {
		d.outcome.cancellation += ": " + f.Reason
	}
}
