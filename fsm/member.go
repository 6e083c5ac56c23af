package fsm

import (
	"cmp"
	"reflect"
	"time"

	"github.com/allclear-io/allclear/events"
)

// maxReturnPause is the longest that a workload which keeps returning is left alone.
const maxReturnPause = time.Minute

// member is a workload that the drain has seen.
type member struct {
	// Workload is the latest observation, with what earlier ones knew and it lacks.
	events.Workload
	// status and evidence are its grade.
	status   events.Status
	evidence events.Evidence
	// stall belongs to its present phase.
	stall events.Blocker
	// attestation is a person's statement that an untracked workload has gone.
	attestation *events.Statement

	// late is set if it was first seen after the node had closed, perhaps by the kubelet and with no owner.
	late bool
	// arrival counts this workload among its owner's late arrivals. It is zero for the opening snapshot.
	arrival int

	// replicas are the latest facts of its owner, and replacedAt is when its replacement has been ready for long enough.
	replicas   *events.Replicas
	replacedAt time.Time
	// outage is set if it was its owner's last ready replica, and askedEarlier if an earlier drain had asked it to stop.
	outage, askedEarlier bool
	// inherited is set if an earlier drain handed it on.
	inherited bool

	joinedAt, askedAt, provenAt time.Time
	// vanishedAt is when its grace period began without a record, and vanishedN the event at that time.
	vanishedAt time.Time
	vanishedN  int
}

func (m *member) label() string {
	if m.Namespace == "" {
		return m.Name
	}
	return m.Namespace + "/" + m.Name
}

func (m *member) open() bool { return m.status != events.Stopped && m.status != events.Ignored }

// unconfirmed reports whether it is in scope, and its node's agent has not said that it has stopped.
func (m *member) unconfirmed() bool {
	return m.status != events.Ignored && m.evidence != events.Confirmed
}

func lacksRecord(w *events.Workload) bool { return w.Recordless || w.Phase == events.PhaseVanished }

func isGone(w *events.Workload) bool {
	return w.Phase == events.PhaseStopped || w.Phase == events.PhaseVanished
}

// supersededBy reports whether an observation is later than what is known. Two watchers may write
// to one log, and either may lag.
func (m *member) supersededBy(seen *events.Workload) bool {
	stopped := m.Phase == events.PhaseStopped
	switch {
	case seen.Disputed:
		return true
	case m.Disputed && !stopped:
		return false
	case m.Host == "" && seen.Host != "" && seen.Phase == events.PhaseVanished:
		return true // it was placed after all
	case stopped && lacksRecord(seen):
		return false // the proof outlives the record
	case stopped && seen.Phase != events.PhaseStopped:
		return seen.Rev > m.Rev
	case lacksRecord(&m.Workload) && seen.Phase == events.PhaseStopped:
		return true // a lagging watch saw the end that a list missed
	}
	return seen.Rev >= m.Rev
}

// placed reconciles two watchers of which only one saw the workload get a node. The other's report
// that it has gone then says nothing of a stop, whichever of them wrote first.
func (m *member) placed(seen events.Workload) events.Workload {
	seenMissedIt := m.Host != "" && seen.Host == "" && isGone(&seen)
	logMissedIt := m.Host == "" && seen.Host != "" && isGone(&m.Workload)
	contradictsLog := logMissedIt && seen.Phase != events.PhaseStopped
	if !seenMissedIt && !contradictsLog {
		return seen
	}
	if contradictsLog {
		seen.Rev = max(seen.Rev, m.Rev+1)
	}
	seen.Host = cmp.Or(seen.Host, m.Host)
	seen.Phase = events.PhaseVanished
	seen.Detail = "its record went before its node reported a stop"
	return seen
}

// merged returns what is known once the observation is taken.
func (m *member) merged(seen *events.Workload) events.Workload {
	next := *seen
	next.Rev = max(next.Rev, m.Rev)
	next.Untracked = next.Untracked || m.Untracked
	next.LastBoot = cmp.Or(next.LastBoot, m.LastBoot)
	next.Peers = cmp.Or(m.Peers, next.Peers)
	next.Earlier = m.Earlier
	if copied(m.Copy) {
		next.Copy = m.Copy
	}
	// One known only from the node's agent, or from an earlier drain, has yet to be classified.
	classified := m.Rev > 0 && !m.Inherited
	staysInScope := classified && m.Ignored == "" && !seen.Exempt
	if staysInScope {
		next.Ignored = ""
	}
	return next
}

func (m *member) update(seen *events.Workload) {
	if seen.Phase != m.Phase {
		m.stall = events.Blocker{}
	}
	m.Workload = m.merged(seen)
}

func (m *member) changedBy(seen *events.Workload) bool {
	if !m.supersededBy(seen) {
		return false
	}
	next := m.merged(seen)
	if m.Ignored != "" && next.Ignored != "" {
		// A takeover may bring it into scope, and no record would then show that it may still run.
		return next.Phase == events.PhaseVanished && m.Phase != events.PhaseVanished
	}
	next.Rev = m.Rev
	return !reflect.DeepEqual(next, m.Workload)
}

// returning reports whether the workload's owner keeps putting one back on the closed target.
func (m *member) returning() bool {
	if m.MayReturn {
		return m.arrival > 0
	}
	return m.arrival > 1
}

// notBefore is when the workload may be asked to stop. Each return doubles the pause, so that a
// controller and the drain do not chase each other at full speed.
func (m *member) notBefore() time.Time {
	if m.arrival < 2 {
		return time.Time{}
	}
	pause := time.Second << min(m.arrival-1, 6)
	return m.joinedAt.Add(min(pause, maxReturnPause))
}
