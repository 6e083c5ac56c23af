package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// A gentle drain takes a pod from its ReplicaSet, which then starts another, and evicts it once that is ready.

// routingLag is how long proxies get to learn of a replacement, before the pod that it replaces is evicted.
const routingLag = 2 * time.Second

// serves reports whether the workload is ready, for an owner that still wants replicas.
func serves(r *events.Replicas) bool { return r != nil && r.Serving && !r.Gone }

// wouldBeMissed reports whether its owner, or its owner's budget, cannot do without the workload.
func wouldBeMissed(r *events.Replicas) bool { return serves(r) && (!r.Elsewhere || r.WantsSpare) }

// needsReplacement is the rule for "must its replacement start first?".
func needsReplacement(r *events.Replicas) bool {
	return wouldBeMissed(r) && r.Surge > 0 && !r.AsksFirst
}

type replicasSeen struct{ *events.Replicas }

func (f replicasSeen) isNews(d *Drain) bool {
	m := d.scope.members[f.UID]
	if m == nil || m.status != events.Running {
		return false
	}
	return m.replicas == nil || *m.replicas != *f.Replicas
}

func (f replicasSeen) apply(d *Drain) {
	m := d.scope.members[f.UID]
	if m == nil {
		return
	}
	justReplaced := needsReplacement(m.replicas) && !needsReplacement(f.Replicas) && f.Elsewhere
	if justReplaced {
		m.replacedAt = d.now.Add(max(routingLag, time.Duration(f.MinReady)))
	}
	m.replicas = f.Replicas
}

// replacementHold is the rule for "would evicting it hurt its owner?". It has no reason if not, or if that cannot be helped.
func (d *Drain) replacementHold(m *member) events.Blocker {
	if !d.opened.Policy.Gentle || m.Controller.Kind != "ReplicaSet" {
		return events.Blocker{}
	}
	r := m.replicas
	notReady := func(message string) events.Blocker {
		return events.Blocker{Reason: events.ReasonReplacementNotReady, Subject: r.Owner, Message: message}
	}
	switch {
	case r == nil:
		return events.Blocker{Reason: events.ReasonRunning, Message: aboutToStop}
	case r.Fault != "":
		return notReady("keeps running, since allclear cannot tell whether it is its owner's last ready replica: " + r.Fault)
	case r.AsksFirst && serves(r):
		return events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: r.Budget, Message: "budget " + r.Budget +
			" allows no disruption however many replicas run, which means \"ask first\"; ask its owner to relax it"}
	case needsReplacement(r):
		return notReady(d.explainReplacement(m))
	case d.now.Before(m.replacedAt):
		return notReady("its replacement is ready, and it serves until " + m.replacedAt.Format(time.RFC3339) + " so that traffic can move")
	}
	return events.Blocker{}
}

func (d *Drain) explainReplacement(m *member) string {
	r := m.replicas
	what := "keeps serving until a replacement is ready elsewhere"
	if r.Elsewhere {
		what = "keeps serving until budget " + r.Budget + " has a spare replica"
	}
	switch try := d.ledger.latest[actionKey{kind: events.ActionDetach, uid: m.UID}]; {
	case try.Stage == events.ActionFailed:
		return what + "; it could not be taken from its ReplicaSet: " + try.Detail
	case d.scope.landed[m.Owner] && !r.Elsewhere:
		return what + "; a replacement has landed on this node, so take the nodeName, or the toleration of a cordon, out of its Deployment"
	}
	return withNote(what, r.Trouble)
}

// goesAsUnready reports whether a replacementHold would keep the workload if it served.
func (d *Drain) goesAsUnready(m *member) bool {
	if m.replicas == nil || m.replicas.Serving {
		return false
	}
	recovered := *m
	recovered.replicas = new(*m.replicas)
	recovered.replicas.Serving = true
	return d.replacementHold(&recovered).Reason != ""
}

// evictable reports whether the workload runs, and neither the policy nor its own marks keep it so.
func (d *Drain) evictable(m *member) bool {
	return m.status == events.Running && m.Protected == "" && !PreferenceOf(m.Workload).waitsAt(d.now)
}

// awaitsReplacement reports whether any workload is held only for its owner's sake.
func (d *Drain) awaitsReplacement() bool {
	for _, m := range d.scope.order {
		if d.evictable(m) && d.replacementHold(m).Reason != "" {
			return true
		}
	}
	return false
}

// toDetach returns the workloads to take from their owners now, whatever their wave, within each owner's surge.
func (d *Drain) toDetach() (detach []events.Workload) {
	if !d.opened.Policy.Gentle {
		return nil
	}
	surging := map[string]int{}
	for _, m := range d.scope.order {
		if m.status != events.Running || m.DetachedBy == "" {
			continue
		}
		if m.replicas != nil {
			surging[m.replicas.Owner]++
		}
		if m.DetachedBy != d.opened.ID && d.evictable(m) { // an earlier drain left it so, and this one must answer for it
			detach = append(detach, m.Workload)
		}
	}
	for _, m := range d.scope.order {
		wanted := m.DetachedBy == "" && needsReplacement(m.replicas) && d.evictable(m)
		if !wanted {
			continue
		}
		surging[m.replicas.Owner]++
		if surging[m.replicas.Owner] <= m.replicas.Surge {
			detach = append(detach, m.Workload)
		}
	}
	return detach
}

// unreplaced says why a gentle drain evicts the workload with no replacement started first, where that could matter.
func (d *Drain) unreplaced(m *member) string {
	if d.opened.Policy.Gentle && wouldBeMissed(m.replicas) && m.replicas.Single != "" {
		return "not replaced first, because " + m.replicas.Single
	}
	return ""
}
