package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// maxRedrains ends the chase of a pod that moves from one closed node to another.
const maxRedrains = 3

const silentKubelet = "has stopped saying what it runs"

// hookState is how far this command has got with a target's post-drain hook.
type hookState struct {
	// logged is set once the log says that the hook begins. Before is how far it had got until then.
	logged bool
	before events.HookProgress
}

// BackAtWork is the rule for "is this verdict still true?". It says what speaks against that, or nothing. A target
// that has been deleted takes no work.
func BackAtWork(t events.RollTarget, sight RollSight) string {
	if !sight.Found || !closable(t.Target) {
		return ""
	}
	var running []string
	for _, workload := range sight.Running {
		if !accountedFor(workload, sight) {
			running = append(running, workload.Name)
		}
	}
	switch {
	case t.UID != "" && sight.UID != "" && sight.UID != t.UID:
		return "has been replaced by a namesake"
	case sight.Open:
		return "has been reopened"
	case len(running) > 0:
		return "has workloads again (" + fewOf(running) + ")"
	case sight.Unlisted && sight.Verdict.Policy.RequireNodeCheck && t.Hook != events.HookPassed:
		return silentKubelet
	}
	return ""
}

// accountedFor reports whether the verdict has the workload as stopped, although its record says otherwise. A
// person's statement that a machine is off does not outlast that machine's return.
func accountedFor(workload RollWorkload, sight RollSight) bool {
	machineIsBack := sight.Ready && sight.Verdict.Target.Kind == events.KindNode
	return slices.ContainsFunc(sight.Verdict.Workloads, func(w events.WorkloadVerdict) bool {
		withdrawn := w.Evidence == events.Attested && machineIsBack
		return w.UID == workload.UID && w.Status == events.Stopped && !withdrawn
	})
}

// postDrain starts the hook only on a fresh read that finds the target still closed, clear and this command's.
func (r *RollRun) postDrain(i int, t events.RollTarget) {
	task := RollTask{Kind: TaskPostDrain, Index: i, Limit: r.command.HookTimeout}
	started := r.startPermitted(task, func(result RollResult) {
		switch {
		case result.TimedOut:
			r.fail(i, r.hookTimeout().passed("the hook was ended"))
		case result.Err != nil:
			r.fail(i, result.Err)
		default:
			r.pass(i)
		}
	})
	if started {
		r.show(i, "the step post-drain of "+r.name(i))
		return
	}
	needs := RollNeeds{Target: true, Workloads: true, Admissions: true}
	r.look(i, needs, "a fresh read", r.timeout(), func(sight RollSight, readAt time.Time) { r.permitHook(i, t, sight, readAt) })
}

func (r *RollRun) permitHook(i int, t events.RollTarget, sight RollSight, readAt time.Time) {
	a := r.attempt(i)
	if !a.hook.logged {
		a.hook.before = t.Hook
	}
	why := cmp.Or(BackAtWork(t, sight), r.unwatched(a, t, sight))
	switch {
	case why != "":
		r.drainAgain(i, why, a.hook.before)
	case !sight.Found && t.Target.Kind.IsMachine():
		r.leaveOutDeleted(i)
	case !r.stillHolds(t, sight.Admissions):
		a.held = false
	case r.roll.Terms.ExpectReboot && sight.Boot == "":
		r.tryAgain(i, fmt.Errorf("%s reports no boot ID, so a reboot could not be seen", r.name(i)))
	default:
		failed := r.failIfTooSlow(i, r.timeout())
		if !failed {
			a.permitNow(readAt)
			r.beginHook(i, t, sight)
		}
	}
}

// unwatched says why one read is not enough: it misses a pod that came and was force-deleted, for as long as the
// kubelet's cache lasts. A drain watches, and waits that out. This rule alone never fails a target, since a slow
// store looks like a sleep.
func (r *RollRun) unwatched(a *attempt, t events.RollTarget, sight RollSight) string {
	// A verdict that came while the command slept is taken in a moment after it wakes.
	slept := r.wokeAt.After(a.beganAt.Add(-freshFor))
	waited := !a.since.IsZero()
	switch {
	case !sight.Found || !closable(t.Target) || a.redrains >= maxRedrains:
		return ""
	case sight.Unlisted:
		return silentKubelet
	case slept || waited:
		return "has gone unwatched"
	}
	return ""
}

// beginHook logs that before the hook runs, so that a rerun knows that it may have.
func (r *RollRun) beginHook(i int, t events.RollTarget, sight RollSight) {
	a := r.attempt(i)
	if a.hook.logged && !sight.Rebooted {
		r.show(i, "a read of "+r.name(i)+" that is fresh enough for its hook")
		return
	}
	if !a.hook.logged && t.Hook == events.HookBegun {
		r.sayf("the post-drain hook of %s was cut off, and runs again; if its command is only suspended, the first run may not have ended", r.name(i))
	}
	a.hook.logged = true
	r.logStep(i, events.RollFact{Type: events.TargetBegin, Boot: sight.Boot, Uptime: sight.Uptime})
}

// stillHolds is false if the command's lease has run out, since another roll may have taken the target then.
func (r *RollRun) stillHolds(t events.RollTarget, admissions RollAdmissions) bool {
	own := func(hold RollHold) bool { return hold.Run == r.command.Run && hold.UID == t.UID }
	return slices.Contains(admissions.Live, r.command.Run) && slices.ContainsFunc(admissions.Holds, own)
}

// drainAgain sends a target whose verdict is no longer true back to the queue.
func (r *RollRun) drainAgain(i int, why string, hook events.HookProgress) {
	a := r.attempt(i)
	a.redrains++
	r.log(events.RollFact{Type: events.TargetQueue, Target: i, Reason: why, Hook: hook})
	if a.redrains > maxRedrains {
		r.stop(fmt.Errorf("%s %s, after %d drains; keep that from happening, and run this again", r.name(i), why, a.redrains))
		return
	}
	r.sayf("%s %s since its drain was complete, so it is drained again", r.name(i), why)
}
