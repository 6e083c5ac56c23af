package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// admission is the state of a command's one queue for taking targets down.
type admission struct {
	patience
	// debts are what other rolls owed when the command began.
	debts []RollDebt
	// preferred is the UID of a target that is down already, and so can go while the limit holds the others.
	preferred string
	// surplus is set while the store has holds that this command no longer needs.
	surplus bool
	// restsUntil holds, for each target that was finished lately, when --interval is over.
	restsUntil []time.Time
}

func (a *admission) released(step events.RollStep, restUntil time.Time) {
	a.surplus = true
	a.patience = patience{}
	if step == events.StepDone || step == events.StepSetAside {
		a.restsUntil = append(a.restsUntil, restUntil)
	}
}

// admit works on the target that needs an admission most. All of it is decided on one read, and stored only if no
// other roll has admitted anything since.
func (r *RollRun) admit() {
	if r.isBusy(ofAdmission) {
		return
	}
	i, found := r.candidate()
	tidies := r.admission.surplus && !r.isOver()
	hasWork := found || tidies
	if !hasWork || !r.isDue(&r.admission.patience) {
		return
	}
	task := RollTask{Kind: TaskLook, Index: ofAdmission, Needs: RollNeeds{Admissions: true}, Limit: r.timeout().forRead()}
	if !found {
		r.start(task, r.dropSurplus)
		return
	}
	task.Target = r.roll.Targets[i]
	task.Needs = r.admissionNeeds(task.Target)
	r.start(task, func(result RollResult) { r.takeAdmissionRead(i, result) })
}

// takeAdmissionRead drops a read that another target has overtaken.
func (r *RollRun) takeAdmissionRead(i int, result RollResult) {
	next, found := r.candidate()
	if !found || next != i {
		return
	}
	if result.Err != nil {
		r.attempt(i).tries = 0
		r.admission.since = cmp.Or(r.admission.since, result.BeganAt)
		r.holdBack(fmt.Sprintf("a read of %s, which its admission needs: %v", r.name(i), result.Err), r.timeout())
		return
	}
	r.consider(i, result.Sight, result.BeganAt)
}

// dropSurplus gives up the holds that this command no longer needs. After a failed read it pauses, with no limit.
func (r *RollRun) dropSurplus(read RollResult) {
	if read.Err != nil {
		r.pause(&r.admission.patience, limit{})
		return
	}
	r.storeHolds(read.Sight.Admissions, nil, func() {})
}

// candidate returns a target in hand that lacks an admission, or else the next that may begin.
func (r *RollRun) candidate() (int, bool) {
	for i, t := range r.roll.Targets {
		if Begun(t.Step) && r.lacksAdmission(i, t) {
			return i, true
		}
	}
	i := r.nextPending()
	if i < 0 || r.isStopped() || r.taints.lag {
		delete(r.waits, ofAdmission)
		return 0, false
	}
	what, byDesign := r.keepsFromBeginning(r.roll.Targets[i])
	if what == "" {
		if r.admission.retryAt.IsZero() {
			r.show(ofAdmission, "a read of "+r.name(i)+", which its admission needs")
		}
		return i, true
	}
	r.admission.since = time.Time{}
	if !byDesign {
		r.show(ofAdmission, what)
		return 0, false
	}
	r.waitFor(ofAdmission, what)
	if len(r.inHand()) == 0 {
		r.progressedAt = r.now
	}
	return 0, false
}

func (r *RollRun) lacksAdmission(i int, t events.RollTarget) bool {
	a := r.attempt(i)
	if a.failed || r.isBusy(i) || r.now.Before(a.retryAt) {
		return false
	}
	needsPermit := t.Step == events.StepDrain && a.drain.takesDownNext() && a.permit.until.IsZero()
	return !a.held || needsPermit
}

// nextPending puts first what the roll has left closed, or inherits. A restart keeps the order, as far as the limit lets it.
func (r *RollRun) nextPending() int {
	isPending := func(t events.RollTarget) bool { return t.Step == events.StepPending }
	for _, goesFirst := range []func(events.RollTarget) bool{
		func(t events.RollTarget) bool { return t.UID != "" && t.UID == r.admission.preferred },
		func(t events.RollTarget) bool { return r.leftDown(t) && !r.command.Restart },
		isPending,
	} {
		if i := slices.IndexFunc(r.roll.Targets, func(t events.RollTarget) bool { return isPending(t) && goesFirst(t) }); i >= 0 {
			return i
		}
	}
	return -1
}

// leftDown reports whether this roll or an unfinished one has closed the target.
func (r *RollRun) leftDown(t events.RollTarget) bool {
	return t.Closed || slices.ContainsFunc(r.admission.debts, func(debt RollDebt) bool { return debt.Reopen && sameMachine(debt.Target, t) })
}

