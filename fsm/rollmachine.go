package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/looplab/fsm"

	"github.com/allclear-io/allclear/events"
)

// RollMachine is the fold of one roll's log. Its zero value has read nothing. It is not safe for concurrent use.
type RollMachine struct {
	events.RollIdentity
	State           events.RollState
	Reason, By, Run string
	Terms           events.RollTerms
	Targets         []events.RollTarget
	UpdatedAt       time.Time
	// Count is the number of its facts, and Changed that of the one which gave it its state.
	Count, Changed int
	// Pause says who has paused it, and why. That outlasts a failure, until someone resumes it.
	Pause string
	// Tainted is set while any of its nodes may have its taint.
	Tainted bool
	// Reported is set once a command has told its caller that the roll is complete.
	Reported bool
	// CarriedOnAs is the roll that has taken over all its targets.
	CarriedOnAs string
	// Damage says what its log has lost. Nothing then says which hooks have run.
	Damage string

	rollMachine, targetMachine *fsm.FSM
}

// ErrSuperseded marks a change by a command that no longer runs the roll.
var ErrSuperseded = errors.New("another command has taken the roll over")

var rollTransitions = func() fsm.Events {
	running := string(events.RollRunning)
	paused := string(events.RollPaused)
	failed := string(events.RollFailed)
	return fsm.Events{
		{Name: string(events.RollPause), Src: []string{running}, Dst: paused},
		{Name: string(events.RollResume), Src: []string{paused}, Dst: running},
		{Name: string(events.RollAttach), Src: []string{running, failed}, Dst: running},
		{Name: string(events.RollAttach), Src: []string{paused}, Dst: paused},
		{Name: string(events.RollFinish), Src: []string{running, paused}, Dst: string(events.RollComplete)},
		{Name: string(events.RollFail), Src: []string{running, paused}, Dst: failed},
		{Name: string(events.RollAbort), Src: []string{running, paused, failed}, Dst: string(events.RollAborted)},
	}
}()

// Permits returns why the fact cannot come next, or nil.
func (r *RollMachine) Permits(fact events.RollFact) error {
	_, _, err := r.after(fact)
	return err
}

// Apply folds the log's next fact. If that cannot happen, it changes nothing.
func (r *RollMachine) Apply(fact events.RollFact) error {
	if fact.N != r.Count+1 {
		return fmt.Errorf("fact %d of roll %s stands where fact %d belongs", fact.N, fact.Roll, r.Count+1)
	}
	next, target, err := r.after(fact)
	if err != nil {
		return err
	}
	if target != nil {
		next.Targets[fact.Target] = *target
	}
	if next.State != r.State {
		next.Changed = fact.N
	}
	next.Count = fact.N
	next.UpdatedAt = fact.At
	*r = next
	return nil
}

// Clone returns a copy that later facts do not change.
func (r *RollMachine) Clone() *RollMachine {
	clone := *r
	clone.Targets = slices.Clone(r.Targets)
	return &clone
}

// after returns the roll as the fact leaves it, and changes nothing. The one target that a fact may be about comes
// apart, which spares a copy of all.
func (r *RollMachine) after(fact events.RollFact) (next RollMachine, target *events.RollTarget, err error) {
	if r.Count == 0 {
		next, err = opened(fact)
		return next, nil, err
	}
	if err := r.admitsWriter(fact); err != nil {
		return next, nil, err
	}
	next = *r
	switch fact.Type {
	case events.RollPause, events.RollResume, events.RollAbort, events.RollFinish, events.RollFail, events.RollAttach:
		err = next.changeState(fact)
	case events.RollReport:
		next.Reported = true
	case events.RollHandOn:
		next.CarriedOnAs = fact.Other
	case events.RollJoin:
		next.Targets = slices.Concat(r.Targets, fact.Targets)
	case events.RollTaint, events.RollUntaint:
		next.Tainted = fact.Type == events.RollTaint
	case events.RollLose:
		next.lose(fact)
	default:
		target, err = r.changedTarget(fact)
	}
	return next, target, err
}

