// Package fsm holds the rules of a drain and of a roll: events in, decisions out. It does no I/O and
// reads no clock, so a log always gives the same verdict.
//
// For a drain, start with these files:
//
//   - conditions.go says when it is complete, and decide.go when it ends otherwise.
//   - facts.go lists what its log can say.
//   - work.go says what it needs from the outside world.
//   - ledger.go says what it has changed, and when that is undone.
//   - answer.go and guard.go say what it tells another tool that evicts.
//   - inherit.go says what it takes from earlier drains.
package fsm

import (
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Drain is the state folded from one drain's log. The zero value awaits its opened event.
// It is not safe for concurrent use.
type Drain struct {
	// opened has the terms that now apply.
	opened events.Opened
	// watchedBy opened the drain only to wait for it.
	watchedBy string
	// now is the time of the last event up to the outcome. It never runs backwards.
	now     time.Time
	log     logHead
	outcome outcome
	ledger  ledger
	guard   guard

	// Each of these belongs to one condition, and is declared beside it.
	view      view
	hooks     hooks
	target    target
	balancers balancers
	scope     scope
	quiet     quiet
	contact   contact
	absence   absence
	lost      lostRecords
	read      lastRead
}

// logHead is how far the log has been folded. None of its numbers ever falls.
type logHead struct {
	startedAt time.Time
	// watchedAt is the time of the last event that left the drain to go on. One that nothing ran is ended long after that.
	watchedAt time.Time
	// count is the number of events applied, and position where a watch can resume.
	count    int
	position uint64
	// rules and format are the newest versions among those events.
	rules  int
	format int
	// placeholderHolds is set while the log holds back engines with older rules.
	placeholderHolds bool
}

// Apply folds in the next event of the log, a recorded decision included.
func (d *Drain) Apply(e *events.Event) error {
	if err := d.admits(e); err != nil {
		return err
	}
	d.log.count = e.N
	d.log.format = max(d.log.format, e.Format)
	if d.State().Ended() {
		for _, f := range d.factsOf(e) {
			f.apply(d)
		}
		return nil
	}
	wasSettled := d.settled()
	if e.At.After(d.now) {
		d.now = e.At
	}
	d.log.position = max(d.log.position, e.Position)
	for _, f := range d.factsOf(e) {
		outdated := d.outdatesRead(f)
		f.apply(d)
		if outdated {
			d.read.readyAt = 0
			d.guard.takeBackRelease()
		}
	}
	if d.settled() && !wasSettled {
		d.settle()
	}
	d.trackReadiness()
	d.trackRecords()
	if !d.pastDeadline() && d.outcome.cancellation == "" {
		d.log.watchedAt = d.now
	}
	return nil
}

// admits reports why the event cannot come next.
func (d *Drain) admits(e *events.Event) error {
	if err := e.Validate(); err != nil {
		return err
	}
	if err := e.Follows(d.log.count); err != nil {
		return err
	}
	if e.Type == events.TypeDecision && !allowed(d.State(), e.Decision.State) {
		return fmt.Errorf("a drain cannot go from %s to %s", d.State(), e.Decision.State)
	}
	return nil
}

type drainOpened events.Opened

func (drainOpened) isNews(*Drain) bool { return true }

func (f drainOpened) apply(d *Drain) {
	d.opened = events.Opened(f)
	d.log.startedAt = d.now
	d.log.rules = max(d.log.rules, firstRules)
	d.scope = newScope()
	d.ledger = newLedger()
	if !f.Policy.Act {
		d.watchedBy = f.By
	}
	d.enterMigration()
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
