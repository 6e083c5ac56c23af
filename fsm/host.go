package fsm

import (
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// host is a machine that the drain has seen.
type host struct {
	events.Host
	// first is how the drain first saw it.
	first events.Host
	// attestation is the standing word that the machine is off.
	attestation *events.Statement
	attestedAt  time.Time
	// attestedSilent is set when that word was given for a machine that the drain could not hear,
	// though its orchestrator had yet to call it unreachable.
	attestedSilent bool
}

func (h *host) unreachable() bool { return h != nil && h.Unreachable }

func (h *host) vouchedOff() bool {
	return h != nil && h.attestation != nil && (h.Unreachable || h.attestedSilent)
}

func (h *host) voidAttestation() {
	h.attestation = nil
	h.attestedSilent = false
}

func (h *host) merged(seen *events.Host) events.Host {
	next := h.Host
	if seen.Rev >= h.Rev {
		next = *seen
	}
	next.AliveAfter = h.AliveAfter
	if seen.AliveAfter.After(h.AliveAfter) {
		next.AliveAfter = seen.AliveAfter
	}
	return next
}

func (h *host) changedBy(seen *events.Host) bool {
	next := h.merged(seen)
	next.Rev = h.Rev
	return next != h.Host || h.attestation != nil && !seen.AliveAfter.IsZero()
}

func (d *Drain) observeHost(seen *events.Host) {
	h := d.hosts[seen.Name]
	if h == nil {
		h = &host{first: *seen}
		d.hosts[seen.Name] = h
	}
	before := h.Host
	wasOff := h.vouchedOff()
	h.Host = h.merged(seen)
	switch {
	case h.Fenced && !before.Fenced:
		h.attestation = &events.Statement{By: "fencing", Reason: h.Name + " is marked out of service"}
		h.attestedAt = d.now
	case before.Unreachable && !h.Unreachable, before.Fenced && !h.Fenced, d.aliveSinceAttestation(h, seen):
		h.voidAttestation()
	}
	if before.Unreachable && !h.Unreachable {
		for _, m := range d.order {
			if m.Host == h.Name && !m.vanishedAt.IsZero() {
				m.vanishedAt = d.now
				m.vanishedN = d.count // only now can its node learn of the deletion, and begin the grace period
			}
		}
	}
	if wasOff != h.vouchedOff() || before.Unreachable != h.Unreachable || before.BootID != h.BootID || !h.AliveAfter.Equal(before.AliveAfter) {
		d.regradeAll()
	}
}

// aliveSinceAttestation goes by the order of the log, since the two may be timed by different clocks.
func (d *Drain) aliveSinceAttestation(h *host, seen *events.Host) bool {
	if d.rules == firstRules {
		return h.AliveAfter.After(h.attestedAt)
	}
	return !seen.AliveAfter.IsZero()
}

func (d *Drain) attest(statement events.Statement) {
	for m, name := range d.attestableNames() {
		if statement.Workload == "" || statement.Workload == name || statement.Workload == m.UID {
			m.attestation = &statement
		}
	}
	if d.doubting() && statement.Workload == LostRecords {
		d.doubt.attestation = &statement
	}
	for _, name := range d.Attestable() {
		if h := d.hosts[name]; statement.Workload == "" {
			h.attestation = &statement
			h.attestedAt = d.now
			h.attestedSilent = !h.Unreachable
		}
	}
	d.regradeAll()
}

// attestable reports whether only a person can say that the workload has gone, although its node is up.
func (m *member) attestable() bool { return m.Untracked && m.status == events.Unverified }

// attestableNames returns what an attestation calls each such workload: its name, or its UID where another
// of them has that name, as a system job's allocations do.
func (d *Drain) attestableNames() map[*member]string {
	names := map[*member]string{}
	bearers := map[string]int{}
	for _, m := range d.order {
		if m.attestable() {
			names[m] = m.label()
			bearers[m.label()]++
		}
	}
	for m, name := range names {
		if bearers[name] > 1 {
			names[m] = m.UID
		}
	}
	return names
}

// Attestable lists the machines that an attestation would vouch for: those that are unreachable
// and hold something unproven, and a drained machine that is unreachable or cannot be heard.
func (d *Drain) Attestable() []string {
	var names []string
	if h := d.machine(); h != nil && !h.vouchedOff() && (h.Unreachable || d.silentAtLastCheck()) {
		names = append(names, h.Name)
	}
	for _, m := range d.order {
		if m.open() && d.hosts[m.Host].unreachable() && !slices.Contains(names, m.Host) {
			names = append(names, m.Host)
		}
	}
	return names
}

// AttestableWorkloads lists the workloads that an attestation would vouch for: those that their
// node's agent has lost track of, and those that an earlier drain's lost events may have shown.
func (d *Drain) AttestableWorkloads() []string {
	labels := slices.Sorted(maps.Values(d.attestableNames()))
	if d.doubting() {
		labels = append(labels, LostRecords)
	}
	return labels
}
