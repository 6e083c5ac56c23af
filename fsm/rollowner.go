package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// debtsOn returns what other rolls owe for the target. A look reads that afresh only for a target that is closed.
func (r *RollRun) debtsOn(t events.RollTarget, sight RollSight) []RollDebt {
	debts := r.admission.debts
	if sight.Closed {
		debts = sight.Debts
	}
	return slices.DeleteFunc(slices.Clone(debts), func(debt RollDebt) bool { return debt.Roll == r.roll.ID || !sameMachine(debt.Target, t) })
}

// mayReopen is the rule for "whose closing is this?". What was closed when the roll came stays closed, unless the
// log of this roll, or of one that it inherits from, says that it closed it.
func mayReopen(t events.RollTarget, sight RollSight, debts []RollDebt) bool {
	if !sight.Closed {
		return closable(t.Target)
	}
	inherits := func(debt RollDebt) bool { return debt.Reopen && ownsClosing(debt.Target, sight) }
	return ownsClosing(t, sight) || slices.ContainsFunc(debts, inherits)
}

// ownsClosing is false if another drain has closed the target, as after someone has reopened it.
func ownsClosing(t events.RollTarget, sight RollSight) bool {
	byAnother := sight.ClosedBy != "" && !slices.Contains(t.Drains, sight.ClosedBy) && !mayBeUnlogged(t, sight.ClosedByOpenedAt)
	return t.Owed && !byAnother
}

// unloggedWithin allows for the longest permit, and for a service's clock.
const unloggedWithin = 30 * time.Second

// mayBeUnlogged reports whether a drain may be the target's own, which a command opened and died before it could log.
// Format 1 has no time of admission.
func mayBeUnlogged(t events.RollTarget, openedAt time.Time) bool {
	nearAdmission := t.StartedAt.IsZero() || openedAt.Sub(t.StartedAt).Abs() <= unloggedWithin
	return t.Drain == "" && nearAdmission
}
