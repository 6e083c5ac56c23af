package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// routingLag is how long proxies get to learn of a replacement, before the pod that it replaces is evicted.
const routingLag = 2 * time.Second

// wave orders evictions. One begins only when all before it are proven stopped.
type wave struct {
	last     bool
	order    int
	priority int32
}

func (d *Drain) waveOf(m *member) wave {
	if !d.opened.Policy.Gentle {
		return wave{last: m.Last}
	}
	return wave{m.Last, WishOf(m.Workload).Order, m.Marks.Priority}
}

func (w wave) compare(other wave) int {
	if w.last != other.last {
		if w.last {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(w.order, other.order), cmp.Compare(w.priority, other.priority))
}

// currentWave returns the first open workload of the earliest wave that has one, or nil.
func (d *Drain) currentWave() (first *member) {
	var earliest wave
	for _, m := range d.order {
		if !m.open() {
			continue
		}
		if its := d.waveOf(m); first == nil || its.compare(earliest) < 0 {
			first = m
			earliest = its
		}
	}
	return first
}

// needsReplacement is the rule for "must its replacement start first?".
func needsReplacement(r *events.Replicas) bool {
	return r != nil && r.Serving && !r.Gone && r.Surge > 0 && !r.AsksFirst && (!r.Elsewhere || r.WantsSpare)
}

func (d *Drain) observeReplicas(seen *events.Replicas) {
	m := d.members[seen.UID]
	if m == nil {
		return
	}
	if needsReplacement(m.replicas) && !needsReplacement(seen) && seen.Elsewhere {
		m.replacedAt = d.now.Add(max(routingLag, time.Duration(seen.MinReady)))
	}
	m.replicas = seen
}

// replacementHold is the rule for "would evicting it hurt its owner?". It has no reason if not, or if that cannot be helped.
func (d *Drain) replacementHold(m *member) events.Blocker {
	r := m.replicas
	if !d.opened.Policy.Gentle || m.Controller.Kind != "ReplicaSet" {
		return events.Blocker{}
	}
	hold := events.Blocker{Reason: events.ReasonReplacementNotReady, Subject: cmp.Or(r, &events.Replicas{Owner: m.Owner}).Owner}
	switch {
	case r == nil:
		return events.Blocker{Reason: events.ReasonRunning, Message: aboutToStop}
	case r.Fault != "":
		hold.Message = "keeps running, since allclear cannot tell whether it is its owner's last ready replica: " + r.Fault
	case r.AsksFirst && r.Serving && !r.Gone:
		hold = events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: r.Budget, Message: "budget " + r.Budget +
			" allows no disruption however many replicas run, which means \"ask first\"; ask its owner to relax it"}
	case needsReplacement(r):
		hold.Message = "keeps serving until a replacement is ready elsewhere"
		if r.Elsewhere {
			hold.Message = "keeps serving until budget " + r.Budget + " has a spare replica"
		}
		if last := d.actions[actionKey{events.ActionDetach, m.UID}]; last.Stage == events.ActionFailed {
			hold.Message += "; it could not be taken from its ReplicaSet: " + last.Detail
		} else if d.landed[m.Owner] && !r.Elsewhere {
			hold.Message += "; a replacement has landed on this node, so take the nodeName, or the toleration of a cordon, out of its Deployment"
		} else {
			hold.Message = withNote(hold.Message, r.Trouble)
		}
	case d.now.Before(m.replacedAt):
		hold.Message = "its replacement is ready, and it serves until " + m.replacedAt.Format(time.RFC3339) + " so that traffic can move"
	default:
		return events.Blocker{}
	}
	return hold
}

// goesAsUnready reports whether a replacementHold would keep the workload if it served.
func (d *Drain) goesAsUnready(m *member) bool {
	if m.replicas == nil || m.replicas.Serving {
		return false
	}
	recovered := *m
	facts := *m.replicas
	recovered.replicas = &facts
	facts.Serving = true
	return d.replacementHold(&recovered).Reason != ""
}

