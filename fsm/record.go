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
	d.stamp(&e, now)
	if err := cmp.Or(e.Validate(), d.canDecide()); err != nil {
		return nil, err
	}
	d.amend(&e)
	if !slices.ContainsFunc(d.factsOf(&e), func(f fact) bool { return f.isNews(d) }) {
		return nil, nil
	}
	var recorded []events.Event
	for due := true; due; e, due = d.consequence() {
		d.stamp(&e, now)
		if err := d.Apply(&e); err != nil {
			return nil, err
		}
		recorded = append(recorded, e)
	}
	return recorded, nil
}

func (d *Drain) stamp(e *events.Event, now time.Time) {
	e.Format = max(d.log.format, formatFor(e))
	if policyOf(e).Guard.On() {
		e.Rules = NewestRules
	}
	e.N = d.log.count + 1
	e.At = now
}

// consequence returns the event that the rules themselves must add next, if there is one.
func (d *Drain) consequence() (events.Event, bool) {
	if placeholder, due := d.placeholderChange(); due {
		return placeholder, true
	}
	if placeholder, due := d.unrecordedChange(); due {
		return placeholder, true
	}
	if decision, due := d.Decide(); due {
		return events.Event{Type: events.TypeDecision, Decision: &decision}, true
	}
	return d.releaseChange()
}

// amend adds to an observation what the drain knows and its watcher may not. It is stored so,
// which lets an earlier release read the same from it.
func (d *Drain) amend(e *events.Event) {
	current := d.log.rules > firstRules
	switch {
	case e.Type == events.TypeCheck:
		e.Check = new(d.amendedRead(*e.Check))
	case e.Type == events.TypeWorkload && current:
		e.Workload = new(d.amendedWorkload(*e.Workload))
	case e.Type == events.TypeHost && current:
		e.Host = new(d.amendedHost(*e.Host))
	case e.Type == events.TypeTarget && current:
		e.Target = new(d.target.amended(*e.Target))
	}
}
