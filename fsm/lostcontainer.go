package fsm

import (
	"cmp"
	"time"

	"github.com/allclear-io/allclear/events"
)

// judgeLostContainer is the rule for "may a container that its runtime lost still run?". A reboot leaves
// the same record, so it may only if the drain saw it lost, or its node has been ready ever since it started.
func (d *Drain) judgeLostContainer(w events.Workload) events.Workload {
	if w.LostStart.IsZero() {
		return w
	}
	m := d.scope.members[w.UID]
	firstSeen := cmp.Or(d.scope.hosts[w.Host], &host{}).first
	mayRun := w.Untracked || m.wasSeenToLose(w.LostStart) || readySince(firstSeen, w.LostStart)
	if !mayRun {
		w.HistoryCut = w.HistoryCut || w.Phase == events.PhaseStopped
		return w
	}
	w.Untracked = true
	if m == nil || m.LastBoot == "" {
		w.LastBoot = cmp.Or(w.LastBoot, firstSeen.BootID)
	}
	if w.Phase != events.PhaseRunning && w.Phase != events.PhaseStopping {
		w.Detail = "its node's container runtime lost one of its containers, whose process may run on"
	}
	return w
}

// wasSeenToLose reports whether the container that started then was lost since a drain first saw it. It takes nil.
func (m *member) wasSeenToLose(started time.Time) bool {
	if m == nil {
		return false
	}
	// What an earlier drain saw counts too if that noted the boot, since a reboot then shows.
	watched := m.Rev > 0 && (!m.Inherited || m.LastBoot != "")
	lostSince := watched && started.After(m.LostStart)
	return m.Untracked || lostSince
}

func readySince(h events.Host, moment time.Time) bool {
	return !h.ReadySince.IsZero() && !h.ReadySince.After(moment)
}
