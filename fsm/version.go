package fsm

import (
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// Rules is the version of the rules in this release. A log keeps the version that decided it, so a
// rule that changes what an older log would lead to must ask for the drain's version first.
const Rules = 2

// firstRules decide a log that names no version. They take a silent machine for an empty one.
const firstRules = 1

// Rules returns the version of the rules that decide the drain now.
func (d *Drain) Rules() int { return d.rules }

func (d *Drain) observeRules(e *events.Event) {
	if version := max(e.Rules, firstRules); version > d.rules {
		d.rules = version
		d.readyAt = 0 // a read that was made for other rules may lack what these need
	}
}

func (d *Drain) canDecide() error {
	if d.rules > Rules && !d.State().Ended() {
		return fmt.Errorf("%w: its rules are version %d, and this one has up to %d", events.ErrNewerFormat, d.rules, Rules)
	}
	return nil
}

// An engine with the first rules may share the store, and knows nothing of a machine's silence. So
// while the drain needs to hear from its machine and is unlikely to, the log holds a placeholder
// workload that such an engine must account for. The current rules pass over it.
const (
	placeholderUID = "allclear-unseen"
	// placeholderRev outranks every real revision, so that no older watcher takes it for a pod that has gone.
	placeholderRev = 1 << 52
)

func isPlaceholder(e *events.Event) bool {
	return e.Type == events.TypeWorkload && e.Workload != nil && e.Workload.UID == placeholderUID
}

// placeholderChange returns the placeholder, if the log must gain it or lose it.
func (d *Drain) placeholderChange() (events.Event, bool) {
	holds := d.unheardOf() || (d.speaksForMachine() && d.opened.Policy.RequireNodeCheck || d.doubting()) && !d.proven()
	if holds == d.placeholderHolds || d.State().Ended() || d.loss != nil || d.machine().vouchedOff() {
		return events.Event{}, false
	}
	placeholder := events.Workload{
		UID: placeholderUID, Name: "unseen-work", Host: d.opened.Target.Name, Rev: placeholderRev + uint64(d.count), Phase: events.PhaseStopped,
	}
	if holds {
		placeholder.Phase = events.PhaseLost
		placeholder.Detail = "a newer allclear needs to hear from this machine"
	}
	return events.Event{Type: events.TypeWorkload, Workload: &placeholder}, true
}

// formatFor returns the oldest format that will do from this event on. An earlier release that ran a gentle drain would evict what it should wait for.
func formatFor(e *events.Event) int {
	terms := e.TakeOver
	if e.Opened != nil {
		terms = &e.Opened.Terms
	}
	if terms != nil && (terms.Policy.Gentle || terms.Policy.ExcludeFromBalancers) {
		return events.NewestFormat
	}
	return events.Format
}
