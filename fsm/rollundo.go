package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// restore is the step that reopens a target.
func (r *RollRun) restore(i int, t events.RollTarget) {
	r.reopen(i, t, func(reopened bool) {
		r.logStep(i, events.RollFact{Type: events.TargetPass, Reopened: reopened})
	})
}

// reopen undoes the roll's own closing, and no other. It does so on a fresh read, since someone may have
// reopened the target and drained it again. It says whether the target is open then.
func (r *RollRun) reopen(i int, t events.RollTarget, done func(reopened bool)) {
	if t.Replacement != nil { // the closing went with the old node, and the roll has never closed the new one
		done(true)
		return
	}
	started := r.startPermitted(RollTask{Kind: TaskRestore, Index: i}, func(result RollResult) {
		if result.Err != nil {
			r.tryAgain(i, result.Err)
			return
		}
		done(result.Reopened)
	})
	if !started {
		r.permitReopening(i, t, done)
	}
}

// permitReopening reads the target, and grants a permit unless there is nothing for the roll to reopen.
func (r *RollRun) permitReopening(i int, t events.RollTarget, done func(reopened bool)) {
	const what = "the reopening"
	a := r.attempt(i)
	r.look(i, RollNeeds{Target: true, Closer: true}, what, r.eitherTimeout(), func(sight RollSight, readAt time.Time) {
		sameTarget := sight.UID == t.UID || sight.UID == "" || t.UID == ""
		switch {
		case !sight.Found:
			r.sayf("%s has been deleted; nothing to reopen", r.name(i))
			done(true)
		case r.isTooSlow(a, r.eitherTimeout()):
			r.fail(i, r.eitherTimeout().passed(tooSlow))
		// A restore leaves another tool's closing alone, and takes off only the marks that the roll's drain has added.
		case !sight.Closed, sight.Foreign, sameTarget && ownsClosing(t, sight):
			a.retryAt = time.Time{}
			a.permit.grant(readAt)
			r.show(i, what+" of "+r.name(i))
		default:
			r.sayf("%s stays closed: an earlier drain, or something other than allclear, closed it", r.name(i))
			done(false)
		}
	})
}

// tidy undoes what is owed for a target that was set aside, and then sees how the roll leaves it.
func (r *RollRun) tidy(i int, t events.RollTarget) {
	a := r.attempt(i)
	switch {
	case t.Skipped && t.Drain != "" && !a.cancelled:
		r.cancel(i, "its roll skipped it")
	case owesReopening(t) && !a.failed:
		r.reopen(i, t, func(reopened bool) { r.logReopening(i, reopened) })
	case t.Closed && !a.inspected && (t.Step != events.StepDone || a.finishedHere):
		if !r.ending.reinspected || len(r.tasks) < lastReadsAtOnce {
			r.inspect(i, t)
		}
	}
}

func (r *RollRun) logReopening(i int, reopened bool) {
	delete(r.waits, i)
	if reopened {
		r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		return
	}
	r.log(events.RollFact{Type: events.TargetCede, Target: i, Reason: "someone else has closed it"})
}

// inspect keeps the report true of a target that its hook has reopened, or that its drain never closed.
func (r *RollRun) inspect(i int, t events.RollTarget) {
	r.attempt(i).inspected = true
	r.start(RollTask{Kind: TaskLook, Index: i, Needs: RollNeeds{Target: true, Workloads: t.LeftEmpty && !r.ending.reinspected}, Limit: fairRead}, func(result RollResult) {
		switch sight := result.Sight; {
		case result.Err != nil:
		case sight.Open, !sight.Found && t.Step == events.StepDone: // an unfinished one that is gone is still down
			r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		case t.LeftEmpty && BackAtWork(t, sight) != "":
			r.log(events.RollFact{Type: events.TargetBusy, Target: i})
		}
	})
}

// taints is the state of the roll's PreferNoSchedule taint.
type taints struct {
	patience
	// on is set once this command has tainted the nodes still to do. Lag is set while it has yet to.
	on, lag bool
	// abandoned is set once the command has stopped trying to take them off.
	abandoned bool
}

// wantsTaints is false while the window is shut, since pods would avoid the nodes all day.
func (r *RollRun) wantsTaints() bool {
	goesOn := r.fault == nil && !r.interrupted && !r.roll.State.Ended()
	atWork := r.shutWindow() == "" || len(r.inHand()) > 0
	return r.roll.Terms.Taints && goesOn && atWork && r.roll.Tally(events.StepPending) > 0
}

// tendTaints logs the taint before it is set, and its end after it is gone.
func (r *RollRun) tendTaints() {
	wanted := r.wantsTaints()
	r.taints.lag = wanted && !r.taints.on
	if r.isBusy(ofTaints) || !r.interrupted && !r.isDue(&r.taints.patience) {
		return
	}
	switch {
	case r.taints.lag && !r.roll.Tainted:
		r.log(events.RollFact{Type: events.RollTaint})
	case r.taints.lag:
		pending := slices.DeleteFunc(slices.Clone(r.roll.Targets), func(t events.RollTarget) bool { return t.Step != events.StepPending })
		r.start(RollTask{Kind: TaskTaint, Index: ofTaints, Nodes: pending}, r.tainted)
	case !wanted && r.owesUntainting():
		r.taints.on = false
		r.start(RollTask{Kind: TaskUntaint, Index: ofTaints, Nodes: r.roll.Targets}, r.tainted)
	}
}

func (r *RollRun) owesUntainting() bool { return r.roll.Tainted && !r.taints.abandoned }

func (r *RollRun) tainted(result RollResult) {
	on := result.Task.Kind == TaskTaint
	if result.Err == nil {
		delete(r.waits, ofTaints)
	}
	switch {
	case result.Err == nil && on:
		r.taints = taints{on: true}
	case result.Err == nil:
		r.taints = taints{}
		r.log(events.RollFact{Type: events.RollUntaint})
	case !r.interrupted && r.outlasts(&r.taints.patience, r.timeout()):
		r.waitFor(ofTaints, result.Err.Error())
	case on:
		r.stop(r.timeout().passed(result.Err.Error()))
	default:
		r.taints.abandoned = true
		r.sayf("%v; allclear roll abort %s tries again", result.Err, r.roll.ID)
	}
}
