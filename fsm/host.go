package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// host is a machine that the drain has seen. Its methods take nil for one that it has not.
type host struct {
	events.Host
	// first is how the drain first saw it.
	first events.Host
	// attestation is the standing statement that the machine is off. Any sign of life voids it.
	attestation *events.Statement
	attestedAt  time.Time
	// attestedSilent is set when that was said of a machine that the drain could not hear,
	// though its orchestrator had yet to call it unreachable.
	attestedSilent bool
}

func (h *host) unreachable() bool { return h != nil && h.Unreachable }

func (h *host) attested() bool { return h != nil && h.attestation != nil }

// vouchedOff reports whether the machine counts as off. That takes both a statement and its silence.
func (h *host) vouchedOff() bool { return h.attested() && (h.Unreachable || h.attestedSilent) }

func (h *host) voidAttestation() {
	h.attestation = nil
	h.attestedSilent = false
}

// merged returns what is known once the observation is taken. A heartbeat counts whatever its revision.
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

// gradesAs reports whether its workloads have the same grades as under the other's state.
func (h *host) gradesAs(other *host) bool {
	sameReach := h.Unreachable == other.Unreachable && h.vouchedOff() == other.vouchedOff()
	return sameReach && h.BootID == other.BootID && h.AliveAfter.Equal(other.AliveAfter)
}

// amendedHost lets a heartbeat end no grace period while its machine is called unreachable. Those begin anew once it is back.
func (d *Drain) amendedHost(seen events.Host) events.Host {
	if d.scope.hosts[seen.Name].unreachable() && seen.AliveAfter.After(d.log.startedAt) {
		seen.AliveAfter = d.log.startedAt
	}
	return seen
}

type hostSeen struct{ *events.Host }

func (f hostSeen) isNews(d *Drain) bool {
	h := d.scope.hosts[f.Name]
	if h == nil {
		return true
	}
	next := h.merged(f.Host)
	next.Rev = h.Rev
	voidsAttestation := h.attested() && f.isHeartbeat()
	return next != h.Host || voidsAttestation
}

func (f hostSeen) isHeartbeat() bool { return !f.AliveAfter.IsZero() }

func (f hostSeen) apply(d *Drain) {
	h := d.scope.hosts[f.Name]
	if h == nil {
		h = &host{first: *f.Host}
		d.scope.hosts[f.Name] = h
	}
	before := *h
	h.Host = h.merged(f.Host)
	returned := before.Unreachable && !h.Unreachable
	unfenced := before.Fenced && !h.Fenced
	switch {
	case h.Fenced && !before.Fenced:
		h.attestation = &events.Statement{By: "fencing", Reason: h.Name + " is marked out of service"}
		h.attestedAt = d.now
	case returned, unfenced, f.showsLifeSinceAttestation(d, h):
		h.voidAttestation()
	}
	if returned {
		d.restartGracePeriods(h.Name)
	}
	if !h.gradesAs(&before) {
		d.regradeAll()
	}
}

// showsLifeSinceAttestation goes by the order of the log, since the two may be timed by different clocks.
func (f hostSeen) showsLifeSinceAttestation(d *Drain, h *host) bool {
	if d.log.rules == firstRules {
		return h.AliveAfter.After(h.attestedAt)
	}
	return f.isHeartbeat()
}

// restartGracePeriods follows a machine's return. Only now can it learn of a deletion, and begin the grace period.
func (d *Drain) restartGracePeriods(host string) {
	for _, m := range d.scope.order {
		if m.Host == host && !m.vanishedAt.IsZero() {
			d.noteVanished(m)
		}
	}
}
