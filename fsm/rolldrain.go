package fsm

import (
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// wayPastDeleted is needed because every rerun would fail on the same target.
const wayPastDeleted = "nothing proves that its workloads have stopped, so make sure of that, and give --restart to begin anew without it"

// drainState is how far this command has got with a target's drain.
type drainState struct {
	// debts are those that the admission has inherited, until their rolls have been told.
	debts []RollDebt
	// opened is set once the drain is known, and followed while the command sees it to its end.
	opened, followed bool
	// resumed is set if an earlier command of the roll had the same drain.
	resumed bool
	// created is set if this command began the drain, and did not join it.
	created bool
	// awaitsHook is set until the drain has the outcome of its pre-drain hook, which is nil until that has run.
	awaitsHook bool
	preDrain   *events.Hook
	// orphaned is set if the roll's own drain awaits a hook that this command lacks.
	orphaned bool
	// foundOpen is set if the admission found the target open.
	foundOpen bool
	// overdue is set if that hook passed --hook-timeout.
	overdue error
	// timedOut is the result of a drain whose deadline has passed.
	timedOut *RollResult
}

// takesDownNext reports whether the next task lets the drain close the target.
func (d drainState) takesDownNext() bool {
	if !d.opened {
		return true
	}
	return d.awaitsHook && d.preDrain != nil && d.preDrain.Error == ""
}

// drain takes the target down only under a fresh permit. Without one, it goes through the admission again.
func (r *RollRun) drain(i int, t events.RollTarget) {
	d := &r.attempt(i).drain
	switch {
	case d.timedOut != nil:
		r.endTimedOut(i)
	case len(d.debts) > 0:
		r.inherit(i)
	case !d.opened:
		r.open(i, t)
	case d.orphaned:
		r.cancelOrphan(i)
	case !d.followed:
		r.follow(i, t)
		r.drain(i, t)
	case d.awaitsHook && d.preDrain == nil:
		r.preDrain(i)
	case d.awaitsHook:
		r.release(i)
	}
}

// cancelOrphan ends a drain that would wait for its hook for ever, so that a new one opens.
func (r *RollRun) cancelOrphan(i int) {
	r.start(RollTask{Kind: TaskCancel, Index: i, Reason: "its pre-drain hook is no longer given"}, func(result RollResult) {
		if result.Err != nil {
			r.tryAgain(i, result.Err)
			return
		}
		r.attempt(i).drain = drainState{}
	})
}

func (r *RollRun) inherit(i int) {
	d := &r.attempt(i).drain
	r.start(RollTask{Kind: TaskInherit, Index: i, Debts: d.debts}, func(result RollResult) {
		if result.Err != nil { // both rolls then owe it, and whichever is second finds nothing to undo
			r.sayf("another roll was not told that this one has %s: %v", r.name(i), result.Err)
		}
		d.debts = nil
		r.admission.debts = slices.DeleteFunc(r.admission.debts, func(debt RollDebt) bool { return sameMachine(debt.Target, result.Task.Target) })
	})
}

func (r *RollRun) open(i int, t events.RollTarget) {
	task := RollTask{Kind: TaskOpen, Index: i, Last: r.roll.Tally(events.StepPending) == 0}
	started := r.startPermitted(task, func(result RollResult) { r.takeOpening(i, t, result) })
	if started {
		r.show(i, "the drain of "+r.name(i)+" to open")
	}
}

func (r *RollRun) takeOpening(i int, t events.RollTarget, result RollResult) {
	a := r.attempt(i)
	if result.Err != nil && !a.seen {
		result.Err = fmt.Errorf("%w; %s", result.Err, wayPastDeleted)
	}
	if result.Err != nil {
		r.tryAgain(i, result.Err)
		return
	}
	a.drain.opened = true
	a.drain.resumed = slices.Contains(t.Drains, result.Drain)
	a.drain.created = !result.Joined
	a.drain.orphaned = result.AwaitsHook && !r.command.PreDrain && a.drain.resumed
	a.drain.awaitsHook = result.AwaitsHook && r.command.PreDrain
	r.log(events.RollFact{Type: events.TargetDrain, Target: i, Drain: result.Drain, Node: &result.Node})
}

// follow runs beside the pre-drain hook, so that the drain's deadline or its cancellation ends that too.
func (r *RollRun) follow(i int, t events.RollTarget) {
	d := &r.attempt(i).drain
	d.followed = true
	r.show(i, fmt.Sprintf("the drain of %s; allclear status %s says what holds it", r.name(i), t.Drain))
	r.start(RollTask{Kind: TaskFollow, Index: i}, func(result RollResult) {
		r.stopTasksOf(i)
		// The target was closed at its admission, and someone reopened it before the drain began.
		ownsAfterAll := result.Closed && d.created && !r.roll.Targets[i].Owed
		if ownsAfterAll {
			r.log(events.RollFact{Type: events.TargetAdmit, Target: i, Owed: true})
		}
		switch {
		case result.Err == nil:
			r.logStep(i, events.RollFact{Type: events.TargetPass, Harm: result.Harm})
		case d.overdue != nil:
			r.fail(i, d.overdue)
		case result.TimedOut:
			d.timedOut = &result
			d.awaitsHook = false
		default:
			r.fail(i, result.Err, result.Harm...)
		}
	})
}

// ClosedItsTarget reports whether a drain found its target open, and closed it. On Nomad each one starts
// Nomad's own drain, also of a node that is closed already.
func ClosedItsTarget(log []events.Event) bool {
	foundOpen := func(e events.Event) bool { return e.Target != nil && !e.Target.Closed && !e.Target.Closing }
	closes := func(e events.Event) bool {
		return e.Action != nil && e.Action.Kind == events.ActionClose && e.Action.Stage == events.ActionIntended
	}
	intent := slices.IndexFunc(log, closes)
	return intent >= 0 && slices.ContainsFunc(log[:intent], foundOpen)
}

func (r *RollRun) preDrain(i int) {
	d := &r.attempt(i).drain
	r.start(RollTask{Kind: TaskPreDrain, Index: i, Limit: r.command.HookTimeout}, func(result RollResult) {
		d.preDrain = &events.Hook{Stage: events.PreDrain, Took: events.Duration(result.EndedAt.Sub(result.BeganAt))}
		if result.TimedOut {
			d.overdue = r.hookTimeout().passed("the pre-drain hook of " + r.name(i) + " was ended")
			result.Err = d.overdue
		}
		if result.Err != nil {
			d.preDrain.Error = shortened(result.Err)
		}
	})
}

// release lets the drain go on. The hook may have taken long, so the limits have been counted again.
func (r *RollRun) release(i int) {
	d := &r.attempt(i).drain
	task := RollTask{Kind: TaskRelease, Index: i, Note: *d.preDrain}
	released := func(result RollResult) {
		if result.Err != nil {
			r.tryAgain(i, result.Err)
			return
		}
		d.awaitsHook = false
	}
	if d.takesDownNext() {
		r.startPermitted(task, released)
		return
	}
	r.start(task, released)
}

// endTimedOut sets the target aside, if the roll can afford one more.
func (r *RollRun) endTimedOut(i int) {
	a := r.attempt(i)
	if a.drain.resumed && !a.cancelled {
		// A shorter --timeout does not move the deadline of a drain that is resumed. Ending it puts detached pods back.
		r.cancel(i, "--timeout")
		return
	}
	if len(r.unlogged) > 0 { // another target may be about to use up --max-failures
		return
	}
	var spent int
	for _, t := range r.roll.Targets {
		if t.Step == events.StepSetAside && !t.Skipped {
			spent++
		}
	}
	result := a.drain.timedOut
	allowed := r.roll.Terms.MaxFailures
	if spent < allowed {
		r.logStep(i, events.RollFact{Type: events.TargetSetAside, Reason: shortened(result.Err), Harm: result.Harm})
		return
	}
	if allowed > 0 {
		r.sayf("%s timed out too, and --max-failures allows only %d", r.name(i), allowed)
	}
	r.fail(i, result.Err, result.Harm...)
}

func (r *RollRun) cancel(i int, reason string) {
	a := r.attempt(i)
	r.start(RollTask{Kind: TaskCancel, Index: i, Reason: reason}, func(result RollResult) {
		a.cancelled = true
		if result.Err != nil {
			r.sayf("the drain of %s may still be open: %v", r.name(i), result.Err)
		}
	})
}
