package fsm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/looplab/fsm"

	"github.com/allclear-io/allclear/events"
)

// maxHarmPerTarget keeps a roll's opening, which may copy every target, within a message.
const maxHarmPerTarget = 20

// stepOrder returns the steps of a target that is in hand. A node is checked before it is reopened, unless
// what is checked comes back only then.
func stepOrder(terms events.RollTerms) []events.RollStep {
	down := []events.RollStep{events.StepDrain, events.StepPostDrain, events.StepReboot, events.StepNewNode}
	if terms.EvictsDaemons {
		return append(down, events.StepRestore, events.StepDaemons, events.StepVerify, events.StepReplacements)
	}
	return append(down, events.StepDaemons, events.StepVerify, events.StepRestore, events.StepReplacements)
}

func wantedSteps(terms events.RollTerms) map[events.RollStep]bool {
	return map[events.RollStep]bool{
		events.StepDrain:        true,
		events.StepPostDrain:    terms.PostDrain != "",
		events.StepReboot:       terms.ExpectReboot,
		events.StepNewNode:      terms.ExpectReplacement,
		events.StepDaemons:      terms.WaitDaemons,
		events.StepVerify:       terms.Verify,
		events.StepRestore:      terms.Restore,
		events.StepReplacements: terms.Restore || terms.ExpectReplacement,
	}
}

// StepAfter returns the step that follows one which has succeeded.
func StepAfter(terms events.RollTerms, step events.RollStep) events.RollStep {
	order := stepOrder(terms)
	wanted := wantedSteps(terms)
	for _, next := range order[slices.Index(order, step)+1:] {
		if wanted[next] {
			return next
		}
	}
	return events.StepDone
}

// isPast reports whether a target in one step has left the other behind.
func isPast(terms events.RollTerms, step, other events.RollStep) bool {
	order := append(stepOrder(terms), events.StepDone)
	return slices.Index(order, step) > slices.Index(order, other)
}

// FollowsUp reports whether anything is done to a target after its drain.
func FollowsUp(terms events.RollTerms) bool {
	return StepAfter(terms, events.StepDrain) != events.StepDone
}

// Begun reports whether the roll has the target in hand.
func Begun(step events.RollStep) bool {
	return step != events.StepPending && !atRest(step)
}

func atRest(step events.RollStep) bool {
	return step == events.StepDone || step == events.StepSetAside || step == events.StepLeftOut
}

// closable reports whether a drain closes the target. Else its verdict is of particular pods, and stays true.
func closable(target events.Target) bool {
	bySelector := target.Kind == events.KindPods && target.Node == ""
	return target.Kind != events.KindPod && !bySelector
}

// The events of a target's machine are named after the step that they lead to.
var targetTransitions = func() fsm.Events {
	sources := map[events.RollStep][]events.RollStep{}
	for _, terms := range []events.RollTerms{{}, {EvictsDaemons: true}} {
		order := append(stepOrder(terms), events.StepDone)
		for i, step := range order {
			sources[step] = append(sources[step], order[:i]...)
		}
	}
	unfinished := append(stepOrder(events.RollTerms{}), events.StepPending)
	sources[events.StepDrain] = []events.RollStep{events.StepPending, events.StepDrain}
	sources[events.StepPending] = []events.RollStep{events.StepDrain, events.StepPostDrain, events.StepDone, events.StepSetAside, events.StepLeftOut}
	sources[events.StepSetAside] = unfinished
	sources[events.StepLeftOut] = unfinished

	var transitions fsm.Events
	for step, from := range sources {
		transition := fsm.EventDesc{Name: string(step), Dst: string(step)}
		for _, source := range from {
			transition.Src = append(transition.Src, string(source))
		}
		transitions = append(transitions, transition)
	}
	return transitions
}()

// fire returns the state that an event leads to, and whether it may happen.
func fire(machine *fsm.FSM, from, event string) (to string, allowed bool) {
	machine.SetState(from)
	err := machine.Event(context.Background(), event)
	return machine.Current(), err == nil || errors.As(err, new(fsm.NoTransitionError))
}

// afterFact returns the target as a fact leaves it, or why that cannot happen to it.
func (r *RollMachine) afterFact(t events.RollTarget, fact events.RollFact) (events.RollTarget, error) {
	ofItsStep := fact.Type == events.TargetBegin || fact.Type == events.TargetPass || fact.Type == events.TargetFail
	if ofItsStep && !Begun(t.Step) {
		return t, fmt.Errorf("%s is %s", t.Target, t.Step)
	}
	step := t.Step
	switch fact.Type {
	case events.TargetAdmit:
		step = events.StepDrain
		admit(&t, fact)
	case events.TargetDrain:
		noteDrain(&t, fact)
	case events.TargetBegin:
		begin(&t, fact)
	case events.TargetPass:
		step = r.pass(&t, fact)
	case events.TargetFail:
		failStep(&t, fact)
	case events.TargetQueue:
		step = events.StepPending
		t.Hook = fact.Hook
		t.ClearedAt = time.Time{} // its verdict no longer stands
	case events.TargetSetAside, events.TargetSkip:
		step = events.StepSetAside
		setAside(&t, fact)
	case events.TargetLeaveOut:
		step = events.StepLeftOut
		t.Reason = fact.Reason
	case events.TargetOpen:
		t.Closed = false
		t.Owed = false
		t.LeftEmpty = false
	case events.TargetBusy:
		t.LeftEmpty = false
	case events.TargetCede:
		t.Owed = false
		t.Closed = t.Closed && fact.Other == "" // it is the other roll's to report
		step = beforeAdmission(t.Step)
	default:
		return t, fmt.Errorf("this release does not know the fact %q", fact.Type)
	}
	if step == t.Step {
		return t, nil
	}
	return r.move(t, step, fact)
}

