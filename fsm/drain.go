// Package fsm holds the rules of a drain: events in, decisions out. It does no I/O and reads no
// clock, so a log always gives the same verdict.
package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Drain is the state folded from one drain's log. The zero value awaits its opened event.
// It is not safe for concurrent use.
type Drain struct {
	opened   events.Opened // its Terms are the current ones
	decision events.Decision
	count    int // events applied
	position uint64
	rules    int

	startedAt, now, endedAt time.Time

	synced bool   // the opening snapshot is whole
	stale  string // why the view is stale

	target         events.TargetState
	tool           string // outlives the mark that named it
	wasClosed      bool
	reportedDoneAt time.Time

	members  map[string]*member // by UID
	order    []*member          // as they joined
	hosts    map[string]*host
	arrivals map[string]int // late arrivals by owner
	tally    tally
	actions  map[actionKey]events.Action // the latest of each
	// intended holds those whose intent is logged. One can fail before it gets that far.
	intended map[actionKey]bool

	// quietUntil is when the pause for settling, and for replacements that may return, ends.
	quietUntil time.Time
	// readyAt is the event since which nothing but the final check has been outstanding, or zero.
	readyAt int
	check   events.Check
	pauses  []Pause

	// heard is the machine's sign of life since the drain began, or since the last gap.
	heard            events.Sign
	placeholderHolds bool
	// revivedAt is the last event that voided the word that the machine was off.
	revivedAt int

	preDrainDone bool
	failure      string
	cancellation string
}

// Apply folds in the next event of the log, a recorded decision included.
func (d *Drain) Apply(e *events.Event) error {
	if err := e.Validate(); err != nil {
		return err
	}
	if err := e.Follows(d.count); err != nil {
		return err
	}
	if e.Type == events.TypeDecision && !allowed(d.State(), e.Decision.State) {
		return fmt.Errorf("a drain cannot go from %s to %s", d.State(), e.Decision.State)
	}
	if d.count = e.N; e.Action != nil && d.actions != nil {
		d.observeAction(e.Action)
	}
	if d.State().Ended() {
		return nil // notes may follow the outcome, but nothing changes it
	}
	if e.At.After(d.now) {
		d.now = e.At
	}
	d.position = max(d.position, e.Position)
	wasSettled, wasOff := d.settled(), d.machine().vouchedOff()
	d.observeRules(e)
	d.evolve(e)
	d.observeContact(e)
	if wasOff && !d.machine().vouchedOff() {
		d.revivedAt = d.count
	}
	d.trackReadiness(wasSettled)
	if d.reportedDoneAt.IsZero() && d.allAsked() && d.tally.recordless > 0 && d.tally.recordless == d.tally.Left() {
		d.reportedDoneAt = d.now // no record is left, which is all that other tools wait for
	}
	return nil
}

// Record numbers and stamps an observation, applies it, and returns it with the decisions that follow.
// It returns nothing for an observation that changes nothing.
func (d *Drain) Record(e events.Event, now time.Time) ([]events.Event, error) {
	if now = now.Round(0).UTC(); now.Before(d.now) {
		now = d.now
	}
	e.Format, e.N, e.At = events.Format, d.count+1, now
	if err := cmp.Or(e.Validate(), d.canDecide()); err != nil {
		return nil, err
	}
	if d.amend(&e); !d.matters(&e) {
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
		next.Format, next.N, next.At = events.Format, d.count+1, now
		recorded = append(recorded, next)
	}
}

// amend adds to an observation what the drain knows and its watcher may not. It is stored so,
// which lets an earlier release read the same from it.
func (d *Drain) amend(e *events.Event) {
	switch {
	case d.rules <= firstRules:
	case e.Type == events.TypeCheck && len(e.Check.Holds) == 0:
		if hold := cmp.Or(d.machineHold(e.Check), d.revivalHold(e)); hold.Reason != "" {
			e.Check = new(*e.Check)
			e.Check.Holds = []events.Blocker{hold}
		}
	case e.Type == events.TypeWorkload && d.members[e.Workload.UID] != nil:
		e.Workload = new(d.members[e.Workload.UID].placed(*e.Workload))
	case e.Type == events.TypeTarget:
		// Only the watcher that closed the target has the receipt, and its observation may be the older.
		seen := *e.Target
		if seen.Rev < d.target.Rev {
			seen = d.target
		}
		if seen.Receipt = cmp.Or(e.Target.Receipt, d.target.Receipt); seen.ReportedDone && d.target.ReportedDone {
			seen.ReportedDoneAt = d.target.ReportedDoneAt
		}
		e.Target = &seen
	}
}

