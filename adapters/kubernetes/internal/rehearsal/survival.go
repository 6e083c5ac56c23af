package rehearsal

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// This file words a trial's result for the owner's team.

func (s survey) rowFor(t trial) (wire.Survival, Result, error) {
	row := wire.Survival{Kind: t.owner.kind, Namespace: t.owner.namespace, Name: t.owner.name, Node: t.node}
	for _, pod := range t.here {
		w := s.rules.Describe(pod.Record(), false, events.Workload{})
		if w.Protected != "" {
			row.Outcome = wire.SurvivalBlocks
			row.Reason = pod.Name + " " + w.Protected
			row.Remedy = refusalRemedy(w)
			return row, Result{}, nil
		}
	}
	result, err := s.rehearse(t, s.rules)
	row.Outcome, row.Reason = s.outcomeOf(t, result)
	if row.Outcome.Hurts() {
		row.Remedy = s.remedy(t, row.Outcome, result)
	}
	return row, result, err
}

func refusalRemedy(w events.Workload) string {
	if w.Controller.Kind == "" {
		return "give it a controller, such as a Deployment or a Job"
	}
	return "drain with --delete-emptydir-data, if that data may be lost"
}

func (s survey) outcomeOf(t trial, result Result) (wire.Outcome, string) {
	first := s.rules.Describe(t.here[0].Record(), false, events.Workload{})
	switch {
	case len(result.Blockers) > 0:
		return wire.SurvivalBlocks, wire.Finding{Blocker: result.Blockers[0]}.String()
	case len(result.Harm) > 0 && result.Harm[0].Kind == events.HarmJobCutOff:
		return wire.SurvivalCutOff, result.Harm[0].Workload + " " + result.Harm[0].Message
	case len(result.Harm) > 0:
		return wire.SurvivalOutage, "the eviction of " + result.Harm[0].Workload + " " + result.Harm[0].Message
	case first.Ignored != "":
		return wire.SurvivalUnharmed, "a drain ignores it: " + first.Ignored
	case first.Controller.Kind == "" && !first.Batch:
		return wire.SurvivalOutage, "nothing replaces it once it has been evicted"
	case len(result.Awaited) > 0:
		return wire.SurvivalWaits, wire.Finding{Blocker: result.Awaited[0]}.String()
	case !slices.ContainsFunc(t.here, isReady):
		return wire.SurvivalUnharmed, "it has no ready replica there to lose"
	case len(t.here) < t.replicas:
		return wire.SurvivalUnharmed, "a replica on another node keeps serving"
	}
	return wire.SurvivalUnharmed, "a replacement is ready before its last replica goes"
}

func isReady(pod *pods.Peer) bool { return pods.Ready(pod.Shape) }

// remedy returns the smallest change that would mend a bad outcome. It offers --gentle only if a rehearsal of that goes well.
func (s survey) remedy(t trial, outcome wire.Outcome, result Result) string {
	own := s.ownRemedy(t, outcome, result)
	if s.rules.Gentle || s.rules.DisableEviction {
		return own
	}
	gentle := s.rules
	gentle.Gentle = true
	gently, err := s.rehearse(t, gentle)
	if then, _ := s.outcomeOf(t, gently); err != nil || then.Hurts() {
		return own
	}
	return "drain with --gentle, or " + own
}

func (s survey) ownRemedy(t trial, outcome wire.Outcome, result Result) string {
	switch {
	case outcome == wire.SurvivalBlocks:
		return s.blockerRemedy(t, result.Blockers[0])
	case outcome == wire.SurvivalCutOff && s.rules.Gentle:
		return "take off the mark that lets it be evicted"
	case outcome == wire.SurvivalCutOff:
		return "make it safe to run again"
	case t.owner.kind == "Pod":
		return "give it a controller, such as a Deployment"
	case t.replicas == 1:
		return "run a second replica, and give it a place on another node"
	case len(t.here) == t.replicas:
		return "spread its replicas over nodes, or give it a budget with maxUnavailable: 1"
	}
	return "mend its replicas on other nodes, which are not ready"
}

func (s survey) blockerRemedy(t trial, blocker events.Blocker) string {
	switch blocker.Reason {
	case events.ReasonDisruptionBudget:
		return s.budgetRemedy(t, blocker)
	case events.ReasonJobRunning:
		return "mend what keeps it from running"
	case events.ReasonDoNotDisrupt:
		return "take off the mark " + blocker.Subject
	case events.ReasonReturning:
		return "take its nodeName, or its toleration of a cordon, away"
	}
	return "give its replacement a place on another node, and mend what keeps it from starting"
}

func (s survey) budgetRemedy(t trial, blocker events.Blocker) string {
	budgets, _ := s.budgetsOf(s.ctx, t.here[0].Shape) // the rehearsal has read them
	if len(budgets) != 1 {
		return "let only one of the budgets " + blocker.Subject + " select its pods"
	}
	status := budgets[0].Status
	switch {
	case !pods.Counted(budgets[0]):
		return "have the budget " + blocker.Subject + " select only pods that its controller can count"
	case status.CurrentHealthy < status.ExpectedPods:
		return "mend the pods of the budget " + blocker.Subject + " that are not ready"
	case pods.AsksFirst(budgets[0]):
		return "give the budget " + blocker.Subject + " maxUnavailable: 1"
	case status.DesiredHealthy >= status.ExpectedPods:
		return fmt.Sprintf("run %d replicas, with room and quota for them, or lower the minimum of the budget %s", fewestToSpareOne(budgets[0]), blocker.Subject)
	}
	return "spread its replicas over nodes, or give their replacements a place"
}

// fewestToSpareOne takes a budget that does not ask first. A percentage is rounded up, so it grows with the replicas.
func fewestToSpareOne(budget *pods.Budget) int {
	count := int(budget.Status.DesiredHealthy) + 1
	for ; budget.Spec.MinAvailable != nil; count++ {
		needed, err := intstr.GetScaledValueFromIntOrPercent(budget.Spec.MinAvailable, count, true)
		if err != nil || needed < count || count > 100 {
			break
		}
	}
	return count
}
