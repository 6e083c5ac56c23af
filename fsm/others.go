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

// isLeftStopping reports whether it has yet to stop, and another drain would find it only while its record lasts.
func (m *member) isLeftStopping() bool {
	awaitsStop := m.status == events.Stopping && proofOf(m) != events.Confirmed
	return awaitsStop && m.Host != "" && !m.isHidden()
}

// mayOutlastRecord is the rule for a workload that was left stopping, and whose record went in a way that nothing tells.
// Unless it was stuck, it is past its grace period like any other that no drain watched.
func (d *Drain) mayOutlastRecord(m *member, now time.Time) bool {
	late, _ := m.overdue(now)
	lateWhileWatched, _ := m.overdue(d.log.watchedAt)
	return late == 0 || lateWhileWatched > 0 || d.hostOf(m).unreachable()
}

// isProof reports whether its node has confirmed its stop, so that no drain need wait for it again.
func (m *member) isProof() bool {
	takenForReboot := !m.inherited && !m.LostStart.IsZero() // a drain that saw more may know better
	return m.Host != "" && !m.Untracked && !takenForReboot && m.evidence == events.Confirmed
}

// provenByAny reports whether one of the drains has confirmed the stop of a workload that another left.
func provenByAny(drains []Past, left *member) bool {
	return !left.Untracked && slices.ContainsFunc(drains, func(p Past) bool {
		m := p.Drain.scope.members[left.UID]
		return m != nil && m.isProof() && m.provenAt.After(left.vanishedAt)
	})
}

// bequest is a workload that an earlier drain has left.
type bequest struct {
	by *Drain
	*member
}

// Unwatched returns what other targets' drains last saw stopping, and may be this target's, and what its own last try
// left running. Each has the revision up to which it was watched. One that still has its record is not inherited,
// since that tells whether it is in scope.
func (from Inheritance) Unwatched(opened events.Opened, now time.Time) (unwatched []events.Workload) {
	for _, left := range from.unwatched(opened, now) {
		w := left.by.asLeft(left.member)
		w.Rev = max(w.Rev, left.by.log.position)
		unwatched = append(unwatched, w)
	}
	return unwatched
}

func (from Inheritance) unwatched(opened events.Opened, now time.Time) []bequest {
	return append(from.leftStopping(opened, now), from.leftRunning(now)...)
}

func (from Inheritance) leftStopping(opened events.Opened, now time.Time) (stopping []bequest) {
	for _, other := range from.Others {
		if !from.isOfAnotherTarget(other, opened) || now.Sub(other.Drain.now) > namesakeWindow {
			continue
		}
		for _, m := range other.Drain.membersThat((*member).isLeftStopping) {
			if from.isUnsettled(m) && Belongs(m.Workload, opened.Target) {
				stopping = append(stopping, bequest{other.Drain, m})
			}
		}
	}
	return stopping
}

// leftByOthers returns what other targets' drains could not account for of this one.
func (from Inheritance) leftByOthers(opened events.Opened, now time.Time) (inherited []events.Event) {
	taken := map[string]bool{}
	for _, w := range slices.Concat(from.leftHidden(opened, now), from.goneUnproven(opened, now)) {
		if !taken[w.UID] {
			taken[w.UID] = true
			inherited = append(inherited, workloadEvent(asInherited(w)))
		}
	}
	return inherited
}

func (from Inheritance) leftHidden(opened events.Opened, now time.Time) (hidden []events.Workload) {
	for _, other := range from.Others {
		if !from.bearsOn(other, opened, now) {
			continue
		}
		for _, m := range other.Drain.membersThat((*member).isHidden) {
			w := other.asLeftTo(opened.Target, m)
			isNew := !from.lastKnewOf(other) || from.lastLeftOut(m)
			if isNew && from.isUnsettled(m) && Belongs(w, opened.Target) {
				hidden = append(hidden, w)
			}
		}
	}
	return hidden
}

