package fsm

import "github.com/allclear-io/allclear/events"

// RollAbandonment is what to undo for a roll that no command runs. Its targets stay closed.
type RollAbandonment struct {
	// Drains are cancelled for Reason, if they are open and Cancels says so.
	Drains []string
	Reason string
	// Untaint is set if the roll's taints come off.
	Untaint bool

	onlyGentle bool
}

// Cancels reports whether an open drain with that policy is ended.
func (a RollAbandonment) Cancels(policy events.Policy) bool { return policy.Gentle || !a.onlyGentle }

// Abandonment is the rule for "what is undone when a roll's command is gone?". The cause is an abort, a skip,
// the opening of a fresh roll that replaces this one, or the fact that hands it on.
func (r *RollMachine) Abandonment(cause events.RollFact, admissions RollAdmissions) RollAbandonment {
	const aborted = "its roll was aborted"
	switch cause.Type {
	case events.RollAbort:
		return RollAbandonment{Drains: r.ownDrains(r.Targets, admissions), Reason: aborted, Untaint: r.Tainted}
	case events.RollOpen:
		// The fresh roll joins the drains, but it may never reach their nodes, and a gentle one has detached pods.
		return RollAbandonment{Drains: r.ownDrains(r.Targets, admissions), Reason: aborted, Untaint: r.Tainted, onlyGentle: true}
	case events.TargetSkip:
		// The taints stay, since the roll goes on with the rest.
		skipped := r.Targets[cause.Target : cause.Target+1]
		return RollAbandonment{Drains: r.ownDrains(skipped, admissions), Reason: "its roll skipped it"}
	case events.RollHandOn:
		return RollAbandonment{Untaint: r.Tainted}
	}
	return RollAbandonment{}
}

// ownDrains returns the drains of the unfinished targets, except those that another roll's command may share.
func (r *RollMachine) ownDrains(targets []events.RollTarget, admissions RollAdmissions) (drains []string) {
	for _, t := range targets {
		if t.Drain != "" && t.Step != events.StepDone && !r.isInOtherHands(t, admissions) {
			drains = append(drains, t.Drain)
		}
	}
	return drains
}
