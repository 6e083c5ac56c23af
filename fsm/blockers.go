package fsm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// FirstRead holds every drain until its opening snapshot is whole.
var FirstRead = events.Blocker{Reason: events.ReasonStaleView, Message: "the first read of the cluster has not finished"}

// aboutToStop is a drain's own next step.
const aboutToStop = "is about to be asked to stop"

var finalRead = events.Blocker{Reason: events.ReasonFinalCheck, Message: "everything has stopped; a running drain, wait or serve reads the target once more"}

// Cause is a blocker without its workload and its prose.
type Cause struct {
	Reason  events.Reason
	Subject string
}

// Blockers names what holds the drain, or held it when it ended. It is empty only for a complete drain,
// and never nil.
func (d *Drain) Blockers() []events.Blocker {
	blockers := d.drainBlockers()
	current := d.currentWave()
	for _, m := range d.order {
		if m.open() {
			blocker := d.holdOn(m, current)
			blocker.Workload = m.label()
			if blocker.Message == "" {
				blocker.Message = d.explain(m, Cause{blocker.Reason, blocker.Subject})
			}
			blockers = append(blockers, blocker)
		}
	}
	if d.State().Ended() {
		for i := range blockers {
			blockers[i].Message = withoutAttesting(blockers[i].Message)
		}
	}
	slices.SortStableFunc(blockers, func(a, b events.Blocker) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Workload, b.Workload))
	})
	return blockers
}

// withoutAttesting drops the advice that only an open drain takes.
func withoutAttesting(message string) string {
	clauses := strings.Split(message, "; ")
	if i := slices.IndexFunc(clauses, func(clause string) bool { return strings.Contains(clause, "allclear attest") }); i > 0 {
		return strings.Join(clauses[:i], "; ") + "; this drain has ended, and a new drain or wait gives the ways out"
	}
	return message
}

// Causes returns the distinct causes among the blockers, at a fraction of their cost.
func (d *Drain) Causes() []Cause {
	var causes []Cause
	add := func(cause Cause) {
		if !slices.Contains(causes, cause) {
			causes = append(causes, cause)
		}
	}
	for _, blocker := range d.drainBlockers() {
		add(Cause{blocker.Reason, blocker.Subject})
	}
	current := d.currentWave()
	for _, m := range d.order {
		if m.open() {
			hold := d.holdOn(m, current)
			add(Cause{hold.Reason, hold.Subject})
		}
	}
	return causes
}

// drainBlockers returns the blockers that are not an open workload's.
func (d *Drain) drainBlockers() []events.Blocker {
	blockers := []events.Blocker{}
	if d.State() == events.Complete {
		return blockers
	}
	add := func(reason events.Reason, message string) {
		blockers = append(blockers, events.Blocker{Reason: reason, Message: message})
	}
	switch {
	case d.loss != nil:
		add(events.ReasonStaleView, "the log has lost events, so it no longer shows what held the drain")
	case d.stale != "":
		add(events.ReasonStaleView, "allclear cannot see the cluster, and keeps trying: "+d.stale)
	case !d.synced:
		blockers = append(blockers, FirstRead)
	}
	if d.AwaitsHook() {
		add(events.ReasonPreDrainHook, "the pre-drain hook has not finished; if its command was interrupted, run that again")
	}
	if d.synced && !d.target.Closed {
		add(events.ReasonTargetOpen, cmp.Or(d.target.Detail, "the target still admits work"))
	}
	if d.target.Closed && d.tally.Running == 0 && d.awaitsExclusion() || d.awaitsExclusion() && d.actions[actionKey{kind: events.ActionExclude}].Stage == events.ActionFailed {
		add(events.ReasonTargetOpen, withNote("the node has yet to be taken out of its load balancers", d.actions[actionKey{kind: events.ActionExclude}].Detail))
	}
	if d.unheardOf() && d.tally.Left() == 0 && (d.readyAt == 0 || !slices.Contains(d.check.Holds, d.unreachableHold())) {
		blockers = append(blockers, d.unreachableHold())
	}
	switch {
	case !d.settled():
		for _, m := range d.order {
			if m.status == events.Stopped && m.stall.Workload != "" {
				blockers = append(blockers, m.stall)
			} else if hold, _ := d.copyHold(m); m.status == events.Stopped && hold.Reason != "" {
				blockers = append(blockers, hold)
			}
		}
	case d.readyAt == 0 && d.opened.Policy.Settle > 0:
		add(events.ReasonSettling, "pausing until "+d.quietUntil.Format(time.RFC3339)+" for --settle; any arrival restarts the pause")
	case d.readyAt == 0 && d.target.Abrupt:
		add(events.ReasonSettling, "its pods have no grace period, so one may run for a few seconds after its record has gone")
	case d.readyAt == 0:
		add(events.ReasonSettling, "pausing briefly, because a controller may put a stopped workload back")
	case d.gated():
		blockers = append(blockers, d.gateHolds(d.check.Gates)...)
	case len(d.check.Holds) > 0:
		blockers = append(blockers, d.check.Holds...)
	case d.stale == "" && !d.unheardOf():
		blockers = append(blockers, finalRead)
	}
	return append(blockers, d.churn()...)
}

