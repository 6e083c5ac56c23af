package fsm

import "github.com/allclear-io/allclear/events"

// harm lists who the drain has hurt. What an earlier drain did is that one's.
func (d *Drain) harm() []events.Harm {
	harm := []events.Harm{}
	down := map[string]bool{}
	for _, m := range d.scope.order {
		if m.status == events.Ignored {
			continue
		}
		owner := OwnerName(m.Workload)
		add := func(kind events.HarmKind, message string) {
			harm = append(harm, events.Harm{Kind: kind, Workload: m.label(), Owner: owner, Message: message})
		}
		if m.WasKilled() && !m.Earlier {
			add(events.HarmKilled, "was killed at the end of its grace period of "+m.Grace.String())
		}
		askedByThisDrain := !m.askedAt.IsZero() && !m.askedEarlier
		if askedByThisDrain && isBatch(m.Workload) {
			add(events.HarmJobCutOff, "was cut off before "+unfinished(m.Workload)+" had finished")
		}
		if m.outage && !down[owner] {
			down[owner] = true
			add(events.HarmNoReadyReplica, withNote("left "+owner+" with no ready replica", d.unreplaced(m)))
		}
	}
	return harm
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
