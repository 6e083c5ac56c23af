package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	// steadyFor is how long a daemon must stay ready. One in a crash loop is ready for a moment after each start.
	steadyFor = 5 * time.Second
	// reportLag is how long a node that has booted may still show its pods as they were before.
	reportLag   = 10 * time.Second
	verifyPause = 2 * time.Second

	notInCluster = "the node is not in the cluster"
)

// beginCheck has the step's wait count from the first of those that share --reboot-timeout.
func (r *RollRun) beginCheck(i int) *attempt {
	a := r.attempt(i)
	a.checksBeganAt = cmp.Or(a.checksBeganAt, r.now)
	a.since = a.checksBeganAt
	return a
}

// lookAtNode is look for a check that needs the node. A node may be missing for a while as it boots, so the roll
// goes on without one only if it was gone when this command came.
func (r *RollRun) lookAtNode(i int, needs RollNeeds, what string, seen func(RollSight)) {
	a := r.beginCheck(i)
	needs.Target = true
	r.look(i, needs, what, r.rebootTimeout(), func(sight RollSight, _ time.Time) {
		switch {
		case sight.Found:
			a.seen = true
			seen(sight)
		case !a.seen:
			r.leaveOutDeleted(i)
		default:
			r.await(i, what, notInCluster, r.rebootTimeout())
		}
	})
}

func (r *RollRun) awaitReboot(i int, t events.RollTarget) {
	const what = "the reboot"
	r.lookAtNode(i, RollNeeds{}, what, func(sight RollSight) {
		switch {
		case t.Boot == "" && sight.Boot == "":
			r.tryAgain(i, errors.New("it reports no boot ID, so a reboot could not be seen"))
		case t.Boot == "": // there was no hook
			r.logStep(i, events.RollFact{Type: events.TargetBegin, Boot: sight.Boot, Uptime: sight.Uptime})
		case !hasRebooted(t, sight, r.now):
			r.await(i, what, "it has not booted anew", r.rebootTimeout())
		case !sight.Ready:
			r.await(i, what, "it has booted, and is not ready", r.rebootTimeout())
		default:
			r.pass(i)
		}
	})
}

// hasRebooted does not take a step of a machine's clock for a boot. A boot also makes its uptime fall, or leaves
// that shorter than the time since its drain.
func hasRebooted(t events.RollTarget, sight RollSight, now time.Time) bool {
	byOwnClock := t.Uptime > 0
	fell := sight.Uptime < t.Uptime
	beganSince := time.Duration(sight.Uptime) <= now.Sub(t.ClearedAt)
	uptimeAgrees := !byOwnClock || fell || beganSince
	return sight.Rebooted && uptimeAgrees
}

// awaitNewNode waits until the node has gone, and the pool has a ready one that is no target and replaces no other.
func (r *RollRun) awaitNewNode(i int, t events.RollTarget) {
	const what = "the replacement"
	r.beginCheck(i)
	r.look(i, RollNeeds{Target: true, Pool: true}, what, r.rebootTimeout(), func(sight RollSight, _ time.Time) {
		// Nomad lists a node that has gone as down, for a day.
		listedOnly := t.Target.Kind == events.KindNomadNode && !sight.Ready
		if sight.Found && sight.UID == t.UID && !listedOnly {
			r.await(i, what, "the old node is still in the cluster", r.rebootTimeout())
			return
		}
		why := "no new node matches the selector"
		for _, node := range sight.Nodes {
			if !r.isNew(node) {
				continue
			}
			if node.Ready && !node.Closed {
				r.sayf("%s has taken the place of %s", r.command.Describe(node.Target), r.name(i))
				r.logStep(i, events.RollFact{Type: events.TargetPass, Node: &events.RollNode{Target: node.Target, UID: node.UID}})
				return
			}
			why = r.command.Describe(node.Target) + " is new, and is cordoned or not ready"
		}
		r.await(i, what, why, r.rebootTimeout())
	})
}

func (r *RollRun) isNew(node RollPoolNode) bool {
	return !slices.ContainsFunc(r.roll.Targets, func(t events.RollTarget) bool {
		return t.UID == node.UID || isReplacedBy(t, node.UID)
	})
}

func isReplacedBy(t events.RollTarget, uid string) bool {
	return t.Replacement != nil && t.Replacement.UID == uid
}

// daemonState is what this command has seen of a node's daemons.
type daemonState struct {
	readySince map[daemonLife]time.Time
	// missed are those that the last look did not find, and removed the owners that no longer exist.
	missed  []events.Daemon
	removed []string
}

type daemonLife struct{ owner, life string }