// churn explains a drain that never gets to its final read: on a machine that is off, each arrival
// counts as stopped at once, so none of them shows as a blocker.
func (d *Drain) churn() []events.Blocker {
	if len(d.order) == 0 || d.checkCounts() {
		return nil
	}
	m := d.order[len(d.order)-1]
	if m.arrival <= 1 || m.evidence != events.Attested {
		return nil
	}
	cause := Cause{events.ReasonReturning, m.Owner}
	return []events.Blocker{{Reason: cause.Reason, Subject: cause.Subject, Workload: m.label(), Message: d.explain(m, cause)}}
}

// holdOn returns an open workload's blocker. Its message is left for explain, unless the drain itself holds it back.
func (d *Drain) holdOn(m, current *member) events.Blocker {
	cause := d.causeFor(m)
	if m.status == events.Running && d.opened.Policy.Act && cause.Reason != events.ReasonProtected && cause.Reason != events.ReasonNodeUnreachable {
		if hold := d.evictionHold(m, current); hold.Reason != "" {
			return hold
		}
	}
	return events.Blocker{Reason: cause.Reason, Subject: cause.Subject}
}

func (d *Drain) causeFor(m *member) Cause {
	switch {
	case d.hosts[m.Host].unreachable():
		return Cause{events.ReasonNodeUnreachable, m.Host}
	case m.status == events.Unverified:
		return Cause{Reason: events.ReasonUnverified}
	case m.status == events.Running && m.Protected != "" && d.opened.Policy.Act:
		return Cause{Reason: events.ReasonProtected}
	case m.status == events.Running && m.stall.Reason != "":
		return Cause{m.stall.Reason, m.stall.Subject}
	case m.returning():
		return Cause{events.ReasonReturning, m.Owner}
	case m.status == events.Stopping:
		return Cause{Reason: events.ReasonStopping}
	}
	return Cause{Reason: events.ReasonRunning}
}

func (d *Drain) explain(m *member, cause Cause) string {
	switch {
	case cause.Reason == events.ReasonNodeUnreachable:
		return fmt.Sprintf("%s is unreachable, so nothing can report a stop; bring it back, or if it is off run: %s", m.Host, d.attestCommand())
	case cause.Reason == events.ReasonUnverified:
		return d.waysOut(m)
	case cause.Reason == events.ReasonProtected:
		return m.Protected + "; stop it yourself, or drain again with that flag and --replace"
	case cause.Reason == events.ReasonReturning:
		return "keeps coming back to the closed node, so allclear backs off; " +
			"remove its toleration or fixed node name, or scale its owner down"
	case cause.Reason == events.ReasonStopping:
		return d.explainStopping(m)
	case m.stall.Reason != "":
		return m.stall.Message
	case d.opened.Target.Kind.HasController():
		return cmp.Or(m.Detail, "its controller has yet to stop it")
	case d.opened.Policy.Act:
		return cmp.Or(m.Detail, aboutToStop)
	}
	return cmp.Or(m.Detail, "nothing has asked it to stop, and this drain only observes")
}

func (d *Drain) waysOut(m *member) string {
	message := cmp.Or(m.Detail, "its node reported no stop") + "; "
	switch {
	case m.Untracked:
		return cmp.Or(m.Detail, "its node lost track of its process") +
			"; look on the node " + m.Host + ", end the process if it still runs, and then run: " + d.attestCommand() + " --workload " + quoted(d.attestableNames()[m])
	case m.Host == "" && d.opened.Policy.AcceptPresumed:
		return message + "it is presumed stopped at " + m.graceEnd().Format(time.RFC3339)
	case m.Host == "":
		return message + "drain again with --replace --accept presumed"
	case m.Phase == events.PhaseLost:
		message += "wait for the node to report"
	case d.opened.Policy.AcceptPresumed:
		message += "it is presumed stopped at the node's first heartbeat after " + m.graceEnd().Format(time.RFC3339)
	default:
		message += "if nothing confirms it and the container runtime is healthy, drain again with --replace --accept presumed"
	}
	return message + "; or switch the node off and, once it is unreachable, run allclear attest"
}

// quoted keeps a cluster's text as text in a command that someone may paste into a shell.
func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
