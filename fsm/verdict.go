package fsm

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// Verdict returns where the drain stands after the events applied so far.
func (d *Drain) Verdict() events.Verdict {
	verdict := events.Verdict{
		ID: d.opened.ID, Cluster: d.opened.Cluster, Target: d.opened.Target,
		State: d.State(), Subject: events.Subject(d.State(), d.opened.Cluster, d.opened.Target),
		Evidence: d.decision.Evidence, Reason: d.decision.Reason,
		StartedAt: d.startedAt, UpdatedAt: d.now, EndedAt: d.endedAt, Deadline: d.opened.Deadline,
		NodeChecked: d.State() == events.Complete && d.check.NodeChecked,
		Uncounted:   d.State() == events.Complete && d.check.Uncounted,
		Heard:       d.contact(), By: d.opened.By, Tool: d.tool, ReportedDoneAt: d.reportedDoneAt,
		FailedHook: d.failedHook, Actor: d.opened.Actor, WatchedBy: d.watchedBy, Damage: d.damage(), Policy: d.opened.Policy, Counts: d.tally.Counts,
		Workloads: make([]events.WorkloadVerdict, 0, len(d.order)),
		Blockers:  d.Blockers(), Harm: d.harm(),
	}
	verdict.Counts.Blockers = len(verdict.Blockers)
	verdict.Counts.Harm = len(verdict.Harm)
	for _, m := range d.order {
		verdict.Workloads = append(verdict.Workloads, events.WorkloadVerdict{
			UID: m.UID, Namespace: m.Namespace, Name: m.Name, Host: m.Host, Owner: m.Owner,
			Status: m.status, Evidence: m.evidence, Detail: cmp.Or(m.Ignored, m.Detail, d.unreplaced(m)), Grace: m.Grace,
			JoinedAt: m.joinedAt, AskedAt: m.askedAt, ProvenAt: m.provenAt, Exit: m.Exit,
		})
	}
	slices.SortStableFunc(verdict.Workloads, func(a, b events.WorkloadVerdict) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	for _, name := range d.hostNames() {
		if h := d.hosts[name]; h.vouchedOff() && (d.tally.attested > 0 || h == d.machine()) {
			verdict.Attestations = append(verdict.Attestations, *h.attestation)
		}
	}
	for _, m := range d.order {
		if m.attestation != nil && !slices.Contains(verdict.Attestations, *m.attestation) {
			verdict.Attestations = append(verdict.Attestations, *m.attestation)
		}
	}
	if d.doubt.attestation != nil {
		verdict.Attestations = append(verdict.Attestations, *d.doubt.attestation)
	}
	return verdict
}

func (d *Drain) hostNames() []string { return slices.Sorted(maps.Keys(d.hosts)) }
