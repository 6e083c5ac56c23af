package fsm

import (
	"maps"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// attested is a person's statement that a machine is off, or that a lost process has gone.
// It counts only for what is attestable when it is made.
type attested events.Statement

func (attested) isNews(*Drain) bool { return true }

func (f attested) apply(d *Drain) {
	statement := new(events.Statement(f))
	for m, name := range d.attestableNames() {
		if f.covers(name) || f.covers(m.UID) {
			m.attestation = statement
		}
	}
	if f.Workload == LostRecords && d.lost.unanswered() {
		d.lost.inherited.attestation = statement
	}
	if d.unrecordedWorkIsAttestable() && f.covers(unrecordedWork) {
		d.absence.attestation = statement
	}
	if f.Workload == "" {
		d.attestMachines(statement)
	}
	d.regradeAll()
}

// covers reports whether the statement names that workload, or none and so all.
func (f attested) covers(name string) bool { return f.Workload == "" || f.Workload == name }

func (d *Drain) attestMachines(statement *events.Statement) {
	for _, name := range d.Attestable() {
		h := d.scope.hosts[name]
		h.attestation = statement
		h.attestedAt = d.now
		h.attestedSilent = !h.Unreachable
	}
}

func (d *Drain) attestCommand() string { return "allclear attest " + d.opened.ID + " --reason TEXT" }

// attestable reports whether only a person can say that the workload has gone, although its node is up.
func (m *member) attestable() bool { return m.Untracked && m.status == events.Unverified }

// attestableNames returns what an attestation calls each such workload: its name, or its UID where another
// of them has that name, as a system job's allocations do.
func (d *Drain) attestableNames() map[*member]string {
	names := map[*member]string{}
	bearers := map[string]int{}
	for _, m := range d.scope.order {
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
	if machine := d.machine(); machine != nil && !machine.vouchedOff() {
		if machine.Unreachable || d.silentAtLastRead() {
			names = append(names, machine.Name)
		}
	}
	for _, m := range d.scope.order {
		if m.open() && d.hostOf(m).unreachable() && !slices.Contains(names, m.Host) {
			names = append(names, m.Host)
		}
	}
	return names
}

// AttestableWorkloads lists the workloads that an attestation would vouch for: those that their
// node's agent has lost track of or may hold without a record, and those that an earlier drain's lost events may have shown.
func (d *Drain) AttestableWorkloads() []string {
	labels := slices.Sorted(maps.Values(d.attestableNames()))
	if d.unrecordedWorkIsAttestable() {
		labels = append(labels, unrecordedWork)
	}
	if d.lost.unanswered() {
		labels = append(labels, LostRecords)
	}
	return labels
}

// attestations returns those that the verdict rests on.
func (d *Drain) attestations() (all []events.Statement) {
	for _, h := range d.scope.sortedHosts() {
		reliedOn := d.scope.tally.attested > 0 || h == d.machine()
		if h.vouchedOff() && reliedOn {
			all = append(all, *h.attestation)
		}
	}
	for _, m := range d.scope.order {
		if m.attestation != nil && !slices.Contains(all, *m.attestation) {
			all = append(all, *m.attestation)
		}
	}
	if statement := d.absence.attestation; statement != nil && !slices.Contains(all, *statement) {
		all = append(all, *statement)
	}
	if statement := d.lost.inherited.attestation; statement != nil {
		all = append(all, *statement)
	}
	return all
}
