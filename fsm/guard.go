package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// In a guarded drain another tool evicts, and asks first. This file keeps what it has asked for, and says when it
// may go on. answer.go says what it is told.

const (
	// askWindow is how long after its latest new request a tool is taken to have asked for all that it will.
	askWindow = 4 * time.Second
	// askLapse is how long a request stands unless it is repeated. No known tool pauses longer within one pass.
	askLapse = 2 * time.Minute
	// repeatInterval is how often a repeat is logged, which keeps its request standing.
	repeatInterval = 45 * time.Second
	// newRunAfter is the silence after which a request belongs to a new run of the tool, with new patience.
	// Some tools pause for minutes between passes.
	newRunAfter = 10 * time.Minute
)

// guard is what the tool has asked, and been told.
type guard struct {
	// asks holds the latest logged request for each pod, by UID.
	asks map[string]ask
	// beganAt is when the tool's run began, askedAt its latest request, and askedAnewAt its latest that was no repeat.
	beganAt, askedAt, askedAnewAt time.Time
	// closedRev is a revision of the node that is no older than the closing of that run.
	closedRev uint64
	// released is set once the tool may go on, until there is more to wait for.
	released bool
	// gaveWay is set once the tool's run has been let go on for want of patience, which is not taken back.
	gaveWay bool
	// listsAgain is set once the tool has come back for nothing but a new pod of the guard's.
	listsAgain bool
	// overruled lists the requests that were allowed only for want of patience.
	overruled []events.Eviction
}

type ask struct {
	events.Eviction
	at time.Time
}

// missedClosing reports whether the node has been closed again since the run began. The drain need not have seen it open.
func (g *guard) missedClosing(request events.Eviction) bool { return request.ClosedRev > g.closedRev }

// beginsRun reports whether the request belongs to a new run of the tool, to which nothing of the last applies.
func (d *Drain) beginsRun(request events.Eviction, now time.Time) bool {
	return now.Sub(d.guard.askedAt) >= d.silenceBetweenRuns() || d.guard.missedClosing(request)
}

func (d *Drain) silenceBetweenRuns() time.Duration {
	if d.isKubectls() {
		return askLapse
	}
	return newRunAfter
}

// isKubectls reports whether the tool is likely to be kubectl, which lists once and never pauses, and which people run again.
func (d *Drain) isKubectls() bool { return d.target.lastTool == "kubectl" }

func (d *Drain) guarded() bool { return d.opened.Policy.Guard.On() && !d.target.Unguarded }

// gentle reports whether the rules of a gentle drain apply. A command that acts has its own say in that.
func (d *Drain) gentle() bool { return IsGentle(d.opened.Policy) }

// IsGentle reports whether a drain with the policy goes by the rules of --gentle, for its own evictions or another tool's.
func IsGentle(policy events.Policy) bool { return policy.Gentle || policy.Guard.Gentle && !policy.Act }

func (d *Drain) stillStands(askedAt time.Time) bool {
	return d.guarded() && d.now.Before(askedAt.Add(askLapse))
}

func (d *Drain) toolIsAsking() bool { return d.stillStands(d.guard.askedAt) }

func (d *Drain) isAskedFor(m *member) bool { return d.stillStands(d.guard.asks[m.UID].at) }

// isToGo reports whether anyone is about to evict the workload, once nothing holds that back.
func (d *Drain) isToGo(m *member) bool { return d.opened.Policy.Act || d.isAskedFor(m) }

func (d *Drain) toolHasAskedAll() bool {
	return !d.opened.Policy.Act && d.toolIsAsking() && !d.now.Before(d.guard.askedAnewAt.Add(askWindow))
}

// spares is the rule for "does the tool leave this workload running?". To wait for such a one would deadlock.
func (d *Drain) spares(m *member) bool {
	return m.status == events.Running && d.toolHasAskedAll() && !d.isAskedFor(m)
}

func (d *Drain) spared() (spared []*member) {
	if !d.toolHasAskedAll() {
		return nil
	}
	for _, m := range d.scope.order {
		if d.spares(m) {
			spared = append(spared, m)
		}
	}
	return spared
}

// endsSpared reports whether the observation is the end of one. The drain may stay settled through that.
func (d *Drain) endsSpared(seen *events.Workload) bool {
	m := d.scope.members[seen.UID]
	return m != nil && d.spares(m) && seen.Phase != events.PhaseRunning
}

// sparedHaveStopped holds the all-clear, and never the tool.
func sparedHaveStopped(d *Drain) (blockers []blocker) {
	for _, m := range d.spared() {
		what := "the tool that drains has not asked for it, so it runs on and the node is not all clear"
		blockers = append(blockers, concerning(m.label(), blockedBy(events.ReasonRunning, "", what))...)
	}
	return blockers
}

// mayRelease is the rule for "may the tool go on?": all that complete needs holds, but for the workloads that it spares.
func (d *Drain) mayRelease() bool {
	return d.opened.Policy.Guard.Hold && d.toolIsAsking() && d.meets(proofs())
}

