package kubernetes

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fit"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// rehearsed is the cluster as one command's rehearsals read it.
type rehearsed struct {
	id    string
	nodes []*corev1.Node
	pods  []*corev1.Pod

	mu pace.Mutex
	// emptied lists the nodes that the model has emptied so far. The next rehearsal of a batch carries on from there.
	emptied []string
	model   *fit.Cluster
}

func (a *Adapter) readCluster(ctx context.Context, id string) (*rehearsed, error) {
	if read := a.rehearsed.Load(); read != nil && read.id == id {
		return read, nil
	}
	read := &rehearsed{id: id}
	_, err := a.cluster.Nodes(watching.Scope{}).Each(ctx, func(node *corev1.Node) error {
		read.nodes = append(read.nodes, fit.SlimNode(node))
		return nil
	})
	if err == nil {
		_, err = a.cluster.Pods(watching.Scope{}).Each(ctx, func(pod *corev1.Pod) error {
			if !pods.Terminal(pod) {
				read.pods = append(read.pods, fit.SlimPod(pod))
			}
			return nil
		})
	}
	if err == nil {
		a.rehearsed.Store(read)
		time.AfterFunc(time.Minute, func() { a.rehearsed.CompareAndSwap(read, nil) })
	}
	return read, err
}

// Rehearse implements port.Rehearser.
func (a *Adapter) Rehearse(ctx context.Context, target port.Resolved, policy events.Policy, rehearsal wire.Rehearsal, forecast *wire.Forecast) error {
	node := nodeOf(target.Target)
	if node == "" {
		return nil
	}
	read, err := a.readCluster(ctx, rehearsal.ID)
	if err == nil {
		err = a.rehearse(ctx, read, target.Target, policy, rehearsal.After, forecast)
	}
	if apierrors.IsForbidden(err) {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReplacementNotReady, Message: "who would be hurt, and whether the pods fit elsewhere, is unknown: " + err.Error()})
		return nil
	}
	return kubeapi.Explain(err)
}

func (a *Adapter) rehearse(ctx context.Context, read *rehearsed, target events.Target, policy events.Policy, after []string, forecast *wire.Forecast) error {
	node := nodeOf(target)
	asGentle := policy
	asGentle.Gentle = true
	rules := pods.RulesFor(target, policy)
	gentleRules := pods.RulesFor(target, asGentle)
	reading := a.readingOf(ctx, read, node)
	var running, marked []events.Workload
	var facts []events.Replicas
	for _, pod := range read.pods {
		if pod.Spec.NodeName != node || pod.DeletionTimestamp != nil || !slices.Contains(forecast.Stops, pod.Namespace+"/"+pod.Name) {
			continue
		}
		w := rules.Describe(pod, false, events.Workload{})
		fact, err := reading.Of(ctx, pods.Track(pod, w))
		if err != nil {
			return err
		}
		running = append(running, w)
		marked = append(marked, gentleRules.Describe(pod, false, events.Workload{}))
		facts = append(facts, fact)
	}
	forecast.Plan, forecast.Harm = fsm.Rehearse(policy, running, facts, time.Now())
	gentlePlan, _ := fsm.Rehearse(asGentle, marked, facts, time.Now())
	addHarm(forecast, policy, gentlePlan)

	treatments := map[string]fsm.Treatment{}
	for _, step := range forecast.Plan {
		treatments[step.Workload] = step.Treatment
	}
	forecast.Placements = read.place(ctx, a.cluster, after, node, func(pod *corev1.Pod) fsm.Treatment {
		if pod.Spec.NodeName == node {
			return treatments[pod.Namespace+"/"+pod.Name]
		}
		return treatmentElsewhere(rules, pod)
	})
	addPlacements(forecast, policy, treatments)
	return nil
}

// treatmentElsewhere is for a pod on a node that the batch empties earlier.
func treatmentElsewhere(rules pods.Rules, pod *corev1.Pod) fsm.Treatment {
	w := rules.Describe(pod, false, events.Workload{})
	switch {
	case w.Ignored != "":
		return fsm.Skip
	case rules.Gentle:
		return fsm.PreferenceOf(w).Treatment
	}
	return fsm.Evict
}

