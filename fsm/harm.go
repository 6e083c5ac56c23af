package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// harm lists who the drain has hurt.
func (d *Drain) harm() []events.Harm {
	all := []events.Harm{}
	for _, harm := range d.harmed {
		all = append(all, harm)
	}
	return append(all, d.guardHarm()...)
}

// harmed yields each harm with its workload, and an owner's outage once. What an earlier drain did is that one's.
func (d *Drain) harmed(yield func(*member, events.Harm) bool) {
	down := map[string]bool{}
	for _, m := range d.scope.order {
		for _, harm := range d.harmTo(m) {
			isOutage := harm.Kind == events.HarmNoReadyReplica
			if isOutage && down[harm.Owner] {
				continue
			}
			down[harm.Owner] = down[harm.Owner] || isOutage
			if !yield(m, harm) {
				return
			}
		}
	}
}

func (d *Drain) harmTo(m *member) (harm []events.Harm) {
	if m.status == events.Ignored {
		return nil
	}
	add := func(kind events.HarmKind, message string) {
		harm = append(harm, events.Harm{Kind: kind, Workload: m.label(), Owner: OwnerName(m.Workload), Message: message})
	}
	if m.WasKilled() && !m.Earlier {
		add(events.HarmKilled, "was killed at the end of its grace period of "+m.Grace.String())
	}
	if d.wentBetweenDrains(m) {
		return harm
	}
	askedByThisDrain := !m.askedAt.IsZero() && !m.askedEarlier
	if askedByThisDrain && isBatch(m.Workload) {
		add(events.HarmJobCutOff, "was cut off before "+unfinished(m.Workload)+" had finished")
	}
	if m.outage {
		add(events.HarmNoReadyReplica, withNote("left "+OwnerName(m.Workload)+" with no ready replica", d.unreplaced(m)))
	}
	return harm
}

// wentBetweenDrains reports whether someone else stopped it, after an earlier drain had left it running and before this one began.
func (d *Drain) wentBetweenDrains(m *member) bool {
	const clockSlack = 2 * time.Second
	_, evictedHere := d.ledger.latest[actionKey{kind: events.ActionStop, uid: m.UID}]
	askedBefore := !m.DeletedAt.IsZero() && m.DeletedAt.Add(clockSlack).Before(m.joinedAt)
	foundGone := m.DeletedAt.IsZero() && !m.vanishedAt.IsZero()
	return m.inherited && (askedBefore || foundGone) && !evictedHere
}

// outageSeen says that a workload was asked to stop as its owner's last ready one.
type outageSeen struct{ uid string }

func (f outageSeen) isNews(d *Drain) bool {
	m := d.scope.members[f.uid]
	return m != nil && !m.outage
}

func (f outageSeen) apply(d *Drain) {
	if m := d.scope.members[f.uid]; m != nil {
		m.outage = true
	}
}
