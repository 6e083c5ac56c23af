package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Step is what a drain would do with one workload.
type Step struct {
	Workload string `json:"workload"`
	// Wave counts from 1.
	Wave      int       `json:"wave"`
	Treatment Treatment `json:"treatment"`
	// Hold is what it would be held by at first, and Note why it is not replaced first.
	Hold *events.Blocker `json:"hold,omitempty"`
	Note string          `json:"note,omitempty"`
}

// Rehearse returns the steps of a drain that found these running workloads and facts, and who it would hurt if
// no budget held an eviction back.
func Rehearse(policy events.Policy, running []events.Workload, facts []events.Replicas, now time.Time) (steps []Step, harm []events.Harm) {
	d := Drain{now: now, scope: newScope()}
	d.opened.Policy = policy
	d.target.Excluded = true // that comes before all steps
	for i := range running {
		m := d.admit(&running[i])
		m.status = events.Running
	}
	for i := range facts {
		replicasSeen{&facts[i]}.apply(&d)
	}
	order := d.scope.order
	slices.SortStableFunc(order, func(a, b *member) int { return d.waveOf(a).compare(d.waveOf(b)) })
	var wave int
	down := map[string]bool{}
	for i, m := range order {
		if i == 0 || d.waveOf(order[i-1]) != d.waveOf(m) {
			wave++
		}
		step := d.stepFor(m, wave)
		steps = append(steps, step)
		if step.Treatment == Evict && step.Hold == nil {
			harm = append(harm, harmOfEvicting(m, step.Note, down)...)
		}
	}
	return steps, harm
}

func (d *Drain) stepFor(m *member, wave int) Step {
	step := Step{Workload: m.label(), Wave: wave, Treatment: Evict, Note: d.unreplaced(m)}
	switch hold := d.evictionHold(m, nil); {
	case hold.Reason == events.ReasonJobRunning || hold.Reason == events.ReasonDoNotDisrupt:
		step.Treatment = Wait
		step.Hold = &hold
	case hold.Reason == events.ReasonReplacementNotReady && needsReplacement(m.replicas):
		step.Treatment = ReplaceFirst
	case hold.Reason != "":
		step.Hold = &hold
	}
	return step
}

// harmOfEvicting names each owner's outage once, and adds it to those that are down.
func harmOfEvicting(m *member, note string, down map[string]bool) []events.Harm {
	switch r := m.replicas; {
	case isBatch(m.Workload):
		return []events.Harm{{Kind: events.HarmJobCutOff, Workload: m.label(), Owner: m.Owner,
			Message: "would be cut off before " + unfinished(m.Workload) + " has finished"}}
	case serves(r) && !r.Elsewhere && !down[r.Owner]:
		down[r.Owner] = true
		return []events.Harm{{Kind: events.HarmNoReadyReplica, Workload: m.label(), Owner: r.Owner,
			Message: withNote("would leave "+r.Owner+" with no ready replica", note)}}
	}
	return nil
}