func (r *RollRun) awaitDaemons(i int, t events.RollTarget) {
	what := "the DaemonSet pods"
	if t.Target.Kind == events.KindNomadNode {
		what = "the system jobs"
	}
	if len(t.Daemons) == 0 {
		r.pass(i)
		return
	}
	state := &r.attempt(i).daemons
	readySince := state.readySince
	state.readySince = map[daemonLife]time.Time{} // a look that fails shows nothing as ready
	r.lookAtNode(i, RollNeeds{Daemons: true, Missed: state.missed}, what, func(sight RollSight) {
		for _, owner := range sight.Removed {
			r.sayf("%s has been removed, so it is not waited for on %s", owner, r.name(i))
			state.removed = append(state.removed, owner)
		}
		closingKeepsThemAway := t.Target.Kind == events.KindNomadNode || !sight.Foreign
		if sight.Closed && r.roll.Terms.EvictsDaemons && closingKeepsThemAway {
			r.sayf("%s stays closed, so %s are not waited for", r.name(i), what)
			r.pass(i)
			return
		}
		if !sight.Ready {
			r.await(i, what, "the node is not ready", r.rebootTimeout())
			return
		}
		faults, steadying := r.judgeDaemons(t, state, readySince, sight.Daemons)
		switch {
		case len(faults) > 0:
			r.await(i, what, strings.Join(faults, "; "), r.rebootTimeout())
		case steadying != "": // only a fault counts against the limit
			r.await(i, what, steadying, limit{})
		default:
			r.pass(i)
		}
	})
}

// judgeDaemons does not take an old "ready" for a new one.
func (r *RollRun) judgeDaemons(t events.RollTarget, state *daemonState, readySince map[daemonLife]time.Time, present []events.Daemon) (faults []string, steadying string) {
	state.missed = nil
	for _, before := range t.Daemons {
		if slices.Contains(state.removed, before.Owner) {
			continue
		}
		now, found := successor(present, before.Owner)
		switch {
		case !found:
			state.missed = append(state.missed, before)
			faults = append(faults, fmt.Sprintf("%s is gone, and %s has no other here", before.Name, before.Owner))
		case !now.Ready:
			faults = append(faults, cmp.Or(now.Trouble, now.Name+" is not ready"))
		default:
			life := daemonLife{now.Owner, now.Life}
			state.readySince[life] = cmp.Or(readySince[life], r.now)
			if needed := r.steadyTime(before, now); r.now.Sub(state.readySince[life]) < needed {
				steadying = fmt.Sprintf("%s is ready, and must stay so for %s", now.Name, needed)
			}
		}
	}
	return faults, steadying
}

// steadyTime is longer for a daemon that has not restarted: it must outlast its own probes.
func (r *RollRun) steadyTime(before, now events.Daemon) time.Duration {
	if now.Life != before.Life {
		return steadyFor
	}
	if r.roll.Terms.ExpectReboot {
		return max(reportLag, time.Duration(now.Lag))
	}
	return max(steadyFor, time.Duration(now.Lag))
}

// successor returns the owner's daemon, and a ready one if it has two.
func successor(daemons []events.Daemon, owner string) (best events.Daemon, found bool) {
	for _, daemon := range daemons {
		if daemon.Owner == owner && !best.Ready {
			best = daemon
			found = true
		}
	}
	return best, found
}

func (r *RollRun) verify(i int) {
	a := r.beginCheck(i)
	task := RollTask{Kind: TaskVerify, Index: i, Limit: r.command.HookTimeout}
	if all := r.command.RebootTimeout; all > 0 {
		// A try that hangs must not outlast the limit, and the first always gets a fair one.
		left := max(all-r.now.Sub(a.since), min(all, reportLag), verifyPause)
		task.Limit = min(cmp.Or(task.Limit, left), left)
	}
	if r.waits[i] == "" {
		r.show(i, "the step verify of "+r.name(i))
	}
	r.start(task, func(result RollResult) {
		switch {
		case result.TimedOut && task.Limit == r.command.HookTimeout:
			r.fail(i, r.hookTimeout().passed("the hook was ended"))
		case result.Err != nil:
			r.await(i, "--verify", "it has not passed: "+result.Err.Error(), r.rebootTimeout())
			a.retryAt = r.now.Add(verifyPause)
		default:
			r.pass(i)
		}
	})
}

// awaitReplacements waits for the workloads that had no place until the node was back.
func (r *RollRun) awaitReplacements(i int) {
	const what = "the replacements"
	r.look(i, RollNeeds{Shortfalls: true}, what, r.eitherTimeout(), func(sight RollSight, _ time.Time) {
		if len(sight.Shortfalls) > 0 {
			r.await(i, what, strings.Join(sight.Shortfalls, "; "), r.eitherTimeout())
			return
		}
		r.pass(i)
	})
}