func opened(fact events.RollFact) (RollMachine, error) {
	namesItself := fact.Identity != nil && fact.Identity.ID == fact.Roll
	if fact.Type != events.RollOpen || fact.Terms == nil || !namesItself {
		return RollMachine{}, fmt.Errorf("there is no roll %s; allclear roll list shows them", fact.Roll)
	}
	return RollMachine{
		RollIdentity: *fact.Identity, State: events.RollRunning, By: fact.By, Run: fact.Run, Terms: *fact.Terms, Targets: slices.Clone(fact.Targets),
		rollMachine: fsm.NewFSM("", rollTransitions, nil), targetMachine: fsm.NewFSM("", targetTransitions, nil),
	}, nil
}

// fromAnyone holds the facts that need not come from the command which runs the roll.
var fromAnyone = []events.RollChange{
	events.RollAttach, events.RollPause, events.RollResume, events.RollAbort, events.RollReport, events.RollHandOn,
	events.RollUntaint, events.RollLose, events.TargetSkip, events.TargetCede,
}

func (r *RollMachine) admitsWriter(fact events.RollFact) error {
	if fact.Type == events.RollUntaint || fact.Type == events.RollLose {
		return nil
	}
	switch {
	case r.Damage != "":
		return r.Damaged()
	case r.CarriedOnAs != "":
		return fmt.Errorf("roll %s is carried on as roll %s", r.ID, r.CarriedOnAs)
	case fact.Run != r.Run && !slices.Contains(fromAnyone, fact.Type):
		return ErrSuperseded
	}
	return nil
}

func (r *RollMachine) changeState(fact events.RollFact) error {
	wasPaused := r.Pause != ""
	switch fact.Type {
	case events.RollPause:
		r.Pause = cmp.Or(signature(fact), "by someone")
	case events.RollResume:
		r.Pause = ""
	}
	holdsTheRerun := fact.Type == events.RollPause || fact.Type == events.RollResume
	if holdsTheRerun && r.State == events.RollFailed && wasPaused != (r.Pause != "") {
		return nil
	}
	state, allowed := fire(r.rollMachine, string(r.State), string(fact.Type))
	if !allowed {
		return fmt.Errorf("cannot %s roll %s: it is %s", fact.Type, r.ID, r.State)
	}
	if state != string(r.State) {
		r.State = events.RollState(state)
		r.Reason = signature(fact)
	}
	switch fact.Type {
	case events.RollResume:
		r.Reason = ""
	case events.RollAttach:
		return r.attach(fact)
	case events.RollFail:
		r.Reason = fact.Reason
		r.endSettingAside()
	case events.RollFinish:
		r.Reason = ""
		if r.Tally(events.StepDone)+r.Tally(events.StepLeftOut) < len(r.Targets) {
			return fmt.Errorf("roll %s has targets left", r.ID)
		}
	}
	return nil
}

// signature says who gave an order, and why.
func signature(fact events.RollFact) string {
	switch {
	case fact.By == "":
		return fact.Reason
	case fact.Reason == "":
		return "by " + fact.By
	}
	return "by " + fact.By + ": " + fact.Reason
}

func (r *RollMachine) attach(fact events.RollFact) error {
	if fact.Terms == nil {
		return fmt.Errorf("the attachment to roll %s has no terms", r.ID)
	}
	if r.State == events.RollRunning && r.Pause != "" {
		r.State = events.RollPaused
	}
	r.Reason = r.Pause
	before := r.Terms
	r.Run = fact.Run
	r.Terms = *fact.Terms
	r.Targets = slices.Clone(r.Targets)
	for i, target := range r.Targets {
		r.Targets[i] = takenUp(target, before, r.Terms)
	}
	return nil
}

// endSettingAside lets the next command try again what was set aside. A skip holds until nothing else is left.
func (r *RollMachine) endSettingAside() {
	othersLeft := slices.ContainsFunc(r.Targets, func(t events.RollTarget) bool { return !atRest(t.Step) })
	r.Targets = slices.Clone(r.Targets)
	for i, target := range r.Targets {
		r.Targets[i].StaysAside = target.StaysAside && target.Skipped && othersLeft
	}
}