func (a *Adapter) readingOf(ctx context.Context, read *rehearsed, node string) *replicas.Reading {
	budgets := map[string][]*pods.Budget{}
	return &replicas.Reading{
		Client: a.cluster.Client, Closed: map[string]bool{node: true},
		Pods: func(scope watching.Scope) ([]*corev1.Pod, error) {
			return slices.DeleteFunc(slices.Clone(read.pods), func(pod *corev1.Pod) bool { return pod.Namespace != scope.Namespace }), nil
		},
		Budgets: func(scope watching.Scope) (_ []*pods.Budget, err error) {
			if _, known := budgets[scope.Namespace]; !known {
				budgets[scope.Namespace], _, err = a.cluster.BudgetCaches.Lister(scope).All(ctx)
			}
			return budgets[scope.Namespace], err
		},
	}
}

// addHarm adds the plan's harm as findings, with what --gentle would do about it.
func addHarm(forecast *wire.Forecast, policy events.Policy, gentlePlan []fsm.Step) {
	var spared map[string]string
	if policy.Gentle {
		dropBudgetsThatSparesSatisfy(forecast, gentlePlan)
	} else {
		spared = compareWithGentle(forecast, gentlePlan)
	}
	for _, harm := range forecast.Harm {
		reason := events.ReasonReplacementNotReady
		if harm.Kind == events.HarmJobCutOff {
			reason = events.ReasonJobRunning
		}
		forecast.Add(wire.Warns, events.Blocker{Reason: reason, Workload: harm.Workload, Subject: harm.Owner, Message: harm.Message + spared[harm.Workload]})
	}
	if last := len(gentlePlan) - 1; !policy.Gentle && last > 0 && gentlePlan[last].Wave > 1 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonDrainOrder, Workload: gentlePlan[last].Workload,
			Message: "would be evicted together with pods that it should outlast; --gentle would keep their order"})
	}
}

func dropBudgetsThatSparesSatisfy(forecast *wire.Forecast, plan []fsm.Step) {
	for _, step := range plan {
		if step.Treatment != fsm.ReplaceFirst {
			continue
		}
		forecast.Findings = slices.DeleteFunc(forecast.Findings, func(f wire.Finding) bool {
			return f.Reason == events.ReasonDisruptionBudget && f.Workload == step.Workload && !strings.Contains(f.Subject, ",")
		})
	}
}

// compareWithGentle warns of the marks that a plain drain overrides. It returns, by workload, how --gentle would spare it harm.
func compareWithGentle(forecast *wire.Forecast, gentlePlan []fsm.Step) map[string]string {
	spared := map[string]string{}
	for _, step := range gentlePlan {
		switch {
		case step.Treatment == fsm.ReplaceFirst:
			spared[step.Workload] = "; --gentle would start its replacement first"
		case step.Treatment == fsm.Wait && step.Hold.Reason == events.ReasonJobRunning:
			spared[step.Workload] = "; --gentle would wait for it"
		case step.Treatment == fsm.Wait:
			forecast.Add(wire.Warns, events.Blocker{Reason: step.Hold.Reason, Workload: step.Workload, Subject: step.Hold.Subject,
				Message: "would be evicted although it has the mark " + step.Hold.Subject + "; --gentle would wait for it"})
		}
	}
	return spared
}

func addPlacements(forecast *wire.Forecast, policy events.Policy, treatments map[string]fsm.Treatment) {
	for _, placement := range forecast.Placements {
		if placement.Fits == wire.Fits {
			continue
		}
		finding := events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: placement.Workload,
			Message: "fits on no other node (" + placement.Reason + "), unless an autoscaler adds room"}
		switch {
		case placement.Fits == wire.FitUnknown:
			finding.Message = "may or may not fit elsewhere, which is unknown: " + placement.Reason
			forecast.Add(wire.Warns, finding)
		case policy.WaitReplacements || treatments[placement.Workload] == fsm.ReplaceFirst:
			forecast.Add(wire.Blocks, finding)
		default:
			forecast.Add(wire.Warns, finding)
		}
	}
}

// place empties the earlier nodes in the model, and then this one.
func (r *rehearsed) place(ctx context.Context, cluster *watching.Cluster, after []string, node string, treat func(*corev1.Pod) fsm.Treatment) []wire.Placement {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.model == nil || !slices.Equal(r.emptied, after[:min(len(r.emptied), len(after))]) {
		r.model = fit.New(r.nodes, r.pods)
		r.emptied = nil
	}
	volumes := fit.VolumesOf(ctx, cluster.Client)
	for _, earlier := range after[len(r.emptied):] {
		r.model.Empty(earlier, treat, volumes)
	}
	r.emptied = append(slices.Clone(after), node)
	return r.model.Empty(node, treat, volumes)
}