// goneUnproven returns the unwatched workloads that have lost their records, and may still run.
func (from Inheritance) goneUnproven(opened events.Opened, now time.Time) (unproven []events.Workload) {
	told := byUID(from.Gone.Told)
	untold := byUID(from.Gone.Untold)
	for _, left := range from.unwatched(opened, now) {
		end, isTold := told[left.UID]
		if isTold {
			end = left.by.judgeLostContainer(end)
		}
		vanished, isUntold := untold[left.UID]
		switch {
		case isTold && Unaccounted(end):
			unproven = append(unproven, end)
		case isUntold && left.isLeftStopping() && left.by.mayOutlastRecord(left.member, now):
			unproven = append(unproven, vanished)
		}
	}
	return append(unproven, from.Gone.Suspect...)
}

func byUID(workloads []events.Workload) map[string]events.Workload {
	found := map[string]events.Workload{}
	for _, w := range workloads {
		found[w.UID] = w
	}
	return found
}

// lostByOthers returns the latest unanswered loss of events that bears on the target, if there is one.
func (from Inheritance) lostByOthers(opened events.Opened, now time.Time) (lost []events.Event) {
	for _, other := range from.Others {
		loss := other.lossBearingOn(opened.Target)
		if loss.drain != "" && from.bearsOn(other, opened, now) && !from.lastKnewOf(other) {
			lost = []events.Event{loss.event()}
		}
	}
	return lost
}

// isUnsettled reports whether no drain has proven the workload stopped since, and the target's last one has not taken it over.
func (from Inheritance) isUnsettled(left *member) bool {
	own := from.last().Drain.scope.members[left.UID]
	takenOver := own != nil && own.Phase != events.PhaseRunning && !from.lastLeftOut(left)
	return !takenOver && !provenByAny(from.Others, left)
}

func (from Inheritance) last() *Past { return cmp.Or(from.Last, &Past{Drain: &Drain{}}) }

func (from Inheritance) isOfAnotherTarget(p Past, opened events.Opened) bool {
	other := p.Drain.opened
	isOwn := p.ID == opened.ID || p.ID == from.last().ID || sameTarget(other, opened)
	elsewhere := other.UID != "" && !other.Site.Same(opened.Site)
	return !isOwn && !elsewhere
}

// bearsOn is the rule for "does what that drain could not account for bear on the one that opens now?".
func (from Inheritance) bearsOn(p Past, opened events.Opened, now time.Time) bool {
	switch {
	case !from.isOfAnotherTarget(p, opened):
		return false
	case !p.Drain.State().Ended():
		return true
	}
	// What an owner's drain left on a machine counts there however old it is.
	leftOnMachine := opened.Target.Kind.IsMachine() && !p.Drain.opened.Target.Kind.IsMachine()
	return leftOnMachine || now.Sub(p.Drain.now) <= namesakeWindow
}

// lastKnewOf reports whether the drain had ended when the target's last one began, which has then allowed for it.
func (from Inheritance) lastKnewOf(p Past) bool {
	return p.Drain.State().Ended() && p.Drain.now.Before(from.last().Drain.log.startedAt)
}

// lastLeftOut reports whether the target's last drain found a workload with a lost process to be outside its scope.
// It may be inside by now.
func (from Inheritance) lastLeftOut(left *member) bool {
	last := from.last().Drain
	own := last.scope.members[left.UID]
	return own != nil && own.Untracked && own.status == events.Ignored && !last.opened.Target.Kind.IsMachine()
}

// withoutProven drops the workloads that a service remembers to have lost their records, if a drain has proven their stops.
func (from Inheritance) withoutProven(seen []events.Event) []events.Event {
	return slices.DeleteFunc(slices.Clone(seen), func(e events.Event) bool {
		vanished := e.Workload != nil && e.Workload.Phase == events.PhaseVanished
		return vanished && provenByAny(from.Others, &member{Workload: *e.Workload})
	})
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
