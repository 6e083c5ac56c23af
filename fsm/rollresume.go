package fsm

import (
	"slices"

	"github.com/allclear-io/allclear/events"
)

// takenUp is the rule for "where does a new command take this target up?". No admission outlives its command, and no
// hook runs on an old verdict. Without a follow-up a target is drained again, so that its verdict speaks for now.
func takenUp(t events.RollTarget, before, terms events.RollTerms) events.RollTarget {
	t.Unpassed = unpassed(t, before, terms)
	if step, owes := owedCheck(t, terms); owes {
		t.Step = step
		t.Skipped = false
		t.LeftEmpty = false
		return t
	}
	lacksHook := terms.PostDrain != "" && t.Hook != events.HookPassed
	needsNewVerdict := lacksHook || !FollowsUp(terms)
	doneAgain := t.Step == events.StepDone && needsNewVerdict
	triedAgain := t.Step == events.StepSetAside && !t.StaysAside
	restsOnAdmission := beforeAdmission(t.Step) != t.Step
	switch {
	case triedAgain && t.Hook == events.HookPassed && FollowsUp(terms):
		t.Step = StepAfter(terms, events.StepPostDrain)
		t.Skipped = false
	case doneAgain, triedAgain, restsOnAdmission:
		return queued(t)
	case t.Step == events.StepDone && terms.Restore && t.Owed: // the earlier command had no --restore
		t.Step = events.StepRestore
		t.LeftEmpty = false
	case Begun(t.Step) && lacksHook:
		return queued(t)
	case Begun(t.Step) && !wantedSteps(terms)[t.Step]:
		t.Step = StepAfter(terms, t.Step)
		if !FollowsUp(terms) {
			return queued(t)
		}
	}
	return t
}

var checks = []events.RollStep{events.StepReboot, events.StepNewNode, events.StepDaemons, events.StepVerify}

// unpassed adds the checks of a hook that the target has yet to pass, and that the new terms leave out.
func unpassed(t events.RollTarget, before, terms events.RollTerms) []events.RollStep {
	steps := slices.Clone(t.Unpassed)
	if t.Hook != events.HookPassed {
		return steps
	}
	for _, check := range checks {
		isAhead := t.Step == events.StepSetAside || headsFor(before, t.Step, check)
		isDropped := wantedSteps(before)[check] && !wantedSteps(terms)[check]
		if isAhead && isDropped && !slices.Contains(steps, check) {
			steps = append(steps, check)
		}
	}
	return steps
}

// headsFor reports whether a target in the step is past its drain, and has yet to get past the check.
func headsFor(terms events.RollTerms, step, check events.RollStep) bool {
	return Begun(step) && step != events.StepDrain && !isPast(terms, step, check)
}

// owedCheck returns the first check that the target has gone past without passing, and that the terms ask for again.
func owedCheck(t events.RollTarget, terms events.RollTerms) (events.RollStep, bool) {
	if t.Step == events.StepLeftOut || t.StaysAside {
		return "", false
	}
	for _, check := range checks {
		if slices.Contains(t.Unpassed, check) && wantedSteps(terms)[check] && !headsFor(terms, t.Step, check) {
			return check, true
		}
	}
	return "", false
}
