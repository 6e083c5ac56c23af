package fsm

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/allclear-io/allclear/events"
)

// lastReadsAtOnce keeps the last read of a large roll short, and its load on the cluster bounded.
const lastReadsAtOnce = 8

// ending is the state of a roll's last read. Whatever moves a target voids it.
type ending struct {
	patience
	// round grows whenever the read is voided, so that a look from before does not count.
	round       int
	membersRead bool
	// clear holds the targets that were found closed and clear.
	clear map[int]bool
	// sleeps counts the voidings for a gap in time, and growths the times that the selector picked more nodes.
	sleeps, growths int
	reinspected     bool
}

func (e *ending) forget() {
	e.round++
	e.membersRead = false
	e.clear = map[int]bool{}
}

// slept gives up after a few: that is a slow store, and no read would ever be fresher.
func (e *ending) slept() {
	if !e.membersRead && len(e.clear) == 0 {
		e.round++
		return
	}
	e.sleeps++
	if e.sleeps <= maxTries {
		e.forget()
	}
}

// RollOutcome is how a roll ended that is not complete.
type RollOutcome struct {
	// Aborted outranks Fault, which is what stopped the roll. Either may be nil.
	Aborted, Fault error
	SetAside       []string
}

// Unwrap returns the causes, the weightiest first.
func (o *RollOutcome) Unwrap() (causes []error) {
	for _, cause := range []error{o.Aborted, o.Fault} {
		if cause != nil {
			causes = append(causes, cause)
		}
	}
	if len(o.SetAside) > 0 {
		causes = append(causes, errors.New("set aside, and still to do: "+strings.Join(o.SetAside, ", ")))
	}
	return causes
}

func (o *RollOutcome) Error() string { return errors.Join(o.Unwrap()...).Error() }

// isOver reports whether no target is in hand, and no further one will begin.
func (r *RollRun) isOver() bool {
	noneWillBegin := r.isStopped() || r.roll.Tally(events.StepPending) == 0
	return len(r.inHand()) == 0 && noneWillBegin
}

// isStopped reports whether a fault or an order keeps further targets from beginning.
func (r *RollRun) isStopped() bool { return r.fault != nil || r.roll.State.Ended() }

// isTidy reports whether all has been undone that this command can undo.
func (r *RollRun) isTidy() bool {
	for i, t := range r.roll.Targets {
		if owesReopening(t) && !r.attempt(i).failed {
			return false
		}
	}
	return !r.owesUntainting()
}

// end logs the outcome, and exits once that is stored.
func (r *RollRun) end() {
	if !r.isTidy() {
		return
	}
	outcome := r.outcome()
	if outcome == nil && r.roll.State != events.RollComplete && !r.mayFinish() {
		r.readOnceMore()
		return
	}
	if len(r.tasks) > 0 {
		return
	}
	switch {
	case outcome == nil && r.roll.Terms.PostDrain != "" && !r.ending.reinspected:
		r.inspectAgain()
	case r.roll.State.Ended():
		r.work.Done = true
		r.work.Outcome = outcome
	case outcome == nil:
		r.log(events.RollFact{Type: events.RollFinish})
	default:
		r.log(events.RollFact{Type: events.RollFail, Reason: strings.ReplaceAll(shortened(outcome), "\n", "; ")})
	}
}

// inspectAgain keeps the report true of the targets that someone has reopened since their hooks.
func (r *RollRun) inspectAgain() {
	r.ending.reinspected = true
	r.wakeAt(r.now)
	for i := range r.roll.Targets {
		a := r.attempt(i)
		a.inspected = false
		a.finishedHere = true
	}
}

func (r *RollRun) outcome() error {
	outcome := &RollOutcome{Fault: r.fault}
	if r.roll.State == events.RollAborted {
		outcome.Aborted = r.roll.aborted()
	}
	for i, t := range r.roll.Targets {
		if t.Step == events.StepSetAside {
			outcome.SetAside = append(outcome.SetAside, r.name(i))
		}
	}
	if len(outcome.Unwrap()) == 0 {
		return nil
	}
	return outcome
}