// Released reports whether the guard has let the tool go on, so that its own pods need not stay.
func (d *Drain) Released() bool { return d.guard.released && d.toolIsAsking() }

// NeedsGuardPod reports whether the node must have one. After a release, that is for a second kubectl, which may ask for
// what the first one spared. A tool that lists again would never end if it found a new pod each time.
func (d *Drain) NeedsGuardPod() bool {
	expectsAnotherRun := d.isKubectls() && !d.guard.gaveWay && !d.guard.listsAgain
	return !d.Released() || expectsAnotherRun
}

// hasListedAnew reports whether the request is for a guard pod that was made after the tool had been let go on.
func (g *guard) hasListedAnew(request events.Eviction) bool {
	if _, known := g.asks[request.UID]; known || !request.OfGuard || !g.released {
		return false
	}
	for _, earlier := range g.asks {
		if earlier.OfGuard && earlier.Answer == events.Allowed {
			return true
		}
	}
	return false
}

// takeBackRelease holds the tool again, since the proof that released it no longer covers the node.
func (g *guard) takeBackRelease() { g.released = g.released && g.gaveWay }

// releaseChange returns the release, if that is due. A drain that is complete needs none.
func (d *Drain) releaseChange() (events.Event, bool) {
	due := !d.State().Ended() && !d.guard.released && d.mayRelease()
	return events.Event{Type: events.TypeTick, Release: true}, due
}

// needGuardTicks wakes the drain when time changes what the tool is taken to want.
func (d *Drain) needGuardTicks(work *Work) {
	if !d.toolIsAsking() {
		return
	}
	d.wakeWhenDue(work, d.guard.askedAnewAt.Add(askWindow), d.guard.askedAt.Add(askLapse))
	for _, m := range d.scope.order {
		if m.status == events.Running && d.isAskedFor(m) {
			d.wakeWhenDue(work, d.guard.asks[m.UID].at.Add(askLapse), m.replacedAt, PreferenceOf(m.Workload).Until)
		}
	}
}

// guardReleased says that the tool may go on. Only the rules write it.
type guardReleased struct{}

func (guardReleased) isNews(*Drain) bool { return false }

func (guardReleased) apply(d *Drain) { d.guard.released = true }

// evictionAnswered is a request of the tool's, with what it was told.
type evictionAnswered struct {
	*events.Eviction
	at time.Time
}

// isNews leaves most repeats out. Past the guard's patience, they only show that the tool's run goes on.
func (f evictionAnswered) isNews(d *Drain) bool {
	last, known := d.guard.asks[f.UID]
	switch {
	case !known, last.Answer != f.Answer, d.beginsRun(*f.Eviction, f.at):
		return true
	case d.isOutOfPatience(*f.Eviction, f.at):
		return f.at.Sub(d.guard.askedAt) >= d.silenceBetweenRuns()/2
	}
	sameCause := last.Cause.Reason == f.Cause.Reason && last.Cause.Subject == f.Cause.Subject
	return !sameCause || f.at.Sub(last.at) >= repeatInterval
}

func (f evictionAnswered) apply(d *Drain) {
	g := &d.guard
	if d.beginsRun(*f.Eviction, d.now) {
		*g = guard{beganAt: d.now, closedRev: max(f.ClosedRev, d.target.Rev), overruled: g.overruled}
	}
	last := g.asks[f.UID]
	if !d.toolIsAsking() {
		g.released = false
	}
	if !d.stillStands(last.at) {
		g.askedAnewAt = d.now
	}
	if !d.stillStands(last.at) && !f.OfGuard {
		g.takeBackRelease()
		g.listsAgain = false
	}
	if g.hasListedAnew(*f.Eviction) {
		g.takeBackRelease()
		g.listsAgain = true
	}
	if f.Answer == events.GaveWay && last.Answer != events.GaveWay {
		g.overruled = append(g.overruled, *f.Eviction)
	}
	if f.Answer == events.GaveWay && f.OfGuard {
		g.released = true
		g.gaveWay = true
	}
	if g.asks == nil {
		g.asks = map[string]ask{}
	}
	g.asks[f.UID] = ask{*f.Eviction, d.now}
	g.askedAt = d.now
}

// guardHarm says what the guard had to let happen. Each that it held the tool for is named once.
func (d *Drain) guardHarm() (harm []events.Harm) {
	for _, eviction := range d.guard.overruled {
		one := events.Harm{Kind: events.HarmGuardGaveWay, Workload: eviction.Cause.Workload}
		if m := d.scope.members[eviction.UID]; m != nil {
			one.Owner = OwnerName(m.Workload)
		}
		one.Message = "was let go when the guard's patience ended: " + eviction.Cause.Message
		if eviction.OfGuard {
			one.Message = "was not waited for, since the guard's patience ended: " + eviction.Cause.Message
		}
		if one.Workload == "" {
			one.Workload = d.opened.Target.String()
		}
		if !slices.Contains(harm, one) {
			harm = append(harm, one)
		}
	}
	return harm
}