// move takes the target to a step, if its machine has a way there.
func (r *RollMachine) move(t events.RollTarget, step events.RollStep, fact events.RollFact) (events.RollTarget, error) {
	if _, allowed := fire(r.targetMachine, string(t.Step), string(step)); !allowed {
		return t, fmt.Errorf("%s is %s already", t.Target, t.Step)
	}
	t.Step = step
	switch {
	case step == events.StepPending:
		t = queued(t)
	case atRest(step):
		t.EndedAt = fact.At
	}
	if step == events.StepDone {
		if len(t.Unpassed) == 0 {
			t.Daemons = nil
		}
		t.LeftEmpty = t.Closed && FollowsUp(r.Terms) && !r.Terms.Restore
	}
	return t, nil
}

// beforeAdmission takes back an admission. A target whose hook has passed needs no new one.
func beforeAdmission(step events.RollStep) events.RollStep {
	if step == events.StepDrain || step == events.StepPostDrain {
		return events.StepPending
	}
	return step
}

func queued(t events.RollTarget) events.RollTarget {
	t.Step = events.StepPending
	t.Reason = ""
	t.Skipped = false
	t.StaysAside = false
	t.LeftEmpty = false
	t.EndedAt = time.Time{}
	return t
}

func admit(t *events.RollTarget, fact events.RollFact) {
	if t.Step == events.StepPending {
		t.Drain = ""
		t.Error = ""
	}
	if t.StartedAt.IsZero() {
		t.StartedAt = fact.At
	}
	if fact.Daemons != nil {
		t.Daemons = fact.Daemons
	}
	t.Closed = closable(t.Target)
	t.Owed = fact.Owed
}

func noteDrain(t *events.RollTarget, fact events.RollFact) {
	t.Drain = fact.Drain
	t.ClearedAt = time.Time{} // only the latest drain speaks for it
	if !slices.Contains(t.Drains, fact.Drain) {
		t.Drains = append(slices.Clip(t.Drains), fact.Drain)
	}
	if fact.Node != nil {
		t.Target = fact.Node.Target
		t.UID = fact.Node.UID
	}
}

func begin(t *events.RollTarget, fact events.RollFact) {
	t.Boot = fact.Boot
	t.Uptime = fact.Uptime
	if t.Step == events.StepPostDrain {
		t.Hook = events.HookBegun
	}
}

// pass returns the next step. The fact may name the hook of a target that is still in its drain: that is a
// node which its hook has deleted.
func (r *RollMachine) pass(t *events.RollTarget, fact events.RollFact) events.RollStep {
	t.Error = ""
	t.Unpassed = slices.DeleteFunc(slices.Clone(t.Unpassed), func(step events.RollStep) bool { return step == fact.Step })
	addHarm(t, fact.Harm)
	switch fact.Step {
	case events.StepDrain:
		t.ClearedAt = fact.At
		if t.Hook == events.HookPassed {
			return events.StepDone
		}
		t.Boot = ""
	case events.StepPostDrain:
		t.Hook = events.HookPassed
	case events.StepNewNode:
		t.Replacement = fact.Node
		t.Closed = false
		t.Owed = false
	case events.StepRestore:
		t.Closed = t.Closed && !fact.Reopened
		t.Owed = false
	}
	return StepAfter(r.Terms, fact.Step)
}

func failStep(t *events.RollTarget, fact events.RollFact) {
	t.Error = fact.Reason
	addHarm(t, fact.Harm)
	if t.Step == events.StepPostDrain && t.Hook == events.HookBegun {
		t.Hook = events.HookFailed
	}
}

func setAside(t *events.RollTarget, fact events.RollFact) {
	t.Error = fact.Reason
	t.StaysAside = true
	t.Skipped = fact.Type == events.TargetSkip
	addHarm(t, fact.Harm)
	if t.Skipped {
		t.Error = "skipped " + signature(fact)
	}
}

func addHarm(t *events.RollTarget, harms []events.Harm) {
	for _, harm := range harms {
		if len(t.Harm) < maxHarmPerTarget && !slices.Contains(t.Harm, harm) {
			t.Harm = append(slices.Clip(t.Harm), harm)
		}
	}
}