// unread returns the targets that the last read has yet to find clear. Without a hook, the caller switches off
// all that the roll leaves closed.
func (r *RollRun) unread() (indexes []int) {
	for i, t := range r.roll.Targets {
		if r.roll.Terms.PostDrain == "" && r.roll.SpeaksFor(t) && !r.ending.clear[i] {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

func (r *RollRun) mayFinish() bool {
	membersKnown := r.ending.membersRead || !r.command.BySelector
	return membersKnown && len(r.unread()) == 0
}

// readOnceMore reads the selector, and each target that exit 0 speaks for.
func (r *RollRun) readOnceMore() {
	if !r.isDue(&r.ending.patience) {
		return
	}
	if r.command.BySelector && !r.ending.membersRead && !r.isBusy(ofMembers) {
		r.lastLook(ofMembers, RollNeeds{Pool: true}, r.takeMembers)
	}
	for _, i := range r.unread() {
		if len(r.tasks) < lastReadsAtOnce && !r.isBusy(i) {
			r.lastLook(i, RollNeeds{Target: true, Workloads: true}, func(sight RollSight) { r.takeLastSight(i, sight) })
		}
	}
}

func (r *RollRun) lastLook(subject int, needs RollNeeds, seen func(RollSight)) {
	round := r.ending.round
	task := RollTask{Kind: TaskLook, Index: subject, Needs: needs, Limit: r.timeout().forRead()}
	// After hooks the read only adds to the report, and they may have switched the API server off.
	optional := r.roll.Terms.PostDrain != ""
	if optional {
		task.Limit = fairRead
	}
	if r.waits[ofMembers] == "" {
		r.show(ofMembers, "a last read of the targets")
	}
	r.start(task, func(result RollResult) {
		if result.Err != nil {
			r.ending.since = cmp.Or(r.ending.since, result.BeganAt)
		}
		if round != r.ending.round {
			return
		}
		switch {
		case result.Err == nil:
			delete(r.waits, ofMembers)
			seen(result.Sight)
		case optional:
			r.sayf("nodes that have joined the selector are not listed: %v", result.Err)
			r.ending.membersRead = true
		default:
			r.awaitLastRead(result.Err)
		}
	})
}

func (r *RollRun) awaitLastRead(err error) {
	goesOn := r.pause(&r.ending.patience, r.timeout())
	if !goesOn {
		r.stop(r.timeout().passed("a last read of the targets failed: " + err.Error()))
		return
	}
	r.ending.forget() // what was read before the outage is old by its end
	r.waitFor(ofMembers, "a last read of the targets: "+err.Error())
}

func (r *RollRun) takeLastSight(i int, sight RollSight) {
	t := r.roll.Targets[i]
	if why := BackAtWork(t, sight); why != "" {
		r.drainAgain(i, why, t.Hook)
		return
	}
	if sight.Unlisted {
		r.sayf("%s %s, so a pod that was force-deleted there since its drain would not show", r.name(i), silentKubelet)
	}
	r.ending.clear[i] = true
}

func (r *RollRun) takeMembers(sight RollSight) {
	facts := r.roll.Membership(AsTargets(sight.Nodes))
	r.unlogged = append(r.unlogged, facts...)
	r.ending.membersRead = true
	if len(facts) == 0 || r.roll.Terms.PostDrain != "" {
		return
	}
	r.ending.growths++
	if r.ending.growths > maxRedrains {
		r.stop(errors.New("nodes keep joining the selector; stop what adds them, and run this again"))
	}
}

// detach leaves the roll open for the next command, unless it has just ended.
func (r *RollRun) detach() {
	for i, t := range r.roll.Targets {
		d := r.attempt(i).drain
		hookHasNotEnded := d.awaitsHook && d.preDrain == nil
		neverClosed := t.Step == events.StepDrain && d.foundOpen && hookHasNotEnded
		if neverClosed && t.Closed {
			r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		}
	}
	if r.owesUntainting() && len(r.tasks) == 0 {
		r.tendTaints()
	}
	r.work.Done = len(r.tasks) == 0 && len(r.unlogged) == 0
	r.work.Outcome = context.Canceled
}

// giveUp stops a command that may no longer change the roll, with its hooks.
func (r *RollRun) giveUp(why error) {
	r.stopTasks(func(RollTask) bool { return true })
	r.work.Done = len(r.tasks) == 0
	r.work.Outcome = why
}
