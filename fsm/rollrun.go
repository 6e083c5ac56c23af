package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	// pollInterval is the pause before something is read or tried again.
	pollInterval = time.Second
	// maxTries is how often a change may fail while the cluster answers reads. An outage uses none up.
	maxTries = 3
)

// The subjects of waits and tasks that belong to no target.
const (
	ofAdmission = -1 - iota
	ofTaints
	ofMembers
)

// RollRun is one command's work on a roll: a reconciler with no clock and no I/O. Its driver stores what Unlogged
// returns until there is no more, does what Next returns, and hands back each result. All that matters to the
// next command is in the roll's log. What is kept here only dies with this one.
type RollRun struct {
	roll    *RollMachine
	command RollCommand
	now     time.Time

	// unlogged holds the facts that have yet to be stored. Nothing is decided until they are.
	unlogged []events.RollFact
	work     RollWork
	tasks    map[int]*runningTask
	lastTask int
	waits    map[int]string

	attempts  map[int]*attempt
	admission admission
	taints    taints
	ending    ending

	// fault is the first thing that went wrong. After it no further target begins.
	fault        error
	interrupted  bool
	progressedAt time.Time
	// wokeAt is when the command last came back from a sleep.
	wokeAt time.Time
}

type runningTask struct {
	RollTask
	stopped bool
	handle  func(RollResult)
}

// attempt is what this command knows of one target beyond the log.
type attempt struct {
	// held is set once this command has the target's admission.
	held bool
	// failed is set once a step has failed, and inspected once the roll has seen how it leaves the target.
	failed, inspected bool
	// finishedHere is set if this command has done the last step of its follow-up.
	finishedHere bool
	// redrains counts how often it was found back at work.
	redrains int
	// checksBeganAt is when the steps that share --reboot-timeout began.
	checksBeganAt time.Time
	// seen is set once this command has found the node in the cluster.
	seen bool

	stepState
}

// stepState is forgotten whenever the target changes its step.
type stepState struct {
	beganAt time.Time
	patience
	permit  permit
	drain   drainState
	hook    hookState
	daemons daemonState
	// cancelled is set once the drain has been told to end.
	cancelled bool
}

// patience is the state of one wait.
type patience struct {
	since, retryAt time.Time
	tries          int
}

// NewRollRun takes a roll that the command has just opened or attached to. Debts are those of other rolls.
func NewRollRun(roll *RollMachine, command RollCommand, debts []RollDebt, now time.Time) *RollRun {
	return &RollRun{
		roll:         roll,
		command:      command,
		now:          now,
		progressedAt: now,
		tasks:        map[int]*runningTask{},
		waits:        map[int]string{},
		attempts:     map[int]*attempt{},
		admission:    admission{debts: debts},
		ending:       ending{clear: map[int]bool{}},
	}
}

// Unlogged returns the next fact to store. It drops those that someone's order has overtaken.
func (r *RollRun) Unlogged(now time.Time) (events.RollFact, bool) {
	r.advanceTo(now)
	for len(r.unlogged) > 0 {
		fact := r.unlogged[0]
		fact.Format = events.RollFactFormat
		fact.Roll = r.roll.ID
		fact.N = r.roll.Count + 1
		fact.At = now.UTC()
		fact.Run = r.command.Run
		finishesTooSoon := fact.Type == events.RollFinish && !r.mayFinish()
		overtaken := r.roll.Permits(fact) != nil || finishesTooSoon
		if !overtaken {
			return fact, true
		}
		r.admission.surplus = true // it may have been an admission
		r.unlogged = r.unlogged[1:]
	}
	return events.RollFact{}, false
}

