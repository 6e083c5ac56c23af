// Package fsm holds the rules of a drain: events in, decisions out. It does no I/O and reads no
// clock, so a log always gives the same verdict.
package fsm

import (
	"cmp"
	"fmt"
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
	format   int // the newest among its events

	startedAt, now, endedAt time.Time

	synced bool   // the opening snapshot is whole
	stale  string // why the view is stale

	target         events.TargetState
	tool           string // outlives the mark that named it
	watchedBy      string
	wasClosed      bool
	reportedDoneAt time.Time

	members  map[string]*member // by UID
	order    []*member          // as they joined
	hosts    map[string]*host
	arrivals map[string]int  // late arrivals by owner
	landed   map[string]bool // the owners of late members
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

	loss  *events.Loss
	doubt doubt

	preDrainDone bool
	failedHook   events.HookStage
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
	d.count = e.N
	d.format = max(d.format, e.Format)
	if e.Action != nil && d.actions != nil {
		d.observeAction(e.Action)
	}
	if e.Loss != nil {
		d.observeLoss(*e.Loss)
	}
	if d.State().Ended() {
		if hook := e.Hook; hook != nil && hook.Error != "" {
			d.failedHook = hook.Stage
		} else if hook != nil && hook.Stage == d.failedHook {
			d.failedHook = ""
		}
		return nil // notes may follow the outcome, but nothing changes it
	}
	if e.At.After(d.now) {
		d.now = e.At
	}
	d.position = max(d.position, e.Position)
	wasSettled := d.settled()
	d.observeRules(e)
	d.evolve(e)
	d.observeContact(e)
	d.observeDoubt(e)
	d.trackReadiness(wasSettled)
	if d.reportedDoneAt.IsZero() && d.allAsked() && d.tally.recordless > 0 && d.tally.recordless == d.tally.Left() {
		d.reportedDoneAt = d.now // no record is left, which is all that other tools wait for
	}
	return nil
}

func (d *Drain) evolve(e *events.Event) {
	switch e.Type {
	case events.TypeOpened:
		d.opened = *e.Opened
		d.startedAt = e.At
		if !d.opened.Policy.Act {
			d.watchedBy = d.opened.By
		}
		d.members = map[string]*member{}
		d.hosts = map[string]*host{}
		d.arrivals = map[string]int{}
		d.landed = map[string]bool{}
		d.actions = map[actionKey]events.Action{}
		d.intended = map[actionKey]bool{}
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
		d.attest(*e.Attest)
		if d.speaksForMachine() || d.doubt.drain != "" {
			d.readyAt = 0 // the machine gets one more chance to answer
		}
	case events.TypeCancel:
		d.cancellation = "cancelled by " + e.Cancel.By
		if e.Cancel.Reason != "" {
			d.cancellation += ": " + e.Cancel.Reason
		}
	case events.TypeHook:
		if e.Hook.Stage == events.PreDrain {
			d.preDrainDone = e.Hook.Error == ""
			if !d.preDrainDone {
				d.failure = "the pre-drain hook failed: " + e.Hook.Error
			}
		}
	case events.TypeDecision:
		d.decision = *e.Decision
		if d.State().Ended() {
			d.endedAt = d.now
		}
	case events.TypeTick:
		if e.Replicas != nil {
			d.observeReplicas(e.Replicas)
		} else if m := d.members[e.Outage]; m != nil {
			m.outage = true
		}
		d.presumeUnplaced()
	}
}

func (d *Drain) takeOver(terms events.Terms) {
	// An earlier release would drop this gate, which it does not know.
	terms.Policy.RequireNodeCheck = terms.Policy.RequireNodeCheck || d.opened.Policy.RequireNodeCheck
	d.opened.Terms = terms
	d.readyAt = 0
	if d.rules == firstRules {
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
	if seen.Abrupt && !d.target.Abrupt {
		d.stayQuietFor(abruptWindow)
	}
	d.target = *seen
	d.tool = cmp.Or(seen.Tool, d.tool)
	if seen.ReportedDone && d.reportedDoneAt.IsZero() {
		d.reportedDoneAt = seen.ReportedDoneAt
		if d.reportedDoneAt.IsZero() {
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

// UpdatedAt returns the time of the last event up to the outcome.
func (d *Drain) UpdatedAt() time.Time { return d.now }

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
