package fsm

import (
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// Rules is the version of the rules in this release. A log keeps the version that decided it, so a
// rule that changes what an older log would lead to must ask for the drain's version first.
const Rules = 2

// NewestRules is the newest version that this release decides by. Only a guarded drain gets it, so that no earlier release runs one.
const NewestRules = 3

// firstRules decide a log that names no version. They take a silent machine for an empty one.
const firstRules = 1

// Rules returns the version of the rules that decide the drain now.
func (d *Drain) Rules() int { return d.log.rules }

type rulesRaised int

func (f rulesRaised) isNews(d *Drain) bool { return int(f) > d.log.rules }

func (f rulesRaised) apply(d *Drain) { d.log.rules = max(d.log.rules, int(f)) }

func (d *Drain) canDecide() error {
	if d.log.rules > NewestRules && !d.State().Ended() {
		return fmt.Errorf("%w: its rules are version %d, and this one has up to %d", events.ErrNewerFormat, d.log.rules, NewestRules)
	}
	return nil
}

// formatFor returns the oldest format that will do from this event on. An earlier release that ran a
// gentle drain would evict what it should wait for.
func formatFor(e *events.Event) int {
	if policy := policyOf(e); policy.Gentle || policy.ExcludeFromBalancers {
		return events.NewestFormat
	}
	return events.Format
}

// policyOf returns the policy that the event sets, which is empty if it sets none.
func policyOf(e *events.Event) events.Policy {
	switch {
	case e.Opened != nil:
		return e.Opened.Policy
	case e.TakeOver != nil:
		return e.TakeOver.Policy
	}
	return events.Policy{}
}

// An engine with the first rules may share the store, and knows nothing of a machine's silence. So
// while the drain needs to hear from its machine and is unlikely to, the log holds a placeholder
// workload that such an engine must account for. The current rules pass over it.
const (
	placeholderUID = "allclear-unseen"
	// placeholderRev outranks every real revision, so that no older watcher takes it for a pod that has gone.
	placeholderRev = 1 << 52
)

// placeholderSet says whether the placeholder holds. Only the rules write it.
type placeholderSet bool

func (placeholderSet) isNews(*Drain) bool { return false }

func (f placeholderSet) apply(d *Drain) { d.log.placeholderHolds = bool(f) }

func isPlaceholder(e *events.Event) bool {
	if e.Type != events.TypeWorkload || e.Workload == nil {
		return false
	}
	return e.Workload.UID == placeholderUID || e.Workload.UID == unrecordedUID
}

// needsPlaceholder reports whether the first rules might complete a drain that the current ones hold.
func (d *Drain) needsPlaceholder() bool {
	if d.unheardOf() {
		return true
	}
	needsList := d.speaksForMachine() && d.opened.Policy.RequireNodeCheck
	return (needsList || d.lost.unanswered()) && !d.proven()
}

// placeholderChange returns the placeholder, if the log must gain it or lose it.
func (d *Drain) placeholderChange() (events.Event, bool) {
	if d.State().Ended() || d.lost.own != nil || d.machine().vouchedOff() {
		return events.Event{}, false
	}
	holds := d.needsPlaceholder()
	if holds == d.log.placeholderHolds {
		return events.Event{}, false
	}
	placeholder := events.Workload{
		UID:   placeholderUID,
		Name:  "unseen-work",
		Host:  d.opened.Target.Name,
		Rev:   placeholderRev + uint64(d.log.count),
		Phase: events.PhaseStopped,
	}
	if holds {
		placeholder.Phase = events.PhaseLost
		placeholder.Detail = "a newer allclear needs to hear from this machine"
	}
	return workloadEvent(placeholder), true
}
