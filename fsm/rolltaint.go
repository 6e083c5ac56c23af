package fsm

import (
	"slices"

	"github.com/allclear-io/allclear/events"
)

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
	goesOn := !r.isStopped() && !r.interrupted && r.roll.Tally(events.StepPending) > 0
	atWork := r.shutWindow() == "" || len(r.inHand()) > 0
	return r.roll.Terms.Taints && goesOn && atWork
}

// tendTaints logs the taint before it is set, and its end after it is gone.
func (r *RollRun) tendTaints() {
	wanted := r.wantsTaints()
	r.taints.lag = wanted && !r.taints.on
	if r.isBusy(ofTaints) {
		return
	}
	if !r.interrupted && !r.isDue(&r.taints.patience) {
		return
	}
	switch {
	case r.taints.lag && !r.roll.Tainted:
		r.log(events.RollFact{Type: events.RollTaint})
	case r.taints.lag:
		pending := slices.DeleteFunc(slices.Clone(r.roll.Targets), func(t events.RollTarget) bool { return t.Step != events.StepPending })
		r.start(RollTask{Kind: TaskTaint, Index: ofTaints, Nodes: pending}, r.takeTaintResult)
	case !wanted && r.owesUntainting():
		r.taints.on = false
		r.start(RollTask{Kind: TaskUntaint, Index: ofTaints, Nodes: slices.Clone(r.roll.Targets)}, r.takeTaintResult)
	}
}

func (r *RollRun) owesUntainting() bool { return r.roll.Tainted && !r.taints.abandoned }

func (r *RollRun) takeTaintResult(result RollResult) {
	on := result.Task.Kind == TaskTaint
	if result.Err != nil {
		r.taintFailed(on, result.Err)
		return
	}
	delete(r.waits, ofTaints)
	r.taints = taints{on: on}
	if !on {
		r.log(events.RollFact{Type: events.RollUntaint})
	}
}

// taintFailed tries again within --timeout. After that, a taint that cannot be set stops the roll, and one that
// cannot be taken off is left.
func (r *RollRun) taintFailed(on bool, err error) {
	var goesOn bool
	if !r.interrupted {
		goesOn = r.pause(&r.taints.patience, r.timeout())
	}
	switch {
	case goesOn:
		r.waitFor(ofTaints, err.Error())
	case on:
		r.stop(r.timeout().passed(err.Error()))
	default:
		r.taints.abandoned = true
		r.sayf("%v; allclear roll abort %s tries again", err, r.roll.ID)
	}
}
