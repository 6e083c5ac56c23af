package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// aboutToStop is a drain's own next step.
const aboutToStop = "is about to be asked to stop"

// workloadsHaveStopped names each workload in scope that evidence.go does not grade as stopped.
func workloadsHaveStopped(d *Drain) []blocker {
	blockers := append(d.churn(), d.batchKeepsLanding()...)
	wave := d.currentWave()
	for _, m := range d.scope.order {
		if m.open() && !d.spares(m) {
			blockers = append(blockers, d.blockerOf(m, wave))
		}
	}
	return blockers
}

// churn explains a drain that never gets to its final read: on a machine that is off, each arrival
// counts as stopped at once, so none of them shows as a blocker.
func (d *Drain) churn() []blocker {
	if len(d.scope.order) == 0 || d.read.counts(d.read.latest) {
		return nil
	}
	newest := d.scope.order[len(d.scope.order)-1]
	if newest.arrival <= 1 || newest.evidence != events.Attested {
		return nil
	}
	return []blocker{{Cause: Cause{events.ReasonReturning, newest.Owner}, member: newest}}
}

// batchKeepsLanding explains a gentle drain that waits for one Job after another. Each has an owner of its own, so none counts as returning.
func (d *Drain) batchKeepsLanding() []blocker {
	landed := d.scope.lateBatch
	if !d.gentle() || len(landed) < 2 || !slices.ContainsFunc(landed, (*member).open) {
		return nil
	}
	newest := landed[len(landed)-1]
	return blockedBy(events.ReasonReturning, newest.Owner, fmt.Sprintf("batch work keeps landing on the closed node, %d pods so far, the latest %s; "+
		"suspend what starts it, such as its CronJob, or take its toleration of a cordon or its nodeName away", len(landed), newest.label()))
}

// blockerOf returns why an open workload has not stopped.
func (d *Drain) blockerOf(m *member, wave *member) blocker {
	cause := d.causeFor(m)
	outOfReach := cause.Reason == events.ReasonProtected || cause.Reason == events.ReasonNodeUnreachable
	if m.status == events.Running && d.isToGo(m) && !outOfReach {
		if hold := d.evictionHold(m, wave); hold.Reason != "" {
			hold.Workload = m.label()
			return reported(hold)
		}
	}
	return blocker{Cause: cause, member: m}
}

func (d *Drain) causeFor(m *member) Cause {
	switch running := m.status == events.Running; {
	case d.hostOf(m).unreachable():
		return Cause{events.ReasonNodeUnreachable, m.Host}
	case m.status == events.Unverified:
		return Cause{Reason: events.ReasonUnverified}
	case running && m.Protected != "" && d.opened.Policy.Act:
		return Cause{Reason: events.ReasonProtected}
	case running && m.stall.Reason != "":
		return Cause{m.stall.Reason, m.stall.Subject}
	case m.returning():
		return Cause{events.ReasonReturning, m.Owner}
	case m.status == events.Stopping:
		return Cause{Reason: events.ReasonStopping}
	}
	return Cause{Reason: events.ReasonRunning}
}

func (d *Drain) explain(m *member, reason events.Reason) explanation {
	switch reason {
	case events.ReasonNodeUnreachable:
		return explanation{m.Host + " is unreachable, so nothing can report a stop", "bring it back, or if it is off run: " + d.attestCommand()}
	case events.ReasonUnverified:
		return d.explainUnverified(m)
	case events.ReasonProtected:
		return explanation{what: m.Protected + "; stop it yourself, or drain again with that flag and --replace"}
	case events.ReasonReturning:
		return explanation{what: "keeps coming back to the closed node, so allclear backs off; " +
			"remove its toleration or fixed node name, or scale its owner down"}
	case events.ReasonStopping:
		return explanation{what: d.explainStopping(m)}
	default:
		return explanation{what: d.explainRunning(m)}
	}
}

func (d *Drain) explainRunning(m *member) string {
	switch {
	case m.DetachedBy != "" && d.opened.Target.Kind.HasController():
		return "drain " + m.DetachedBy + " has taken it from its ReplicaSet, so no controller stops it; finish or cancel that drain, or run: allclear restore node/" + m.Host
	case m.stall.Reason != "":
		return m.stall.Message
	case m.Detail != "":
		return m.Detail
	case d.opened.Target.Kind.HasController():
		return "its controller has yet to stop it"
	case d.opened.Policy.Act:
		return aboutToStop
	case d.isAskedFor(m):
		return "it may be evicted, at the tool's next try"
	case d.guarded():
		return "the tool that drains has yet to ask for it"
	}
	return "nothing has asked it to stop, and this drain only observes"
}

func (d *Drain) explainUnverified(m *member) explanation {
	if m.Untracked {
		command := d.attestCommand() + " --workload " + quoted(d.attestableNames()[m])
		return explanation{
			what:        cmp.Or(m.Detail, "its node lost track of its process"),
			byAttesting: "look on the node " + m.Host + ", end the process if it still runs, and then run: " + command,
		}
	}
	what := cmp.Or(m.Detail, "its node reported no stop")
	if m.inherited && d.opened.Target.Kind == events.KindPods {
		what = withNote("an earlier drain left it, and it may match the selector", what)
	}
	what = withNote(what, d.wayToProof(m))
	if m.Host == "" {
		return explanation{what: what}
	}
	return explanation{what, "or switch the node off and, once it is unreachable, run allclear attest"}
}

// wayToProof says how an unverified workload can come to count as stopped, short of an attestation.
func (d *Drain) wayToProof(m *member) string {
	graceEnd := m.graceEnd().Format(time.RFC3339)
	switch presumes := d.opened.Policy.AcceptPresumed; {
	case m.Host == "" && presumes:
		return "it is presumed stopped at " + graceEnd
	case m.Host == "":
		return "drain again with --replace --accept presumed"
	case m.Phase == events.PhaseLost && m.Recordless:
		return "only the kubelet's list can confirm it"
	case m.Phase == events.PhaseLost:
		return "wait for the node to report"
	case presumes:
		return "it is presumed stopped at the node's first heartbeat after " + graceEnd
	}
	return "if nothing confirms it and the container runtime is healthy, drain again with --replace --accept presumed"
}