func (r *RollMachine) lose(fact events.RollFact) {
	r.Damage = fact.Reason
	if !r.State.Ended() {
		r.State = events.RollFailed
		r.Reason = "its log is damaged: " + fact.Reason
	}
}

func (r *RollMachine) changedTarget(fact events.RollFact) (*events.RollTarget, error) {
	if fact.Target < 0 || fact.Target >= len(r.Targets) {
		return nil, fmt.Errorf("roll %s has only %d targets", r.ID, len(r.Targets))
	}
	target := r.Targets[fact.Target]
	// Targets that have begun are carried through, also after a pause or an abort.
	begins := fact.Type == events.TargetAdmit && target.Step == events.StepPending
	isCarriedThrough := r.State == events.RollAborted && Begun(target.Step)
	skipsInVain := fact.Type == events.TargetSkip && !r.Resumable() && !isCarriedThrough
	beginsInVain := begins && r.State != events.RollRunning
	if beginsInVain || skipsInVain {
		return nil, fmt.Errorf("roll %s is %s", r.ID, r.State)
	}
	target, err := r.afterFact(target, fact)
	return &target, err
}

// Obeys reports whether the roll already stands as the order would have it.
func (r *RollMachine) Obeys(order events.RollFact) bool {
	if order.Type == events.TargetSkip {
		exists := order.Target >= 0 && order.Target < len(r.Targets)
		return exists && r.Targets[order.Target].Skipped && r.Targets[order.Target].StaysAside
	}
	if r.State == events.RollFailed && order.Type != events.RollAbort {
		return order.Type == events.RollPause && r.Pause != ""
	}
	wanted := map[events.RollChange]events.RollState{
		events.RollPause: events.RollPaused, events.RollResume: events.RollRunning, events.RollAbort: events.RollAborted,
	}
	return r.State == wanted[order.Type]
}

// Tally counts the targets that are in the step.
func (r *RollMachine) Tally(step events.RollStep) (count int) {
	for i := range r.Targets {
		if r.Targets[i].Step == step {
			count++
		}
	}
	return count
}

// Damaged returns what the log has lost as an error, or nil.
func (r *RollMachine) Damaged() error {
	if r.Damage == "" {
		return nil
	}
	return fmt.Errorf("the log of roll %s is damaged (%s), so nothing says which hooks have run; "+
		"allclear verify says how to recover, or look at its nodes and give --restart", r.ID, r.Damage)
}

// Resumable reports whether a command could carry the roll on.
func (r *RollMachine) Resumable() bool {
	unfinished := !r.State.Ended() || r.State == events.RollFailed
	return unfinished && r.CarriedOnAs == ""
}

// Settled reports whether the roll will never act again, and no other roll can inherit from it.
func (r *RollMachine) Settled() bool {
	return !r.Resumable() && len(r.Debts()) == 0
}

// RollDebt is what an unfinished roll has yet to undo on one target.
type RollDebt struct {
	Roll string
	// Index is the target's place in that roll.
	Index  int
	Target events.RollTarget
	// Reopen is set if the roll closed the target, and would have reopened it.
	Reopen, Taint bool
}

// Debts returns what a roll inherits that takes a target from this one.
func (r *RollMachine) Debts() (debts []RollDebt) {
	if r.CarriedOnAs != "" || r.State == events.RollComplete {
		return nil
	}
	for i, target := range r.Targets {
		// What a log has lost may have paid the debt, and without a drain nothing tells its closing from a later one.
		mayBePaid := r.Damage != "" && target.Drain == ""
		owesRestore := r.Terms.Restore && target.Owed
		owes := owesRestore || owesReopening(target)
		reopens := owes && !mayBePaid
		if reopens || r.Tainted {
			debts = append(debts, RollDebt{Roll: r.ID, Index: i, Target: target, Reopen: reopens, Taint: r.Tainted})
		}
	}
	return debts
}

// owesReopening reports whether a target that was set aside has yet to be reopened. Once its hook has begun,
// nobody knows what state the machine is in, so it stays closed.
func owesReopening(t events.RollTarget) bool {
	return t.Step == events.StepSetAside && t.Owed && t.Hook == ""
}
