package fsm

import (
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
	r.look(i, RollNeeds{Target: true, Closer: true}, what, r.eitherTimeout(), func(sight RollSight, readAt time.Time) {
		if !sight.Found {
			r.sayf("%s has been deleted; nothing to reopen", r.name(i))
			done(true)
			return
		}
		failed := r.failIfTooSlow(i, r.eitherTimeout())
		if failed {
			return
		}
		if !mayRestore(t, sight) {
			r.sayf("%s stays closed: an earlier drain, or something other than allclear, closed it", r.name(i))
			done(false)
			return
		}
		r.attempt(i).permitNow(readAt)
		r.show(i, what+" of "+r.name(i))
	})
}

// mayRestore is true also of another tool's closing: a restore leaves that alone, and takes off only the marks that
// the roll's drain has added.
func mayRestore(t events.RollTarget, sight RollSight) bool {
	if !sight.Closed || sight.Foreign {
		return true
	}
	sameTarget := sight.UID == t.UID || sight.UID == "" || t.UID == ""
	return sameTarget && ownsClosing(t, sight)
}

// tidy undoes what is owed for a target that was set aside, and then sees how the roll leaves it.
func (r *RollRun) tidy(i int, t events.RollTarget) {
	a := r.attempt(i)
	mayHaveChanged := t.Step != events.StepDone || a.finishedHere
	switch {
	case t.Skipped && t.Drain != "" && !a.cancelled:
		r.cancel(i, "its roll skipped it")
	case owesReopening(t) && !a.failed:
		r.reopen(i, t, func(reopened bool) { r.logReopening(i, reopened) })
	case t.Closed && !a.inspected && mayHaveChanged:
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
	needs := RollNeeds{Target: true, Workloads: t.LeftEmpty && !r.ending.reinspected}
	r.start(RollTask{Kind: TaskLook, Index: i, Needs: needs, Limit: fairRead}, func(result RollResult) {
		if result.Err != nil {
			return
		}
		sight := result.Sight
		doneAndGone := !sight.Found && t.Step == events.StepDone // an unfinished one that is gone is still down
		switch {
		case sight.Open || doneAndGone:
			r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		case t.LeftEmpty && BackAtWork(t, sight) != "":
			r.log(events.RollFact{Type: events.TargetBusy, Target: i})
		}
	})
}