// inHand returns the targets that this command is carrying through.
func (r *RollRun) inHand() (targets []events.RollTarget) {
	for i, t := range r.roll.Targets {
		if Begun(t.Step) && !r.attempt(i).failed {
			targets = append(targets, t)
		}
	}
	return targets
}

// keepsFromBeginning is the rule for "may this target begin?", as far as no read is needed. A wait by design is no stall.
func (r *RollRun) keepsFromBeginning(t events.RollTarget) (what string, byDesign bool) {
	inHand := r.inHand()
	r.admission.restsUntil = slices.DeleteFunc(r.admission.restsUntil, func(until time.Time) bool { return !until.After(r.now) })
	otherZone := slices.IndexFunc(inHand, func(other events.RollTarget) bool { return other.Zone != t.Zone })
	switch {
	case r.roll.State == events.RollPaused:
		return "allclear roll resume " + r.roll.ID, true
	case len(inHand) >= r.roll.Terms.AtOnce:
		return "the targets that have begun", false
	case r.roll.Terms.ByZone && otherZone >= 0:
		return fmt.Sprintf("the zone %q to be finished", inHand[otherZone].Zone), false
	case len(inHand)+len(r.admission.restsUntil) >= r.roll.Terms.AtOnce:
		r.wakeAt(r.admission.restsUntil[0])
		return "--interval to pass", true
	case r.isReopeningAny():
		return "a target that was set aside to be reopened", false
	}
	return r.shutWindow(), true
}

func (r *RollRun) isReopeningAny() bool { return slices.ContainsFunc(r.roll.Targets, owesReopening) }

// shutWindow names the window, unless it is open.
func (r *RollRun) shutWindow() string {
	if r.command.Opens == nil {
		return ""
	}
	at := r.command.Opens(r.now)
	if at.IsZero() {
		return ""
	}
	return "the window, which opens " + at.Format("Mon 2006-01-02 15:04 MST")
}

func beforeHook(step events.RollStep) bool {
	return step == events.StepPending || step == events.StepDrain
}

func (r *RollRun) admissionNeeds(t events.RollTarget) RollNeeds {
	needs := RollNeeds{Admissions: true}
	if !beforeHook(t.Step) {
		return needs
	}
	needs.Target = true
	needs.Closer = true
	needs.Member = r.command.BySelector
	// Later, the daemons may be what the roll has broken.
	needs.Daemons = r.roll.Terms.WaitDaemons && len(t.Drains) == 0
	needs.Pool = r.roll.Terms.MaxDown > 0
	for _, own := range r.roll.Targets {
		counts := own.Step != events.StepLeftOut || own.Closed
		if needs.Pool && counts {
			needs.Own = append(needs.Own, own.UID)
		}
	}
	return needs
}

// consider admits the target, if the read allows that.
func (r *RollRun) consider(i int, sight RollSight, readAt time.Time) {
	t := r.roll.Targets[i]
	a := r.attempt(i)
	untouched := beforeHook(t.Step) && !a.drain.followed
	if untouched && r.dropIfNotOurs(i, t, sight) {
		return
	}
	if r.shutWindow() != "" && beforeHook(t.Step) { // a pre-drain hook, a sleep or an outage has taken that long
		r.withdraw(i, t, sight)
		return
	}
	if sight.Found {
		t.UID = sight.UID
	}
	what, l, err := r.keepsFromTaking(t, sight)
	if err != nil {
		r.stop(err)
		return
	}
	if what != "" {
		r.holdBack(what, l)
		if r.admission.surplus {
			r.storeHolds(sight.Admissions, nil, func() {})
		}
		return
	}
	r.storeHolds(sight.Admissions, &t, func() {
		if r.roll.Targets[i].Step == t.Step {
			r.grant(i, t, sight, readAt)
		}
	})
}

// withdraw takes back the admission of a target that has not been taken down. A drain that it has is ended first.
func (r *RollRun) withdraw(i int, t events.RollTarget, sight RollSight) {
	queue := func() {
		if sight.Open {
			r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		}
		r.log(events.RollFact{Type: events.TargetQueue, Target: i, Hook: t.Hook})
	}
	if !r.attempt(i).drain.opened {
		queue()
		return
	}
	r.sayf("the window has shut during the pre-drain hook of %s, which begins anew in the next", r.name(i))
	r.stopTasksOf(i)
	r.start(RollTask{Kind: TaskCancel, Index: i, Reason: "the window has shut"}, func(RollResult) { queue() }) // or the next drain joins it
}