// evictionHold returns what keeps a running workload from being asked to stop now. Current is the currentWave.
func (d *Drain) evictionHold(m, current *member) events.Blocker {
	gentle := d.opened.Policy.Gentle
	if hold := WishOf(m.Workload).hold(m.Owner, d.now); gentle && hold.Reason != "" {
		return hold
	}
	if hold := d.replacementHold(m); hold.Reason != "" {
		return hold
	}
	switch {
	case current == nil || d.waveOf(current).compare(d.waveOf(m)) >= 0:
		return events.Blocker{}
	case !gentle:
		return events.Blocker{Reason: events.ReasonRunning, Message: "is asked to stop last, once the others have"}
	}
	its := d.waveOf(m)
	return events.Blocker{Reason: events.ReasonDrainOrder, Message: fmt.Sprintf(
		"has order %d and priority %d, and is evicted once the pods before it have stopped", its.order, its.priority)}
}

// toDetach returns the workloads to take from their owners now, whatever their wave, and whether any still waits for a replacement.
func (d *Drain) toDetach() (detach []events.Workload, awaited bool) {
	if !d.opened.Policy.Gentle {
		return nil, false
	}
	extra := map[string]int{}
	var wanting []*member
	for _, m := range d.order {
		if m.status != events.Running {
			continue
		}
		if m.DetachedBy != "" && m.replicas != nil {
			extra[m.replicas.Owner]++
		}
		if WishOf(m.Workload).hold("", d.now).Reason != "" || m.Protected != "" {
			continue
		}
		awaited = awaited || d.replacementHold(m).Reason != ""
		if m.DetachedBy != "" && m.DetachedBy != d.opened.ID {
			detach = append(detach, m.Workload) // an earlier drain left it so, and this one must answer for it
		} else if m.DetachedBy == "" && needsReplacement(m.replicas) {
			wanting = append(wanting, m)
		}
	}
	for _, m := range wanting {
		extra[m.replicas.Owner]++
		if extra[m.replicas.Owner] <= m.replicas.Surge {
			detach = append(detach, m.Workload)
		}
	}
	return detach, awaited
}

// unreplaced says why a gentle drain evicts the workload with no replacement started first, where that could matter.
func (d *Drain) unreplaced(m *member) string {
	if r := m.replicas; d.opened.Policy.Gentle && r != nil && r.Serving && !r.Gone && r.Single != "" && (!r.Elsewhere || r.WantsSpare) {
		return "not replaced first, because " + r.Single
	}
	return ""
}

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

// Rehearse returns the steps of a drain that found these running workloads and facts, and who it would hurt.
func Rehearse(policy events.Policy, running []events.Workload, facts []events.Replicas, now time.Time) (steps []Step, harm []events.Harm) {
	d := Drain{opened: events.Opened{Terms: events.Terms{Policy: policy}}, now: now, members: map[string]*member{}}
	for _, w := range running {
		d.join(&w).status = events.Running
	}
	for i := range facts {
		d.observeReplicas(&facts[i])
	}
	slices.SortStableFunc(d.order, func(a, b *member) int { return d.waveOf(a).compare(d.waveOf(b)) })
	number := 0
	down := map[string]bool{}
	for i, m := range d.order {
		if i == 0 || d.waveOf(d.order[i-1]) != d.waveOf(m) {
			number++
		}
		step := Step{Workload: m.label(), Wave: number, Treatment: Evict, Note: d.unreplaced(m)}
		hold := d.evictionHold(m, nil)
		r := m.replicas
		switch {
		case hold.Reason == events.ReasonJobRunning || hold.Reason == events.ReasonDoNotDisrupt:
			step.Treatment = Wait
			step.Hold = &hold
		case hold.Reason == events.ReasonReplacementNotReady && needsReplacement(r):
			step.Treatment = ReplaceFirst
		case hold.Reason != "":
			step.Hold = &hold
		case isBatch(m.Workload):
			harm = append(harm, events.Harm{Kind: events.HarmJobCutOff, Workload: m.label(), Owner: m.Owner,
				Message: "would be cut off before " + unfinished(m.Workload) + " has finished"})
		case r != nil && r.Serving && !r.Elsewhere && !r.Gone && !down[r.Owner]:
			down[r.Owner] = true
			harm = append(harm, events.Harm{Kind: events.HarmNoReadyReplica, Workload: m.label(), Owner: r.Owner,
				Message: withNote("would leave "+r.Owner+" with no ready replica", step.Note)})
		}
		steps = append(steps, step)
	}
	return steps, harm
}