// Apply folds a stored fact, whoever wrote it.
func (r *RollRun) Apply(fact events.RollFact) error {
	before := r.stepOf(fact.Target)
	if err := r.roll.Apply(fact); err != nil {
		return err
	}
	r.progressedAt = r.now
	own := fact.Run == r.command.Run
	if own && len(r.unlogged) > 0 && r.unlogged[0].Type == fact.Type {
		r.unlogged = r.unlogged[1:]
	}
	r.work.Say = append(r.work.Say, r.roll.Tell(fact, r.command.Describe)...)
	if r.stepOf(fact.Target) != before && r.roll.Run == r.command.Run {
		r.enterStep(fact.Target)
	}
	return nil
}

func (r *RollRun) stepOf(i int) events.RollStep {
	if i < 0 || i >= len(r.roll.Targets) {
		return ""
	}
	return r.roll.Targets[i].Step
}

// enterStep ends whatever the target's last step still had running.
func (r *RollRun) enterStep(i int) {
	t := r.roll.Targets[i]
	a := r.attempt(i)
	r.stopTasksOf(i)
	delete(r.waits, i)
	r.ending.forget()
	if t.Step == events.StepDrain { // it keeps what its admission has just granted
		a.beganAt = r.now
		return
	}
	a.stepState = stepState{beganAt: r.now}
	if Begun(t.Step) {
		return
	}
	*a = attempt{redrains: a.redrains, stepState: a.stepState}
	a.finishedHere = t.Step == events.StepDone && FollowsUp(r.roll.Terms)
	r.admission.released(t.Step, r.now.Add(r.command.Interval))
}

// Interrupt has the command stop its tasks, log what they had done, and leave the roll open.
func (r *RollRun) Interrupt() {
	if !r.interrupted {
		r.interrupted = true
		r.stopTasks(func(task RollTask) bool { return task.Kind != TaskUntaint })
	}
}

// Report takes a task's result. A task that was cut short counts only if it had done its work.
func (r *RollRun) Report(result RollResult, now time.Time) {
	r.advanceTo(now)
	task := r.tasks[result.Task.ID]
	delete(r.tasks, task.ID)
	overtaken := task.Index >= 0 && task.Target.Step != r.stepOf(task.Index)
	onlyPrepares := task.Kind == TaskLook || task.Kind == TaskHold
	stillMatters := !overtaken || task.Kind == TaskOpen
	worthLogging := result.Err == nil && !onlyPrepares && stillMatters
	if !task.stopped || worthLogging {
		task.handle(result)
	}
}

// Next returns what to do now.
func (r *RollRun) Next(now time.Time) RollWork {
	r.advanceTo(now)
	if len(r.unlogged) == 0 {
		r.decide()
	}
	work := r.work
	r.work = RollWork{}
	for _, subject := range slices.Sorted(maps.Keys(r.waits)) {
		work.Waits = append(work.Waits, r.waits[subject])
	}
	work.Stalled = now.Sub(r.progressedAt)
	if latest := now.Add(pollInterval); work.WakeAt.IsZero() || work.WakeAt.After(latest) {
		work.WakeAt = latest
	}
	return work
}

func (r *RollRun) decide() {
	switch {
	case r.roll.Damage != "":
		r.giveUp(r.roll.Damaged())
	case r.roll.Run != r.command.Run || r.roll.CarriedOnAs != "":
		r.giveUp(ErrSuperseded)
	case r.interrupted:
		r.detach()
	default:
		r.reconcile()
	}
}

func (r *RollRun) reconcile() {
	for i, t := range r.roll.Targets {
		if t.Step != events.StepPending {
			r.tend(i, t)
		}
	}
	if len(r.unlogged) > 0 {
		return
	}
	r.tendTaints()
	r.admit()
	if len(r.unlogged) == 0 && r.isOver() {
		r.end()
	}
}

