package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Decide returns the change of state that is due, if one is. Apply it, then ask again.
func (d *Drain) Decide() (events.Decision, bool) {
	next := d.next()
	return next, d.count > 0 && d.rules <= Rules && next.State != d.State() && allowed(d.State(), next.State)
}

func (d *Drain) next() events.Decision {
	deadline := d.opened.Deadline
	switch {
	case d.loss != nil:
		return d.lossDecision()
	case !deadline.IsZero() && !d.now.Before(deadline):
		return events.Decision{State: events.TimedOut, Reason: "the deadline passed"}
	case d.failure != "":
		return events.Decision{State: events.Failed, Reason: d.failure}
	case d.target.Gone && d.opened.Target.Kind.IsMachine() && d.synced && d.tally.Left() > 0:
		return events.Decision{State: events.Failed, Reason: fmt.Sprintf(
			"the node was deleted or replaced while %d on it had no proof of stopping", d.tally.Left())}
	case d.target.Gone && d.cancellation == "" && d.silentAtLastCheck():
		return events.Decision{State: events.Failed, Reason: "the node was deleted before it had been heard from"}
	case d.cancellation != "":
		return events.Decision{State: events.Cancelled, Reason: d.cancellation}
	case !d.allAsked():
		return events.Decision{State: events.Draining}
	case d.State() == events.Waiting && d.proven():
		return events.Decision{State: events.Complete, Evidence: d.weakestEvidence()}
	}
	return events.Decision{State: events.Waiting}
}

// AwaitsHook reports whether the drain may not touch the cluster until its pre-drain hook succeeds.
func (d *Drain) AwaitsHook() bool { return d.opened.Policy.PreDrain && !d.preDrainDone }

func (d *Drain) awaitsExclusion() bool {
	return d.opened.Policy.Act && d.opened.Policy.ExcludeFromBalancers && !d.target.Excluded && !d.target.Gone
}

func (d *Drain) allAsked() bool {
	return d.synced && d.target.Closed && !d.AwaitsHook() && d.tally.Running == 0 && !d.awaitsExclusion()
}

// settled reports whether every workload in scope has proof, and no more are admitted.
func (d *Drain) settled() bool { return d.allAsked() && d.tally.Left() == 0 }

// proven reports whether a read that began after everything else was in place found nothing new.
func (d *Drain) proven() bool {
	return d.checkCounts() && len(d.check.Holds) == 0 && d.stale == "" && len(d.holdsOf(&d.check)) == 0
}

func (d *Drain) trackReadiness(wasSettled bool) {
	if d.settled() && !wasSettled {
		d.stayQuietFor(time.Duration(d.opened.Policy.Settle))
	}
	switch {
	case !d.settled() || d.now.Before(d.quietUntil):
		d.readyAt = 0
	case d.readyAt == 0:
		d.readyAt = d.count
	}
}

func (d *Drain) weakestEvidence() events.Evidence {
	switch {
	case d.tally.presumed > 0:
		return events.Presumed
	case d.tally.attested > 0 || d.machine().vouchedOff() || d.doubt.attestation != nil:
		return events.Attested
	}
	return events.Confirmed
}
