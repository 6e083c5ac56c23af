package fsm

import (
	"cmp"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Record numbers and stamps an observation, applies it, and returns it with the decisions that follow.
// It returns nothing for an observation that changes nothing.
func (d *Drain) Record(e events.Event, now time.Time) ([]events.Event, error) {
	now = now.Round(0).UTC()
	if now.Before(d.now) {
		now = d.now
	}
	e.Format = max(d.format, formatFor(&e))
	e.N = d.count + 1
	e.At = now
	if err := cmp.Or(e.Validate(), d.canDecide()); err != nil {
		return nil, err
	}
	d.amend(&e)
	if !d.matters(&e) {
		return nil, nil
	}
	recorded := []events.Event{e}
	for {
		if err := d.Apply(&recorded[len(recorded)-1]); err != nil {
			return nil, err
		}
		next, due := d.placeholderChange()
		if !due {
			decision, due := d.Decide()
			if !due {
				return recorded, nil
			}
			next = events.Event{Type: events.TypeDecision, Decision: &decision}
		}
		next.Format = e.Format
		next.N = d.count + 1
		next.At = now
		recorded = append(recorded, next)
	}
}

// amend adds to an observation what the drain knows and its watcher may not. It is stored so,
// which lets an earlier release read the same from it.
func (d *Drain) amend(e *events.Event) {
	switch {
	case e.Type == events.TypeCheck:
		e.Check = new(*e.Check)
		if e.Check.Interim {
			e.Check.After = d.count
		}
		e.Check.Gates = d.bounded(e.Check.Gates)
		// A machine that is off is excused much, so a read which shows that it is not must be made again.
		e.Check.Holds = d.holdsOf(e.Check)
		if len(e.Check.Holds) == 0 && d.machine().vouchedOff() && d.changesContact(e) {
			e.Check.Holds = []events.Blocker{finalRead}
		}
	case d.rules <= firstRules:
	case e.Type == events.TypeWorkload:
		e.Workload = new(d.judgeLostContainer(*e.Workload))
		if d.members[e.Workload.UID] != nil {
			*e.Workload = d.members[e.Workload.UID].placed(*e.Workload)
		}
	case e.Type == events.TypeTarget:
		// Only the watcher that closed the target has the receipt, and its observation may be the older.
		seen := *e.Target
		if seen.Rev < d.target.Rev {
			seen = d.target
		}
		seen.Receipt = cmp.Or(e.Target.Receipt, d.target.Receipt)
		if seen.ReportedDone && d.target.ReportedDone {
			seen.ReportedDoneAt = d.target.ReportedDoneAt
		}
		e.Target = &seen
	}
}

func (d *Drain) matters(e *events.Event) bool {
	if e.Action != nil {
		return d.changesAction(e.Action)
	}
	if e.Loss != nil {
		return true
	}
	if d.State().Ended() {
		return e.Type == events.TypeHook
	}
	if d.changesContact(e) {
		return true
	}
	switch e.Type {
	case events.TypeWorkload:
		known := d.members[e.Workload.UID]
		return !isPlaceholder(e) && (known == nil || known.changedBy(e.Workload))
	case events.TypeTarget:
		seen := *e.Target
		seen.Rev = d.target.Rev
		return e.Target.Rev >= d.target.Rev && seen != d.target
	case events.TypeHost:
		known := d.hosts[e.Host.Name]
		return known == nil || known.changedBy(e.Host)
	case events.TypeStall:
		known := d.members[e.Stall.UID]
		return known != nil && known.stall != e.Stall.Blocker && (known.status == events.Running ||
			known.status == events.Stopped && (e.Stall.Workload != "" || e.Stall.Reason == ""))
	case events.TypeView:
		return e.View.Stale != d.stale || !d.synced && e.View.Stale == ""
	case events.TypeCheck:
		return d.readyAt > 0 && e.Check.After >= d.readyAt && !d.repeatedBy(e.Check) && (!e.Check.Interim || d.gated())
	case events.TypeTakeOver:
		return e.TakeOver.Policy != d.opened.Policy
	case events.TypeTick:
		if e.Replicas != nil {
			known := d.members[e.Replicas.UID]
			return known != nil && known.status == events.Running && (known.replicas == nil || *known.replicas != *e.Replicas)
		} else if e.Outage != "" {
			return d.members[e.Outage] != nil && !d.members[e.Outage].outage
		}
		return e.Heard == "" && !e.Gap && (e.Rules == 0 || e.Rules > d.rules)
	}
	return true
}

// repeatedBy reports whether a check is held just as the last one is.
func (d *Drain) repeatedBy(check *events.Check) bool {
	return len(check.Holds) > 0 && slices.Equal(check.Holds, d.check.Holds) && d.stale == "" && d.checkCounts() && slices.Equal(check.Holds, d.holdsOf(&d.check))
}
