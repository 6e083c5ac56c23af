package fsm

import (
	"cmp"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// condition returns its blockers, and is met when it has none. A source that has said nothing is a blocker too.
type condition func(d *Drain) []blocker

// conditions are the rule for "complete": a drain that decide.go has not ended otherwise is complete when none
// of them has a blocker. So it cannot wait unexplained, or be complete with a blocker.
func conditions() []condition { return append(proofs(), sparedHaveStopped) }

// proofs are the conditions that the guard holds another tool for, which are all but one.
//
// A new condition is one more entry, anywhere before the last. Older logs must replay as they did, so it may
// block only on a fact that they lack, or else must ask for d.log.rules.
func proofs() []condition {
	return []condition{
		viewIsWhole,
		preDrainHookHasPassed,
		targetIsClosed,
		nodeIsOutOfBalancers,
		workloadsHaveStopped,
		pauseIsOver,
		gatesHavePassed,
		machineWasHeard,
		unrecordedWorkHasEnded,
		lostRecordsAreAnswered,
		lastReadAgrees,
	}
}

func (d *Drain) proven() bool { return d.meets(conditions()) }

// meets reports whether none of them has a blocker. It begins at the end, where one is cheap and nearly always has one.
func (d *Drain) meets(conditions []condition) bool {
	for _, blockersOf := range slices.Backward(conditions) {
		if len(blockersOf(d)) > 0 {
			return false
		}
	}
	return true
}

func (d *Drain) blockers() []blocker {
	if d.State() == events.Complete {
		return nil
	}
	return d.blockersOf(conditions())
}

// blockersOf is never empty. The final read comes after everything else, so it is named only when it is all
// that is left. It is also named for a drain that ended in the moment of its proof.
func (d *Drain) blockersOf(conditions []condition) []blocker {
	var all []blocker
	for _, blockersOf := range conditions {
		all = append(all, blockersOf(d)...)
	}
	all = slices.DeleteFunc(all, func(b blocker) bool { return b == awaitsFinalRead })
	if len(all) == 0 {
		return []blocker{awaitsFinalRead}
	}
	return all
}

// Blockers names what holds the drain, or held it when it ended. It is empty only for a complete drain,
// and never nil.
func (d *Drain) Blockers() []events.Blocker {
	blockers := d.worded(d.blockers())
	slices.SortStableFunc(blockers, func(a, b events.Blocker) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Workload, b.Workload))
	})
	return blockers
}

// Causes returns the distinct causes among the blockers, at a fraction of their cost.
func (d *Drain) Causes() []Cause {
	var causes []Cause
	for _, b := range d.blockers() {
		if !slices.Contains(causes, b.Cause) {
			causes = append(causes, b.Cause)
		}
	}
	return causes
}
