package fsm

import (
	"cmp"
	"fmt"
	"reflect"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	// maxMembers bounds a drain's memory. It is the most pods that Kubernetes supports in a whole cluster.
	maxMembers = 150_000
	// returnWindow is how long a controller gets to put back a workload that the target cannot keep out.
	returnWindow = 2 * time.Second
	// abruptWindow is how long the kubelet gives a pod with no grace period, whose record may have gone before the drain looked.
	abruptWindow = 4 * time.Second
	maxBackOff   = time.Minute
)

// member is a workload that the drain has seen.
type member struct {
	events.Workload
	stall    events.Blocker
	status   events.Status
	evidence events.Evidence
	// late is set if it was first seen after the node had closed, perhaps by the kubelet and with no owner.
	late bool
	// arrival counts this workload among its owner's late arrivals. It is zero for the opening snapshot.
	arrival int
	// attestation is a person's word that an untracked workload has gone.
	attestation *events.Statement
	// replicas are the latest facts of its owner, and replacedAt is when its replacement has been ready for long enough.
	replicas   *events.Replicas
	replacedAt time.Time
	// outage is set if it was its owner's last ready replica, and askedEarlier if an earlier drain had asked it to stop.
	outage, askedEarlier bool
	// vanishedN is the event at vanishedAt.
	vanishedN int

	joinedAt, askedAt, vanishedAt, provenAt time.Time
}

// tally is kept in step with the members, so that a decision costs the same for any scope.
type tally struct {
	events.Counts
	attested, presumed int
	// recordless counts the unproven workloads that the API no longer shows.
	recordless int
}

func (t *tally) add(m *member, n int) {
	switch m.status {
	case events.Running:
		t.Running += n
	case events.Stopping:
		t.Stopping += n
	case events.Stopped:
		t.Stopped += n
	case events.Unverified:
		t.Unverified += n
	case events.Ignored:
		t.Ignored += n
		return
	}
	if m.open() && (m.Recordless || m.Phase == events.PhaseVanished) {
		t.recordless += n
	}
	if m.WasKilled() {
		t.Killed += n
	}
	switch m.evidence {
	case events.Attested:
		t.attested += n
	case events.Presumed:
		t.presumed += n
	case events.Confirmed:
	}
}

func (m *member) label() string {
	if m.Namespace == "" {
		return m.Name
	}
	return m.Namespace + "/" + m.Name
}

func (m *member) open() bool { return m.status != events.Stopped && m.status != events.Ignored }

// supersededBy reports whether an observation is later than what is known. Two watchers may write
// to one log, and either may lag.
func (m *member) supersededBy(seen *events.Workload) bool {
	switch {
	case seen.Disputed:
		return true
	case m.Disputed && m.Phase != events.PhaseStopped:
		return false
	case m.Host == "" && seen.Host != "" && seen.Phase == events.PhaseVanished:
		return true // it was placed after all
	case m.Phase == events.PhaseStopped && (seen.Phase == events.PhaseVanished || seen.Recordless):
		return false // the proof outlives the record
	case m.Phase == events.PhaseStopped && seen.Phase != events.PhaseStopped:
		return seen.Rev > m.Rev
	case (m.Phase == events.PhaseVanished || m.Recordless) && seen.Phase == events.PhaseStopped:
		return true // a lagging watch saw the end that a list missed
	}
	return seen.Rev >= m.Rev
}

