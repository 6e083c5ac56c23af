package fsm

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// maxMembers bounds a drain's memory. It is the most pods that Kubernetes supports in a whole cluster.
const maxMembers = 150_000

// scope is the workloads that the drain has seen, and their machines. Nothing ever leaves it.
type scope struct {
	// members, by UID, and order, as they joined, hold the same.
	members map[string]*member
	order   []*member
	hosts   map[string]*host
	// tally always counts every member by its present grade, so that a decision costs the same for any scope.
	tally tally
	// arrivals counts, by owner, the members with a record that came after the machine had closed.
	arrivals map[string]int
	// lateBatch lists the batch work among them.
	lateBatch []*member
	// vain holds, by owner, the replacements that have helped nobody.
	vain map[string]vainTries
}

func newScope() scope {
	return scope{members: map[string]*member{}, hosts: map[string]*host{}, arrivals: map[string]int{}, vain: map[string]vainTries{}}
}

func (s *scope) sortedHosts() (hosts []*host) {
	for _, name := range slices.Sorted(maps.Keys(s.hosts)) {
		hosts = append(hosts, s.hosts[name])
	}
	return hosts
}

func (d *Drain) membersThat(match func(*member) bool) (members []*member) {
	for _, m := range d.scope.order {
		if match(m) {
			members = append(members, m)
		}
	}
	return members
}

func (d *Drain) hostOf(m *member) *host { return d.scope.hosts[m.Host] }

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
	if m.open() && lacksRecord(&m.Workload) {
		t.recordless += n
	}
	if m.WasKilled() {
		t.Killed += n
	}
	if m.evidence == events.Attested {
		t.attested += n
	}
	if m.evidence == events.Presumed {
		t.presumed += n
	}
}

type workloadSeen struct{ *events.Workload }

func (f workloadSeen) isNews(d *Drain) bool {
	known := d.scope.members[f.UID]
	return known == nil || known.changedBy(f.Workload)
}

func (f workloadSeen) apply(d *Drain) {
	if d.endsSpared(f.Workload) {
		d.settle()
	}
	m := d.scope.members[f.UID]
	switch {
	case m == nil && len(d.scope.order) >= maxMembers:
		d.outcome.failure = fmt.Sprintf("the scope has more than %d workloads, which is the limit for one drain", maxMembers)
		return
	case m == nil:
		m = d.admit(f.Workload)
	case m.supersededBy(f.Workload):
		d.scope.tally.add(m, -1)
		m.update(f.Workload)
	default:
		return
	}
	asked := m.Phase != events.PhaseRunning && m.Phase != events.PhaseStopped
	if asked && m.askedAt.IsZero() {
		m.askedAt = d.now
	}
	if lacksRecord(&m.Workload) && m.vanishedAt.IsZero() {
		d.noteVanished(m)
	}
	d.regrade(m)
	d.failFor(m)
}

func (d *Drain) noteVanished(m *member) {
	m.vanishedAt = d.now
	m.vanishedN = d.log.count
}

// amendedWorkload adds to an observation what its watcher cannot know.
func (d *Drain) amendedWorkload(seen events.Workload) events.Workload {
	seen = d.judgeLostContainer(seen)
	if known := d.scope.members[seen.UID]; known != nil {
		return known.placed(seen)
	}
	return seen
}

// isArrival reports whether the workload would join the scope after the opening snapshot.
func (d *Drain) isArrival(seen *events.Workload) bool {
	return d.view.synced && seen.Ignored == "" && d.scope.members[seen.UID] == nil
}

// admit adds a member that has yet to be graded.
func (d *Drain) admit(seen *events.Workload) *member {
	m := &member{Workload: *seen, joinedAt: d.now, inherited: seen.Inherited}
	m.askedEarlier = seen.Inherited && seen.Phase != events.PhaseRunning
	if d.isArrival(seen) {
		d.settle()
		m.late = d.target.Closed && d.opened.Target.Kind.IsMachine()
	}
	if m.late && !m.Recordless {
		owner := cmp.Or(m.Owner, m.label())
		d.scope.arrivals[owner]++
		m.arrival = d.scope.arrivals[owner]
	}
	if m.late && isBatch(m.Workload) {
		d.scope.lateBatch = append(d.scope.lateBatch, m)
	}
	d.scope.members[m.UID] = m
	d.scope.order = append(d.scope.order, m)
	return m
}

// failFor fails the drain if what became of the workload means that it cannot succeed.
func (d *Drain) failFor(m *member) {
	if m.Ignored != "" {
		return
	}
	switch fault := cmp.Or(m.Failure, d.lostDisk(m)); {
	case fault != "":
		d.outcome.failure = m.label() + ": " + fault
	case m.WasKilled() && d.opened.Policy.FailOnKilled:
		d.outcome.failure = m.label() + " was killed at the end of its grace period, and --fail-on-killed applies"
	}
}

// regrade grades a member that is not in the tally, and adds it.
func (d *Drain) regrade(m *member) {
	wasOpen := m.status != "" && m.open()
	m.status, m.evidence = grade(m, d.hostOf(m), d.opened.Policy, d.now)
	d.scope.tally.add(m, 1)
	switch {
	case m.status != events.Stopped:
		m.provenAt = time.Time{}
	case m.provenAt.IsZero():
		m.provenAt = d.now
	}
	justStopped := wasOpen && m.evidence == events.Confirmed
	mayBeReplacedHere := m.MayReturn || m.arrival > 0
	if justStopped && mayBeReplacedHere {
		d.stayQuietFor(returnWindow)
	}
}

func (d *Drain) regradeAll() {
	for _, m := range d.scope.order {
		d.scope.tally.add(m, -1)
		d.regrade(m)
	}
}

// timePassed comes with every tick. It is stored for its own sake only if the tick carries nothing else.
type timePassed struct{ alone bool }

func (f timePassed) isNews(*Drain) bool { return f.alone }

// apply regrades, since time alone lets a workload that never had a node be presumed stopped.
func (timePassed) apply(d *Drain) {
	if d.opened.Policy.AcceptPresumed && d.scope.tally.Unverified > 0 {
		d.regradeAll()
	}
}

// stallSeen says why a running workload has not been asked to stop, or which gate holds one that has stopped.
type stallSeen struct{ *events.Stall }

func (f stallSeen) isNews(d *Drain) bool {
	m := d.scope.members[f.UID]
	if m == nil || m.stall == f.Blocker {
		return false
	}
	if m.status == events.Stopped {
		isGate := f.Workload != ""
		return isGate || f.Reason == ""
	}
	return m.status == events.Running
}

func (f stallSeen) apply(d *Drain) {
	if m := d.scope.members[f.UID]; m != nil {
		m.stall = f.Blocker
	}
}
