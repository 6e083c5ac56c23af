package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// grade is the evidence rule: has this workload stopped, and how do we know?
func grade(m *member, h *host, policy events.Policy, now time.Time) (events.Status, events.Evidence) {
	switch {
	case m.Ignored != "":
		return events.Ignored, ""
	case m.Phase == events.PhaseStopped && !m.Untracked, m.endedWithBoot(h):
		return events.Stopped, events.Confirmed
	case h.vouchedOff():
		return events.Stopped, events.Attested
	case m.Phase == events.PhaseRunning:
		return events.Running, ""
	case m.Phase == events.PhaseStopping:
		return events.Stopping, ""
	case m.attestation != nil:
		return events.Stopped, events.Attested
	case policy.AcceptPresumed && m.presumable(h, now):
		return events.Stopped, events.Presumed
	}
	return events.Unverified, ""
}

// endedWithBoot reports whether the machine has restarted since the workload was told to go, or was lost.
func (m *member) endedWithBoot(h *host) bool {
	silent := m.Phase == events.PhaseVanished || m.Phase == events.PhaseLost || m.Phase == events.PhaseStopped
	return silent && m.LastBoot != "" && h != nil && h.BootID != "" && h.BootID != m.LastBoot
}

// presumable reports whether the record vanished and the node was alive after the whole grace period.
// One that was never seen on a node has only the grace period.
func (m *member) presumable(h *host, now time.Time) bool {
	switch {
	case m.Phase != events.PhaseVanished || m.Untracked:
		return false
	case m.Host == "":
		return !now.Before(m.graceEnd())
	}
	return h != nil && h.AliveAfter.After(m.graceEnd())
}

func (m *member) graceEnd() time.Time { return m.vanishedAt.Add(time.Duration(m.Grace)) }
