package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// grade is the evidence rule: has this workload stopped, and how do we know?
func grade(m *member, h *host, policy events.Policy) (events.Status, events.Evidence) {
	switch {
	case m.Ignored != "":
		return events.Ignored, ""
	case m.Phase == events.PhaseStopped:
		return events.Stopped, events.Confirmed
	case h.vouchedOff():
		return events.Stopped, events.Attested
	case m.Phase == events.PhaseRunning:
		return events.Running, ""
	case m.Phase == events.PhaseStopping:
		return events.Stopping, ""
	case policy.AcceptPresumed && m.presumable(h):
		return events.Stopped, events.Presumed
	}
	return events.Unverified, ""
}

// presumable reports whether the record vanished and the node was alive after the whole grace period.
func (m *member) presumable(h *host) bool {
	return m.Phase == events.PhaseVanished && h != nil && h.AliveAfter.After(m.graceEnd())
}

func (m *member) graceEnd() time.Time { return m.vanishedAt.Add(time.Duration(m.Grace)) }

// host is a machine that the drain has seen.
type host struct {
	events.Host
	// attestation is the standing word that the machine is off.
	attestation *events.Statement
	attestedAt  time.Time
}

func (h *host) unreachable() bool { return h != nil && h.Unreachable }

func (h *host) vouchedOff() bool { return h.unreachable() && h.attestation != nil }

func (h *host) merged(seen *events.Host) events.Host {
	next := h.Host
	if seen.Rev >= h.Rev {
		next = *seen
	}
	if next.AliveAfter = h.AliveAfter; seen.AliveAfter.After(h.AliveAfter) {
		next.AliveAfter = seen.AliveAfter
	}
	return next
}

func (h *host) changedBy(seen *events.Host) bool {
	next := h.merged(seen)
	next.Rev = h.Rev
	return next != h.Host
}

func (d *Drain) observeHost(seen *events.Host) {
	h := d.hosts[seen.Name]
	if h == nil {
		h = &host{}
		d.hosts[seen.Name] = h
	}
	before, wasOff := h.Host, h.vouchedOff()
	h.Host = h.merged(seen)
	switch {
	case h.Fenced && !before.Fenced:
		h.attestation = &events.Statement{By: "fencing", Reason: h.Name + " is marked out of service"}
		h.attestedAt = d.now
	case before.Unreachable && !h.Unreachable, h.AliveAfter.After(h.attestedAt), before.Fenced && !h.Fenced:
		h.attestation = nil
	}
	if before.Unreachable && !h.Unreachable {
		for _, m := range d.order {
			if m.Host == h.Name && !m.vanishedAt.IsZero() {
				m.vanishedAt = d.now // only now can its node learn of the deletion, and begin the grace period
			}
		}
	}
	if wasOff != h.vouchedOff() || before.Unreachable != h.Unreachable || !h.AliveAfter.Equal(before.AliveAfter) {
		d.regradeAll()
	}
}

func (d *Drain) attest(statement events.Statement) {
	for _, name := range d.Attestable() {
		d.hosts[name].attestation, d.hosts[name].attestedAt = &statement, d.now
	}
	d.regradeAll()
}

// Attestable lists the machines that an attestation would vouch for: those that are unreachable
// and hold something unproven.
func (d *Drain) Attestable() []string {
	var names []string
	listed := map[string]bool{}
	for _, m := range d.order {
		if m.open() && d.hosts[m.Host].unreachable() && !listed[m.Host] {
			listed[m.Host] = true
			names = append(names, m.Host)
		}
	}
	return names
}
