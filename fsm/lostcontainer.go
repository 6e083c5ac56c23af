package fsm

import (
	"cmp"

	"github.com/allclear-io/allclear/events"
)

// judgeLostContainer is the rule for "may a container that its runtime lost still run?". A reboot leaves
// the same record, so it may only if the drain saw it lost, or its node has been ready ever since it started.
func (d *Drain) judgeLostContainer(w events.Workload) events.Workload {
	if w.LostStart.IsZero() {
		return w
	}
	m := d.members[w.UID]
	h := cmp.Or(d.hosts[w.Host], &host{})
	seenLost := m != nil && (m.Untracked || !m.Inherited && m.Rev > 0 && w.LostStart.After(m.LostStart))
	if steady := !h.first.ReadySince.IsZero() && !h.first.ReadySince.After(w.LostStart); w.Untracked || seenLost || steady {
		w.Untracked = true
		if m == nil || m.LastBoot == "" {
			w.LastBoot = cmp.Or(w.LastBoot, h.first.BootID)
		}
	} else if w.Phase == events.PhaseStopped {
		w.HistoryCut = true
	}
	if w.Untracked && w.Phase != events.PhaseRunning && w.Phase != events.PhaseStopping {
		w.Detail = "its node's container runtime lost one of its containers, whose process may run on"
	}
	return w
}
