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
	return wouldBeMissed(r) && r.Surge > 0 && !budgetForbids(r)
}

// budgetForbids reports whether no replacement would get the workload past its budget.
func budgetForbids(r *events.Replicas) bool { return serves(r) && (r.AsksFirst || r.Unmeetable) }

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
	wasSurplus := m.replicas != nil && m.replicas.Surplus
	if m.DetachedBy != "" && f.Surplus && !wasSurplus {
		d.noteVainTry(f.Owner)
	}
	m.replicas = f.Replicas
}

// replacementHold is the rule for "would evicting it hurt its owner?". It has no reason if not, or if that cannot be helped.
func (d *Drain) replacementHold(m *member) events.Blocker {
	if !d.gentle() || m.Controller.Kind != "ReplicaSet" {
		return events.Blocker{}
	}
	r := m.replicas
	notReady := func(message string) events.Blocker {
		return events.Blocker{Reason: events.ReasonReplacementNotReady, Subject: r.Owner, Message: message}
	}
	switch {
	case r == nil:
		return events.Blocker{Reason: events.ReasonRunning, Message: aboutToStop}
	case budgetForbids(r) && !d.goesAsAsked(m):
		return events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: r.Budget, Message: explainBudget(r)}
	case m.DetachedBy != "" && d.isToGo(m) && !d.staysDetached(m):
		return notReady(withNote("is being put back under its ReplicaSet", d.ledger.faultOf(events.ActionDetach, m.UID)))
	case d.goesAsAsked(m):
		return events.Blocker{}
	case r.Fault != "":
		return notReady("keeps running, since allclear cannot tell whether it is its owner's last ready replica: " + r.Fault + wayPast(r))
	case needsReplacement(r):
		return notReady(d.explainReplacement(m) + wayPast(r))
	case d.now.Before(m.replacedAt):
		return notReady("its replacement is ready, and it serves until " + m.replacedAt.Format(time.RFC3339) + " so that traffic can move")
	}
	return events.Blocker{}
}

// wayPast names the budget too, since the mark does not get round that.
func wayPast(r *events.Replicas) string {
	if r.Budget != "" {
		return "; to stop it with no replacement, relax budget " + r.Budget + ", and " + markToEvict
	}
	return "; to stop it with no replacement, " + markToEvict
}

// goesAsAsked reports whether its marks ask for its eviction, with no replacement first. Its budget still applies.
func (d *Drain) goesAsAsked(m *member) bool { return PreferenceOf(m.Workload).asksForEviction() }

func explainBudget(r *events.Replicas) string {
	if r.AsksFirst {
		return "budget " + r.Budget + " allows no disruption however many replicas run, which means \"ask first\"; ask its owner to relax it"
	}
	return "budget " + r.Budget + " needs more pods than " + r.Owner + " has, so even a spare replica would not free it; add replicas, or relax the budget"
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
	case m.MayReturn && d.scope.vain[r.Owner].count > 0:
		return what + "; a replacement has landed on this node, or on another closed one, so take the nodeName, or the toleration of a cordon, out of its Deployment"
	case r.Surplus:
		return what + "; its ReplicaSet has more pods than it wants, and has yet to remove one"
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

// evictable reports whether the workload runs and is to go, and neither the policy nor its own marks keep it.
func (d *Drain) evictable(m *member) bool {
	isKept := m.Protected != "" || PreferenceOf(m.Workload).waitsAt(d.now)
	return m.status == events.Running && d.isToGo(m) && !isKept
}

// unreplaced says why a gentle drain evicts the workload with no replacement started first, where that could matter.
func (d *Drain) unreplaced(m *member) string {
	switch {
	case !d.gentle() || !wouldBeMissed(m.replicas):
		return ""
	case m.replicas.Single != "":
		return "not replaced first, because " + m.replicas.Single
	case d.goesAsAsked(m):
		return "not replaced first, because " + PreferenceOf(m.Workload).Mark + " asks for its eviction"
	}
	return ""
}