// placed reconciles two watchers of which only one saw the workload get a node. The other's word
// that it has gone then says nothing of a stop, whichever of them wrote first.
func (m *member) placed(seen events.Workload) events.Workload {
	gone := func(w events.Workload) bool { return w.Phase == events.PhaseStopped || w.Phase == events.PhaseVanished }
	switch {
	case m.Host != "" && seen.Host == "" && gone(seen):
	case m.Host == "" && seen.Host != "" && gone(m.Workload) && seen.Phase != events.PhaseStopped:
		seen.Rev = max(seen.Rev, m.Rev+1)
	default:
		return seen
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
	// One that has joined never leaves. One known only from the node's agent, or from an earlier drain, has yet to be classified.
	if m.Ignored == "" && m.Rev > 0 && !m.Inherited && !seen.Exempt {
		next.Ignored = ""
	}
	return next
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

func (d *Drain) observeWorkload(seen *events.Workload) {
	m := d.members[seen.UID]
	switch {
	case m == nil && len(d.order) >= maxMembers:
		d.failure = fmt.Sprintf("the scope has more than %d workloads, which is the limit for one drain", maxMembers)
		return
	case m == nil:
		m = d.join(seen)
	case !m.supersededBy(seen):
		return
	default:
		d.tally.add(m, -1)
		if seen.Phase != m.Phase {
			m.stall = events.Blocker{}
		}
		m.Workload = m.merged(seen)
	}
	if m.askedAt.IsZero() && m.Phase != events.PhaseRunning && m.Phase != events.PhaseStopped {
		m.askedAt = d.now
	}
	if m.vanishedAt.IsZero() && (m.Phase == events.PhaseVanished || m.Recordless) {
		m.vanishedAt = d.now
		m.vanishedN = d.count
	}
	d.regrade(m)
	d.failFor(m)
}

// failFor fails the drain if what became of the workload means that it cannot succeed.
func (d *Drain) failFor(m *member) {
	if m.Ignored != "" {
		return
	}
	if _, loss := d.copyHold(m); m.Failure != "" || loss != "" {
		d.failure = m.label() + ": " + cmp.Or(m.Failure, loss)
	} else if m.WasKilled() && d.opened.Policy.FailOnKilled {
		d.failure = m.label() + " was killed at the end of its grace period, and --fail-on-killed applies"
	}
}

func (d *Drain) join(seen *events.Workload) *member {
	m := &member{Workload: *seen, joinedAt: d.now, askedEarlier: seen.Inherited && seen.Phase != events.PhaseRunning}
	d.members[m.UID] = m
	d.order = append(d.order, m)
	if d.synced && m.Ignored == "" {
		d.readyAt = 0
		d.stayQuietFor(time.Duration(d.opened.Policy.Settle))
		m.late = d.target.Closed && d.opened.Target.Kind.IsMachine()
		if m.late && !m.Recordless {
			owner := cmp.Or(m.Owner, m.label())
			d.arrivals[owner]++
			m.arrival = d.arrivals[owner]
		}
	}
	return m
}

// regrade grades a member that is not in the tally, and adds it.
func (d *Drain) regrade(m *member) {
	if m.late {
		d.landed[m.Owner] = true
	}
	wasOpen := m.status != "" && m.open()
	m.status, m.evidence = grade(m, d.hosts[m.Host], d.opened.Policy, d.now)
	d.tally.add(m, 1)
	if m.status != events.Stopped {
		m.provenAt = time.Time{}
	} else if m.provenAt.IsZero() {
		m.provenAt = d.now
	}
	if wasOpen && m.evidence == events.Confirmed && (m.MayReturn || m.arrival > 0) {
		d.stayQuietFor(returnWindow)
	}
}

func (d *Drain) regradeAll() {
	for _, m := range d.order {
		d.tally.add(m, -1)
		d.regrade(m)
	}
}

// presumeUnplaced regrades the workloads for which time alone counts.
func (d *Drain) presumeUnplaced() {
	if d.opened.Policy.AcceptPresumed && d.tally.Unverified > 0 {
		d.regradeAll()
	}
}

// returning reports whether the workload's owner keeps putting one back on the closed target.
func (m *member) returning() bool { return m.arrival > 1 || m.arrival == 1 && m.MayReturn }

// notBefore is when the workload may be asked to stop. Each return doubles the pause, so that a
// controller and the drain do not chase each other at full speed.
func (m *member) notBefore() time.Time {
	if m.arrival < 2 {
		return time.Time{}
	}
	return m.joinedAt.Add(min(time.Second<<min(m.arrival-1, 6), maxBackOff))
}
