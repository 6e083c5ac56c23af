package fsm

import (
	"cmp"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// A drain may leave something unaccounted for that is another target's too: its machine's, its owner's, or a
// namesake's. That target's next drain must know.

// namesakeWindow is how long what a drain left counts for an owner, or for another machine of the same name.
const namesakeWindow = 24 * time.Hour

// Unaccounted reports whether a workload may still run although its record no longer says so.
func Unaccounted(w events.Workload) bool {
	wronglyStopped := w.Untracked && w.Phase == events.PhaseStopped
	return lacksRecord(&w) || w.Phase == events.PhaseLost || wronglyStopped
}

// isHidden reports whether it is unproven, and no other drain would find it on its machine.
func (m *member) isHidden() bool {
	return m.open() && m.Host != "" && (Unaccounted(m.Workload) || m.Untracked)
}

// leftStopping returns the workloads that another drain would find only while their records last, and that may still run.
func (d *Drain) leftStopping(now time.Time) []*member {
	return d.membersThat(func(m *member) bool {
		awaitsStop := m.status == events.Stopping && proofOf(m) != events.Confirmed
		if !awaitsStop || m.Host == "" || m.isHidden() {
			return false
		}
		late, _ := m.overdue(now)
		lateWhileWatched, _ := m.overdue(d.log.watchedAt)
		wasStuck := lateWhileWatched > 0 || d.hostOf(m).unreachable()
		return late == 0 || wasStuck && now.Sub(d.now) <= namesakeWindow
	})
}

// settlesInheritance reports whether an earlier drain left it unproven, and this one has its node's word.
func (m *member) settlesInheritance() bool {
	return m.inherited && m.Host != "" && !m.Untracked && m.evidence == events.Confirmed
}

// provenByAny reports whether one of the drains has confirmed the stop of a workload that another left.
func provenByAny(drains []Past, left *member) bool {
	return !left.Untracked && slices.ContainsFunc(drains, func(p Past) bool {
		m := p.Drain.scope.members[left.UID]
		return m != nil && m.settlesInheritance() && m.provenAt.After(left.vanishedAt)
	})
}

// bequest is a workload that another target's drain has left.
type bequest struct {
	events.Workload
	// If it still had its record, a watch from the position shows how it ended, for as long as the cluster remembers.
	hadRecord bool
	position  uint64
}

// LeftStopping returns what other targets' drains last saw stopping, and may be this target's. It inherits only those
// whose records have gone, since its own list tells whether each of the others is in its scope.
func (from Inheritance) LeftStopping(opened events.Opened, now time.Time) (uids []string) {
	for _, left := range from.bequests(opened, now) {
		if left.hadRecord {
			uids = append(uids, left.UID)
		}
	}
	return uids
}

// leftByOthers returns what other targets' drains could not account for of this one, and from where to watch it, or zero.
func (from Inheritance) leftByOthers(opened events.Opened, now time.Time) (inherited []events.Event, position uint64) {
	for _, other := range from.bearingOn(opened, now) {
		if loss := other.lossBearingOn(opened.Target); loss.drain != "" {
			inherited = []events.Event{loss.event()}
		}
	}
	taken := map[string]bool{}
	for _, left := range from.bequests(opened, now) {
		stillRecorded := left.hadRecord && !slices.Contains(from.Gone, left.UID)
		if stillRecorded || taken[left.UID] {
			continue
		}
		taken[left.UID] = true
		inherited = append(inherited, workloadEvent(asInherited(left.Workload)))
		if left.position > 0 {
			position = min(cmp.Or(position, left.position), left.position)
		}
	}
	return inherited, position
}

// bequests leaves out what the target's last drain has taken over already, and what has been proven since.
// Those that were seen to lose their records come first, since that is the later news.
func (from Inheritance) bequests(opened events.Opened, now time.Time) []bequest {
	last := from.lastOrEmpty()
	isDue := func(m *member) bool { return last.Drain.scope.members[m.UID] == nil && !provenByAny(from.Others, m) }
	var hidden, stopping []bequest
	for _, other := range from.bearingOn(opened, now) {
		for _, m := range other.Drain.membersThat((*member).isHidden) {
			if isDue(m) {
				hidden = append(hidden, bequest{Workload: other.asLeftTo(opened.Target, m)})
			}
		}
		for _, m := range other.Drain.leftStopping(now) {
			if isDue(m) {
				stopping = append(stopping, bequest{other.Drain.asLeft(m), true, other.Drain.log.position})
			}
		}
	}
	return slices.DeleteFunc(append(hidden, stopping...), func(left bequest) bool { return !Belongs(left.Workload, opened.Target) })
}

func (from Inheritance) lastOrEmpty() *Past { return cmp.Or(from.Last, &Past{Drain: &Drain{}}) }

func (from Inheritance) bearingOn(opened events.Opened, now time.Time) []Past {
	last := from.lastOrEmpty()
	return slices.DeleteFunc(slices.Clone(from.Others), func(p Past) bool { return !p.bearsOn(opened, last, now) })
}

// bearsOn is the rule for "must the drain that opens now allow for this one of another target?".
func (p Past) bearsOn(opened events.Opened, last *Past, now time.Time) bool {
	other := p.Drain.opened
	switch {
	case p.ID == opened.ID, p.ID == last.ID, sameTarget(other, opened):
		return false
	case other.UID != "" && !other.Site.Same(opened.Site):
		return false
	case !p.Drain.State().Ended():
		return true
	case p.Drain.now.Before(last.Drain.log.startedAt): // the last drain has allowed for it
		return false
	}
	// What an owner's drain left on a machine counts there however old it is.
	leftOnMachine := opened.Target.Kind.IsMachine() && !other.Target.Kind.IsMachine()
	return leftOnMachine || now.Sub(p.Drain.now) <= namesakeWindow
}

func sameTarget(a, b events.Opened) bool {
	sameScope := a.Target.Namespace == b.Target.Namespace && a.Target.Selector == b.Target.Selector && a.Target.Old == b.Target.Old
	return a.Target.Kind == b.Target.Kind && a.UID == b.UID && sameScope
}

// lossBearingOn returns the unanswered loss that the target inherits. Two machines share no workload, nor do two owners.
// A single pod has its own record to go by.
func (p Past) lossBearingOn(target events.Target) lossInherited {
	lost := p.lossHandedOn()
	sharesWorkloads := p.Target.Kind.IsMachine() != target.Kind.IsMachine() && target.Kind != events.KindPod
	if lost.attestation != nil || !sharesWorkloads {
		return lossInherited{}
	}
	return lost
}

func (p Past) asLeftTo(target events.Target, m *member) events.Workload {
	w := p.Drain.asLeft(m)
	// A Nomad client that has lost its ID keeps its name, and has lost track of all that it ran.
	reborn := target.Alias != "" && target.Alias == p.Drain.opened.Target.Alias
	if reborn {
		w.Host = target.Name
		w.Untracked = true
	}
	return w
}