// tend takes one target a step further.
func (r *RollRun) tend(i int, t events.RollTarget) {
	a := r.attempt(i)
	if r.isBusy(i) || !r.isDue(&a.patience) {
		return
	}
	if atRest(t.Step) || a.failed {
		r.tidy(i, t)
		return
	}
	if !a.held {
		return
	}
	switch t.Step {
	case events.StepDrain:
		r.drain(i, t)
	case events.StepPostDrain:
		r.postDrain(i, t)
	case events.StepReboot:
		r.awaitReboot(i, t)
	case events.StepNewNode:
		r.awaitNewNode(i, t)
	case events.StepDaemons:
		r.awaitDaemons(i, t)
	case events.StepVerify:
		r.verify(i)
	case events.StepRestore:
		r.restore(i, t)
	case events.StepReplacements:
		r.awaitReplacements(i)
	default:
		r.fail(i, fmt.Errorf("this release does not know the step %q", t.Step))
	}
}

// advanceTo notes the time. A command that has slept trusts none of the reads that it made before.
func (r *RollRun) advanceTo(now time.Time) {
	if now.Sub(r.now) > pollInterval+freshFor {
		r.wokeAt = now
		r.ending.slept()
	}
	r.now = now
}

func (r *RollRun) attempt(i int) *attempt {
	if r.attempts[i] == nil {
		r.attempts[i] = &attempt{stepState: stepState{beganAt: r.now}}
	}
	return r.attempts[i]
}

func (r *RollRun) name(i int) string { return r.command.Describe(r.roll.Targets[i].Target) }

func (r *RollRun) sayf(format string, args ...any) {
	r.work.Say = append(r.work.Say, fmt.Sprintf(format, args...))
}

func (r *RollRun) log(fact events.RollFact) { r.unlogged = append(r.unlogged, fact) }

// logStep logs the outcome of the target's step.
func (r *RollRun) logStep(i int, fact events.RollFact) {
	fact.Target = i
	fact.Step = cmp.Or(fact.Step, r.roll.Targets[i].Step)
	fact.Took = events.Duration(r.now.Sub(r.attempt(i).beganAt))
	r.log(fact)
}

func (r *RollRun) pass(i int) { r.logStep(i, events.RollFact{Type: events.TargetPass}) }

func (r *RollRun) leaveOut(i int, reason string) {
	r.log(events.RollFact{Type: events.TargetLeaveOut, Target: i, Reason: reason})
}

// fail ends this command's work on the target, and stops the roll.
func (r *RollRun) fail(i int, err error, harm ...events.Harm) {
	a := r.attempt(i)
	a.failed = true
	a.patience = patience{}
	r.stopTasksOf(i)
	delete(r.waits, i)
	r.logStep(i, events.RollFact{Type: events.TargetFail, Reason: shortened(err), Harm: harm})
	if step := r.roll.Targets[i].Step; step != events.StepDrain {
		err = fmt.Errorf("%s of %s: %w", step, r.name(i), err)
	}
	r.stop(err)
}

func (r *RollRun) stop(err error) { r.fault = cmp.Or(r.fault, err) }

func shortened(err error) string { return fmt.Sprintf("%.1000s", err) }

// start gives the task its ID and its target.
func (r *RollRun) start(task RollTask, handle func(RollResult)) {
	r.lastTask++
	task.ID = r.lastTask
	if task.Index >= 0 {
		task.Target = r.roll.Targets[task.Index]
	}
	r.tasks[task.ID] = &runningTask{RollTask: task, handle: handle}
	r.work.Start = append(r.work.Start, task)
}

// isBusy reports whether a task of the subject runs. Following a drain goes on beside the others.
func (r *RollRun) isBusy(subject int) bool {
	for _, task := range r.tasks {
		onlyFollows := task.Kind == TaskFollow && !task.stopped
		if task.Index == subject && !onlyFollows {
			return true
		}
	}
	return false
}

func (r *RollRun) stopTasksOf(i int) {
	r.stopTasks(func(task RollTask) bool { return task.Index == i })
}

func (r *RollRun) stopTasks(chosen func(RollTask) bool) {
	for _, task := range r.tasks {
		if !task.stopped && chosen(task.RollTask) {
			task.stopped = true
			r.work.Stop = append(r.work.Stop, task.ID)
		}
	}
}
