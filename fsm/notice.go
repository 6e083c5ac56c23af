package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// closingSlack covers the cluster's clock, and a controller that stamps a closing a little after it.
const closingSlack = 5 * time.Second

// ClosedMachine is what a watch of the whole cluster shows of a machine that admits no work.
type ClosedMachine struct {
	Rev uint64
	// ClosedRev, ClosedAt and Episode each tell this closing from an earlier one, where they are known.
	ClosedRev uint64
	ClosedAt  time.Time
	Episode   string
	// Marked is set when something says that the machine is being drained, and not merely closed.
	Marked      bool
	Unreachable bool
	// Unanswered is set if its agent could have told what came and went while nothing watched, and did not.
	Unanswered bool
	// Live lists the workloads in scope that have not stopped.
	Live []events.Workload
	// Evicted holds the UIDs of the workloads that were asked to stop since the closing.
	// LikelyEvicted holds those that only a clock of whole seconds puts after it.
	Evicted, LikelyEvicted []string
}

// Notice weighs a closed machine against its latest drain, which is nil if it has had none. Damage is what that
// drain's log has lost, if that leaves it without a verdict.
//
// The standing is Draining if the machine must have an open drain, Complete if its all-clear still holds, and
// otherwise empty. A new drain gets the policy, with the gates of the latest if it would finish the work of that.
func Notice(machine ClosedMachine, policy events.Policy, latest *Drain, damage *events.Loss) (standing events.State, _ events.Policy) {
	if latest == nil {
		return drainingIf(machine.showsDrain()), policy
	}
	n := newNoticing(machine, latest)
	if n.verdict.State == events.TimedOut && !n.closedAgain() {
		policy = withGates(policy, latest.opened.Policy)
	}
	if damage != nil {
		// Only a new drain can say whether a lost all-clear holds.
		return drainingIf(damage.Outcome == events.Complete || machine.showsDrain()), policy
	}
	return n.standing(), policy
}

func drainingIf(needed bool) events.State {
	if needed {
		return events.Draining
	}
	return ""
}

func (m ClosedMachine) showsDrain() bool { return m.Marked || len(m.LikelyEvicted) > 0 }

// noticing is a closed machine beside what its latest drain knew.
type noticing struct {
	machine ClosedMachine
	verdict events.Verdict
	memory  Memory
	loss    *events.Loss
	// statuses holds the verdict's workloads by UID.
	statuses map[string]events.Status
}

func newNoticing(machine ClosedMachine, latest *Drain) noticing {
	n := noticing{machine: machine, verdict: latest.Verdict(), memory: latest.Memory(), loss: latest.Loss(), statuses: map[string]events.Status{}}
	for _, w := range n.verdict.Workloads {
		n.statuses[w.UID] = w.Status
	}
	return n
}

func (n noticing) standing() events.State {
	switch {
	case !n.verdict.State.Ended():
		return events.Draining
	case n.predatesReopening():
		return ""
	case n.closedAgain():
		return drainingIf(n.machine.Marked || n.likelyEvictedAnew() || n.resumesCancelledDrain())
	case n.onlyLogFailed(), n.emptiedAfterTimeout(), n.backAfterAttestation():
		return events.Draining
	case n.verdict.State != events.Complete:
		return drainingIf(n.evictedAfterEnd())
	case n.workMayHaveLanded():
		return events.Draining
	}
	return events.Complete
}

// endedOpen reports whether the machine admitted work when the drain last saw it.
func (n noticing) endedOpen() bool { return !n.memory.Target.Closed && !n.memory.Target.Closing }

func (n noticing) closedAfterEnd() bool {
	return n.machine.ClosedAt.After(n.verdict.EndedAt.Add(closingSlack))
}

// predatesReopening reports whether the watch has yet to show a reopening that the drain has seen.
// The clock overrules the revisions, which go back when a cluster is restored from a backup.
func (n noticing) predatesReopening() bool {
	return n.endedOpen() && n.machine.Rev < n.memory.Target.Rev && !n.closedAfterEnd()
}

// closedAgain reports whether this closing is a later one than the drain saw.
func (n noticing) closedAgain() bool {
	seen := n.memory.Target
	differs := n.machine.ClosedRev > seen.Rev || n.machine.Episode != seen.Episode
	return differs || n.closedAfterEnd() || n.endedOpen()
}

// likelyEvictedAnew leaves out the evictions that an all-clear has covered.
func (n noticing) likelyEvictedAnew() bool {
	return slices.ContainsFunc(n.machine.LikelyEvicted, func(uid string) bool {
		return n.verdict.State != events.Complete || !n.knew(uid)
	})
}

// resumesCancelledDrain reports whether the machine was closed again before the drain that its reopening cancelled was over.
// No eviction will mark that drain: each workload has been asked to stop, and to ask again leaves no trace.
func (n noticing) resumesCancelledDrain() bool {
	// A drain that acts may be cancelled by command while its own closing is on its way.
	closingInFlight := n.verdict.Policy.Act && n.verdict.Tool == ""
	cancelledByReopening := n.verdict.State == events.Cancelled && n.endedOpen() && !closingInFlight
	leftToEvict := slices.ContainsFunc(n.machine.Live, func(w events.Workload) bool { return w.Phase == events.PhaseRunning })
	if !cancelledByReopening || leftToEvict {
		return false
	}
	closedBeforeEnd := !n.machine.ClosedAt.IsZero() && !n.machine.ClosedAt.After(n.verdict.EndedAt)
	stillStopping := slices.ContainsFunc(n.machine.Live, func(w events.Workload) bool {
		return w.Phase == events.PhaseStopping && n.knew(w.UID)
	})
	return closedBeforeEnd || stillStopping
}

// onlyLogFailed reports whether the drain ended as it did because its log was damaged.
func (n noticing) onlyLogFailed() bool {
	if n.loss == nil {
		return false
	}
	lostAllClear := n.loss.Outcome == events.Complete && n.verdict.State != events.Complete
	stillUnderWay := n.loss.Outcome == "" && n.machine.Marked
	return lostAllClear || stillUnderWay
}

// emptiedAfterTimeout holds when subscribers still need the all-clear that the drain ran out of time for.
func (n noticing) emptiedAfterTimeout() bool {
	occupied := slices.ContainsFunc(n.machine.Live, func(w events.Workload) bool { return !Unaccounted(w) })
	return n.verdict.State == events.TimedOut && !occupied
}

// backAfterAttestation reports whether the machine has come back, which voids the statement that it was off.
func (n noticing) backAfterAttestation() bool {
	wasUnreachable := slices.ContainsFunc(n.memory.Hosts, func(h events.Host) bool { return h.Unreachable })
	return n.verdict.Evidence == events.Attested && wasUnreachable && !n.machine.Unreachable
}

// evictedAfterEnd is the only sign that someone has taken up a drain that was called off, or that gave up.
func (n noticing) evictedAfterEnd() bool {
	return slices.ContainsFunc(n.machine.Evicted, func(uid string) bool { return !n.knew(uid) || n.statuses[uid] == events.Running })
}

// workMayHaveLanded reports whether the all-clear may have missed a workload that came after it.
func (n noticing) workMayHaveLanded() bool {
	landed := slices.ContainsFunc(n.machine.Live, func(w events.Workload) bool { return !n.knew(w.UID) })
	cannotRuleOut := n.machine.Unanswered && n.verdict.NodeChecked
	return landed || cannotRuleOut
}

func (n noticing) knew(uid string) bool { return n.statuses[uid] != "" }
