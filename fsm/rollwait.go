package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

// freshFor is how old a read may be when something is done on the strength of it.
const freshFor = 2 * time.Second

// IsFresh reports whether what was read at one time may still be acted on.
func IsFresh(readAt, now time.Time) bool { return now.Sub(readAt) <= freshFor }

// ErrRollOverdue marks a wait or a hook that passed its limit.
var ErrRollOverdue = errors.New("passed")

// limit is how long a wait may last, and the flag that says so. Zero is for ever.
type limit struct {
	flag  string
	after time.Duration
}

func (l limit) passed(why string) error { return fmt.Errorf("%s %w: %s", l.flag, ErrRollOverdue, why) }

// fairRead is the least time that a read gets, however short the limit.
const fairRead = 10 * time.Second

// forRead keeps a read that hangs from outlasting the limit by much.
func (l limit) forRead() time.Duration {
	if l.after == 0 {
		return 0
	}
	return max(l.after, fairRead)
}

func (r *RollRun) timeout() limit       { return limit{"--timeout", r.command.Timeout} }
func (r *RollRun) rebootTimeout() limit { return limit{"--reboot-timeout", r.command.RebootTimeout} }
func (r *RollRun) hookTimeout() limit   { return limit{"--hook-timeout", r.command.HookTimeout} }

// eitherTimeout limits the waits that follow the checks.
func (r *RollRun) eitherTimeout() limit {
	if r.command.Timeout > 0 {
		return r.timeout()
	}
	return r.rebootTimeout()
}

// tooSlow is why a step fails whose permits keep running out.
const tooSlow = "the cluster or the store answers too slowly for a fresh read"

// permit lets something be done after a read, for as long as that read is fresh.
type permit struct {
	until time.Time
	// misses counts the permits in a row that ran out unused.
	misses int
}

// grant counts from when the read began. One miss is a command that slept. More are a cluster or a store so slow
// that no read would ever be fresh, so each gets longer, up to 16 s.
func (p *permit) grant(readAt time.Time) {
	p.until = readAt.Add(freshFor << min(max(p.misses-1, 0), 3))
}

// use returns when the permit runs out, and whether it still holds. It is good for one task.
func (p *permit) use(now time.Time) (until time.Time, holds bool) {
	until = p.until
	p.until = time.Time{}
	if until.IsZero() {
		return until, false
	}
	if now.After(until) {
		p.misses++
		return until, false
	}
	return until, true
}

// startPermitted uses up the target's permit on the task, and reports whether there was a fresh one. A task that
// comes too late to begin is a miss, and has no result to handle: its step reads again.
func (r *RollRun) startPermitted(task RollTask, handle func(RollResult)) bool {
	permit := &r.attempt(task.Index).permit
	until, permitted := permit.use(r.now)
	if !permitted {
		return false
	}
	task.NotAfter = until
	r.start(task, func(result RollResult) {
		if result.Late {
			permit.misses++
			return
		}
		handle(result)
	})
	return true
}

// failIfTooSlow fails a step whose permits have kept running out for longer than the limit allows.
func (r *RollRun) failIfTooSlow(i int, l limit) (failed bool) {
	a := r.attempt(i)
	if a.permit.misses <= maxTries {
		return false
	}
	goesOn := r.pause(&a.patience, l)
	if !goesOn {
		r.fail(i, l.passed(tooSlow))
	}
	return !goesOn
}

// permitNow lets the step's task begin with no pause, on the strength of a read.
func (a *attempt) permitNow(readAt time.Time) {
	a.retryAt = time.Time{}
	a.permit.grant(readAt)
}

// isDue reports whether a pause is over, and else has the driver wake when it is.
func (r *RollRun) isDue(p *patience) bool {
	if !r.now.Before(p.retryAt) {
		return true
	}
	r.wakeAt(p.retryAt)
	return false
}

func (r *RollRun) wakeAt(at time.Time) {
	if r.work.WakeAt.IsZero() || at.Before(r.work.WakeAt) {
		r.work.WakeAt = at
	}
}

// pause puts the wait's next try off, and reports whether its limit allows one.
func (r *RollRun) pause(p *patience, l limit) (goesOn bool) {
	p.since = cmp.Or(p.since, r.now)
	p.retryAt = r.now.Add(pollInterval)
	return l.after == 0 || r.now.Sub(p.since) <= l.after
}

// show puts a wait in the roll's status.
func (r *RollRun) show(subject int, what string) { r.waits[subject] = what }

// waitFor tells the person too, if that is news.
func (r *RollRun) waitFor(subject int, what string) {
	if r.waits[subject] != what {
		r.sayf("waiting for %s", what)
	}
	r.show(subject, what)
}

// await names what a target's step lacks, or fails the step once its limit has passed.
func (r *RollRun) await(i int, what, why string, l limit) {
	goesOn := r.pause(&r.attempt(i).patience, l)
	if !goesOn {
		r.fail(i, l.passed(why))
		return
	}
	r.waitFor(i, fmt.Sprintf("%s of %s: %s", what, r.name(i), why))
}

// look reads for a target's step. A read that fails is an outage, which the step waits out.
func (r *RollRun) look(i int, needs RollNeeds, what string, l limit, seen func(RollSight, time.Time)) {
	if r.waits[i] == "" {
		r.show(i, what+" of "+r.name(i))
	}
	r.start(RollTask{Kind: TaskLook, Index: i, Needs: needs, Limit: l.forRead()}, func(result RollResult) {
		if result.Err != nil {
			a := r.attempt(i)
			a.tries = 0
			a.since = cmp.Or(a.since, result.BeganAt)
			r.await(i, what, result.Err.Error(), l)
			return
		}
		seen(result.Sight, result.BeganAt)
	})
}

// tryAgain follows a change that failed. The read before the next try tells an outage from a refusal.
func (r *RollRun) tryAgain(i int, err error) {
	a := r.attempt(i)
	a.tries++
	a.retryAt = r.now.Add(pollInterval)
	if a.tries >= maxTries {
		r.fail(i, err)
	}
}
