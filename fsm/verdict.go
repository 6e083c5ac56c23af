package fsm

import (
	"cmp"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// Verdict returns where the drain stands after the events applied so far.
func (d *Drain) Verdict() events.Verdict {
	read := d.completingRead()
	verdict := events.Verdict{
		ID:             d.opened.ID,
		Cluster:        d.opened.Cluster,
		Target:         d.opened.Target,
		State:          d.State(),
		Subject:        events.Subject(d.State(), d.opened.Cluster, d.opened.Target),
		Evidence:       d.outcome.decision.Evidence,
		Reason:         d.outcome.decision.Reason,
		StartedAt:      d.log.startedAt,
		UpdatedAt:      d.now,
		EndedAt:        d.outcome.endedAt,
		Deadline:       d.opened.Deadline,
		NodeChecked:    read.NodeChecked,
		Uncounted:      read.Uncounted,
		HistoryCut:     read.HistoryCut,
		ReturnedAt:     d.absence.waitedOut(read.Return),
		Heard:          d.bestSign(),
		By:             d.opened.By,
		Actor:          d.opened.Actor,
		WatchedBy:      d.watchedBy,
		Tool:           d.target.lastTool,
		ReportedDoneAt: d.target.doneAt,
		FailedHook:     d.hooks.failed,
		Attestations:   d.attestations(),
		Policy:         d.opened.Policy,
		Counts:         d.scope.tally.Counts,
		Workloads:      d.workloadVerdicts(),
		Blockers:       d.Blockers(),
		Harm:           d.harm(),
		Owed:           d.Owed(),
	}
	if loss := d.lost.own; loss != nil {
		verdict.Damage = loss.What
	}
	verdict.Counts.Blockers = len(verdict.Blockers)
	verdict.Counts.Harm = len(verdict.Harm)
	return verdict
}

// completingRead returns the read that the drain completed on. It is empty for any other drain.
func (d *Drain) completingRead() events.Check {
	if d.State() != events.Complete || d.read.latest == nil {
		return events.Check{}
	}
	return *d.read.latest
}

func (d *Drain) workloadVerdicts() []events.WorkloadVerdict {
	all := make([]events.WorkloadVerdict, 0, len(d.scope.order))
	for _, m := range d.scope.order {
		all = append(all, events.WorkloadVerdict{
			UID:       m.UID,
			Namespace: m.Namespace,
			Name:      m.Name,
			Host:      m.Host,
			Owner:     m.Owner,
			Status:    m.status,
			Evidence:  m.evidence,
			Detail:    cmp.Or(m.Ignored, m.Detail, d.unreplaced(m)),
			Grace:     m.Grace,
			JoinedAt:  m.joinedAt,
			AskedAt:   m.askedAt,
			ProvenAt:  m.provenAt,
			Exit:      m.Exit,
		})
	}
	slices.SortStableFunc(all, func(a, b events.WorkloadVerdict) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return all
}