// holdBack names what an admission waits for, or stops the roll once the limit has passed.
func (r *RollRun) holdBack(what string, l limit) {
	if l.after == 0 {
		r.admission.since = time.Time{}
	}
	goesOn := r.pause(&r.admission.patience, l)
	if goesOn {
		r.waitFor(ofAdmission, what)
		return
	}
	overdue := l.passed("it waited for " + what)
	if i, found := r.candidate(); found && Begun(r.roll.Targets[i].Step) {
		r.fail(i, overdue)
	}
	r.stop(overdue)
}

// dropIfNotOurs is the rule for "is this still the roll's to drain?". If not, it logs what becomes of the target.
func (r *RollRun) dropIfNotOurs(i int, t events.RollTarget, sight RollSight) bool {
	hasHook := r.roll.Terms.PostDrain != ""
	replaced := sight.Found && t.UID != "" && sight.UID != t.UID
	namesakeIsAnother := r.command.BySelector || t.Hook != ""
	displaced := replaced && hasHook && namesakeIsAnother
	gone := !sight.Found || displaced
	leftPool := r.command.BySelector && !sight.Member
	notDown := len(t.Drains) == 0 || sight.Open
	switch {
	case gone && t.Hook == events.HookBegun && hasHook:
		r.sayf("%s has been deleted since its post-drain hook began, so that hook is not run again", r.name(i))
		r.log(events.RollFact{Type: events.TargetAdmit, Target: i})
		r.logStep(i, events.RollFact{Type: events.TargetPass, Step: events.StepPostDrain})
	case gone && r.mayGoMissing(t):
		r.leaveOutDeleted(i)
	case !gone && leftPool && notDown:
		r.log(events.RollFact{Type: events.TargetOpen, Target: i})
		r.leaveOut(i, leftSelector)
	default:
		return false
	}
	return true
}

// mayGoMissing reports whether the roll goes on without a target that has been deleted. A script may switch off a node
// that it named, or whose drain is unproven, so for those a missing record stays an error.
func (r *RollRun) mayGoMissing(t events.RollTarget) bool {
	switch {
	case !closable(t.Target):
		return false
	case !t.ClearedAt.IsZero():
		return true
	case len(t.Drains) == 0:
		return r.command.BySelector
	}
	return r.roll.Terms.PostDrain != ""
}

func (r *RollRun) leaveOutDeleted(i int) {
	r.log(events.RollFact{Type: events.TargetOpen, Target: i})
	r.leaveOut(i, "it has been deleted")
}

// storeHolds replaces this command's holds, adds one for the target if there is one, and drops those of dead commands.
func (r *RollRun) storeHolds(seen RollAdmissions, added *events.RollTarget, stored func()) {
	holds := r.roll.holdsOfOthers(seen)
	for i, t := range r.roll.Targets {
		switch {
		case added != nil && t.Target == added.Target:
			holds = append(holds, r.holdOf(*added))
		case Begun(t.Step) && r.attempt(i).held:
			holds = append(holds, r.holdOf(t))
		}
	}
	r.admission.surplus = false
	r.start(RollTask{Kind: TaskHold, Index: ofAdmission, Revision: seen.Revision, Holds: holds}, func(result RollResult) {
		if result.Err == nil {
			stored()
			return
		}
		r.admission.surplus = true
		if !result.Raced {
			r.holdBack("the store, to record an admission: "+result.Err.Error(), r.timeout())
		}
	})
}

func (r *RollRun) holdOf(t events.RollTarget) RollHold {
	terms := r.roll.Terms
	return RollHold{Roll: r.roll.ID, Run: r.command.Run, UID: t.UID, Name: r.command.Describe(t.Target), Hook: terms.PostDrain, Sole: FollowsUp(terms)}
}

// grant logs the admission, with what the roll will owe for the target.
func (r *RollRun) grant(i int, t events.RollTarget, sight RollSight, readAt time.Time) {
	a := r.attempt(i)
	a.held = true
	r.admission.patience = patience{}
	delete(r.waits, ofAdmission)
	if !beforeHook(t.Step) {
		return
	}
	a.seen = sight.Found
	a.permit.grant(readAt)
	if a.drain.followed {
		return
	}
	a.drain.debts = r.debtsOn(t, sight)
	a.drain.foundOpen = sight.Open
	fact := events.RollFact{Type: events.TargetAdmit, Target: i, Owed: mayReopen(t, sight, a.drain.debts)}
	for _, daemon := range sight.Daemons {
		if daemon.Ready {
			fact.Daemons = append(fact.Daemons, daemon)
		}
	}
	if t.Step == events.StepPending || t.Owed != fact.Owed {
		r.log(fact)
	}
}