func (d *Drain) matters(e *events.Event) bool {
	if e.Action != nil {
		return d.changesAction(e.Action)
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
		return d.readyAt > 0 && e.Check.After >= d.readyAt && !d.repeatedBy(e.Check)
	case events.TypeTakeOver:
		return e.TakeOver.Policy != d.opened.Policy
	case events.TypeTick:
		return e.Heard == "" && !e.Gap && (e.Rules == 0 || e.Rules > d.rules)
	}
	return true
}

// repeatedBy reports whether a check is held just as the last one is.
func (d *Drain) repeatedBy(check *events.Check) bool {
	return len(check.Holds) > 0 && slices.Equal(check.Holds, d.check.Holds) && d.stale == "" && d.check.After >= d.readyAt
}

func (d *Drain) evolve(e *events.Event) {
	switch e.Type {
	case events.TypeOpened:
		d.opened, d.startedAt = *e.Opened, e.At
		d.members, d.hosts, d.arrivals = map[string]*member{}, map[string]*host{}, map[string]int{}
		d.actions, d.intended = map[actionKey]events.Action{}, map[actionKey]bool{}
	case events.TypeTakeOver:
		d.takeOver(*e.TakeOver)
	case events.TypeTarget:
		d.observeTarget(e.Target)
	case events.TypeHost:
		d.observeHost(e.Host)
	case events.TypeWorkload:
		if isPlaceholder(e) {
			d.placeholderHolds = e.Workload.Phase != events.PhaseStopped
		} else {
			d.observeWorkload(e.Workload)
		}
	case events.TypeStall:
		if m := d.members[e.Stall.UID]; m != nil {
			m.stall = e.Stall.Blocker
		}
	case events.TypeView:
		d.stale = e.View.Stale
		d.synced = d.synced || d.stale == ""
		d.readyAt = 0 // a read that began before the break proves nothing about the time since
	case events.TypeCheck:
		d.check = *e.Check
		if e.Check.After >= d.readyAt && d.readyAt > 0 {
			d.endPauses(e.Check)
			d.stale = "" // whoever made this read can see the cluster, even if another watcher cannot
		}
	case events.TypeAttest:
		if d.attest(*e.Attest); d.speaksForMachine() {
			d.readyAt = 0 // the machine gets one more chance to answer
		}
	case events.TypeCancel:
		d.cancellation = "cancelled by " + e.Cancel.By
		if e.Cancel.Reason != "" {
			d.cancellation += ": " + e.Cancel.Reason
		}
	case events.TypeHook:
		if e.Hook.Stage == events.PreDrain {
			if d.preDrainDone = e.Hook.Error == ""; !d.preDrainDone {
				d.failure = "the pre-drain hook failed: " + e.Hook.Error
			}
		}
	case events.TypeDecision:
		if d.decision = *e.Decision; d.State().Ended() {
			d.endedAt = d.now
		}
	case events.TypeTick:
		d.presumeUnplaced()
	}
}

func (d *Drain) takeOver(terms events.Terms) {
	// An earlier release would drop this gate, which it does not know.
	terms.Policy.RequireNodeCheck = terms.Policy.RequireNodeCheck || d.opened.Policy.RequireNodeCheck
	if d.opened.Terms, d.readyAt = terms, 0; d.rules == firstRules {
		d.quietUntil = time.Time{}
	}
	d.stayQuietFor(time.Duration(terms.Policy.Settle))
	d.regradeAll()
	if d.rules > firstRules {
		for _, m := range d.order {
			d.failFor(m)
		}
	}
}

func (d *Drain) observeTarget(seen *events.TargetState) {
	if seen.Rev < d.target.Rev {
		return
	}
	d.target, d.tool = *seen, cmp.Or(seen.Tool, d.tool)
	if seen.ReportedDone && d.reportedDoneAt.IsZero() {
		if d.reportedDoneAt = seen.ReportedDoneAt; d.reportedDoneAt.IsZero() {
			d.reportedDoneAt = d.now
		}
	}
	switch {
	case seen.Abandoned:
		d.cancellation = seen.Detail
	case seen.Closed || seen.Closing:
		d.wasClosed = true
	case d.wasClosed:
		d.cancellation = "the target was reopened: " + seen.Detail
	}
}

// State returns the state that the last decision set.
func (d *Drain) State() events.State {
	if d.decision.State == "" {
		return events.Draining
	}
	return d.decision.State
}

// Opened returns the drain's identity, with the terms that now apply.
func (d *Drain) Opened() events.Opened { return d.opened }

// Fold applies a stored log, and trusts its recorded decisions.
func Fold(log []events.Event) (*Drain, error) {
	d := &Drain{}
	for i := range log {
		if err := d.Apply(&log[i]); err != nil {
			return nil, fmt.Errorf("event %d: %w", i+1, err)
		}
	}
	return d, nil
}
