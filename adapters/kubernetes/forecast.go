package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/actions"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/text/podrules"
)

// Forecast implements port.Cluster.
func (a *Adapter) Forecast(ctx context.Context, target port.Resolved, policy events.Policy) (wire.Forecast, error) {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	forecast := wire.NewForecast(target.Target)
	if _, err := podrules.Load(policy.PodRules); err != nil {
		return forecast, wire.Usagef("--rules: %v", err)
	}
	kind, err := a.targetOf(target, policy)
	if err == nil {
		err = a.forecast(ctx, kind, pods.RulesFor(target.Target, policy), &forecast)
	}
	return forecast, kubeapi.Explain(err)
}

// Glance implements port.Glancer.
func (a *Adapter) Glance(ctx context.Context, target port.Resolved, policy events.Policy, asksNode bool) (wire.Forecast, error) {
	forecast := wire.NewForecast(target.Target)
	rules := pods.RulesFor(target.Target, policy)
	if asksNode {
		running, err := a.stillRecordless(ctx, target.Target.Name)
		forecast.Presence.Listed = err == nil
		for _, w := range running {
			forecast.AddStop(pods.Label(w), "")
		}
	}
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	kind, err := a.targetOf(target, policy)
	if err != nil {
		return forecast, err
	}
	_, err = a.cluster.Pods(kind.Scope()).Each(ctx, func(pod *corev1.Pod) error {
		admitted, err := kind.Admits(ctx, pod)
		if admitted {
			judge(rules, rules.Describe(pod, false, events.Workload{}), &forecast)
		}
		return err
	})
	if err == nil {
		err = kind.Predict(ctx, &forecast)
	}
	return forecast, kubeapi.Explain(err)
}

func (a *Adapter) forecast(ctx context.Context, kind targets.Target, rules pods.Rules, forecast *wire.Forecast) error {
	namespace := kind.Scope().Namespace
	rights := append(kind.Rights(),
		kubeapi.Right{Verb: "list", Resource: "pods", Namespace: namespace}, kubeapi.Right{Verb: "watch", Resource: "pods", Namespace: namespace})
	if err := kubeapi.Require(ctx, a.cluster.Client, rights); err != nil {
		return err
	}
	if err := a.requireNodeCheck(ctx, rules, forecast.Target.Name); err != nil {
		return err
	}
	if !rules.Act {
		return kind.Predict(ctx, forecast)
	}
	scope := forecastScope{rules: rules, running: map[string][]pods.Tracked{}}
	_, err := a.cluster.Pods(kind.Scope()).Each(ctx, func(pod *corev1.Pod) error {
		admitted, err := kind.Admits(ctx, pod)
		if admitted {
			scope.add(pod, forecast)
		}
		return err
	})
	forecast.Longest = scope.longest + scope.longestLast + rules.Settle
	if err != nil {
		return err
	}
	if err := kubeapi.Require(ctx, a.cluster.Client, scope.volumeRights()); err != nil {
		return fmt.Errorf("%w, which --wait-volumes needs", err)
	}
	if kind.Evicts() {
		if err := a.forecastEvictions(ctx, rules, scope.running, forecast); err != nil {
			return err
		}
	}
	return kind.Predict(ctx, forecast)
}

// forecastScope gathers the pods that a drain would wait for.
type forecastScope struct {
	rules   pods.Rules
	running map[string][]pods.Tracked // by namespace
	// claiming lists the namespaces in which they have volume claims.
	claiming []string
	// longestLast is the longest grace period among those that are stopped last, and longest among the others.
	longest, longestLast events.Duration
}

func (s *forecastScope) add(pod *corev1.Pod, forecast *wire.Forecast) {
	w := s.rules.Describe(pod, false, events.Workload{})
	if w.DetachedBy != "" && w.Phase == events.PhaseRunning {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonRunning, Workload: pods.Label(w), Subject: w.DetachedBy,
			Message: "was taken from its ReplicaSet by drain " + w.DetachedBy + "; its node's drain evicts it, and allclear restore puts it back"})
	}
	if waitedFor := judge(s.rules, w, forecast); !waitedFor {
		return
	}
	if len(w.Volumes) > 0 && !slices.Contains(s.claiming, w.Namespace) {
		s.claiming = append(s.claiming, w.Namespace)
	}
	if w.Phase == events.PhaseRunning {
		w.Grace = cmp.Or(s.rules.GracePeriod, w.Grace)
		s.running[w.Namespace] = append(s.running[w.Namespace], pods.Track(pod, w))
	}
	if w.Last {
		s.longestLast = max(s.longestLast, w.Grace)
	} else {
		s.longest = max(s.longest, w.Grace)
	}
}

// volumeRights returns what the volume gate needs.
func (s *forecastScope) volumeRights() (rights []kubeapi.Right) {
	if s.rules.SkipVolumes || len(s.claiming) == 0 {
		return nil
	}
	for _, namespace := range s.claiming {
		rights = append(rights, kubeapi.Right{Verb: "get", Resource: "persistentvolumeclaims", Namespace: namespace})
	}
	return append(rights, kubeapi.Right{Verb: "list", Group: "storage.k8s.io", Resource: "volumeattachments"})
}

// judge adds one pod to the forecast, and reports whether the drain would wait for it.
func judge(rules pods.Rules, w events.Workload, forecast *wire.Forecast) bool {
	switch {
	case w.Ignored == pods.IgnoredDaemon && rules.RefuseDaemons:
		w.Protected = "belongs to a DaemonSet, and --ignore-daemonsets is false"
	case w.Ignored != "":
		forecast.Ignores = append(forecast.Ignores, pods.Label(w))
		return false
	case w.Phase == events.PhaseStopped:
		return false
	}
	forecast.AddStop(pods.Label(w), w.UID)
	if w.Protected != "" {
		forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonProtected, Workload: pods.Label(w), Message: w.Protected})
	}
	if w.MayReturn && w.Last {
		forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonReturning, Workload: pods.Label(w), Subject: w.Owner,
			Message: "tolerates every taint, so --evict-daemonsets cannot keep it away; narrow its tolerations"})
	} else if w.MayReturn {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReturning, Workload: pods.Label(w), Subject: w.Owner,
			Message: "tolerates a cordon or has a fixed node name, so its replacement may come back"})
	}
	return true
}

func (a *Adapter) forecastEvictions(ctx context.Context, rules pods.Rules, running map[string][]pods.Tracked, forecast *wire.Forecast) error {
	var rights []kubeapi.Right
	namespaces := slices.Sorted(maps.Keys(running))
	for _, namespace := range namespaces {
		need := kubeapi.Right{Verb: "create", Resource: "pods/eviction", Namespace: namespace}
		if rules.DisableEviction {
			need.Verb = "delete"
			need.Resource = "pods"
		}
		rights = append(rights, need)
	}
	if err := kubeapi.Require(ctx, a.cluster.Client, rights); err != nil || rules.DisableEviction {
		return err
	}
	if rules.Gentle {
		if err := a.forecastGentle(ctx, rules.Policy, running, forecast); err != nil {
			return err
		}
	}
	for _, namespace := range namespaces {
		budgets, _, err := a.cluster.BudgetCaches.Lister(watching.Scope{Namespace: namespace}).All(ctx)
		if apierrors.IsForbidden(err) {
			forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: namespace,
				Message: "the budgets in " + namespace + " still apply, but cannot be read without the right to list poddisruptionbudgets"})
		} else if err != nil {
			return err
		}
		for _, pod := range running[namespace] {
			a.forecastEviction(ctx, rules.Policy, pod, budgets, forecast)
		}
	}
	return nil
}

func (a *Adapter) forecastEviction(ctx context.Context, policy events.Policy, pod pods.Tracked, budgets []*pods.Budget, forecast *wire.Forecast) {
	label := pods.Label(pod.Workload)
	if asked := fsm.PreferenceOf(pod.Workload); asked.Invalid != "" {
		forecast.Add(wire.Blocks, events.Blocker{Reason: events.ReasonDoNotDisrupt, Workload: label, Subject: asked.Mark,
			Message: "has the mark " + asked.Mark + ", which " + asked.Invalid})
	}
	if leftToFinish(policy, pod.Workload) {
		return
	}
	if blocker := pods.BudgetBlocker(budgets, pod, replicas.Inquiry(ctx, a.cluster, false)); blocker.Reason != "" {
		blocker.Workload = label
		forecast.Add(wire.Blocks, blocker)
	}
}

// leftToFinish reports whether the drain would wait for the pod, and not evict it.
func leftToFinish(policy events.Policy, w events.Workload) bool {
	return policy.Gentle && fsm.PreferenceOf(w).Treatment == fsm.Wait
}

// requireNodeCheck fails if the policy needs the kubelet's list, and the credentials have neither right to it.
func (a *Adapter) requireNodeCheck(ctx context.Context, rules pods.Rules, node string) error {
	if !rules.RequireNodeCheck {
		return nil
	}
	either := []kubeapi.Right{{Verb: "get", Resource: "nodes/pods", Name: node}, {Verb: "get", Resource: "nodes/proxy", Name: node}}
	lacking, err := kubeapi.Missing(ctx, a.cluster.Client, either)
	if len(lacking) == len(either) {
		return errors.New("the Kubernetes credentials lack the RBAC right to get nodes/pods or nodes/proxy, which --require-node-check needs")
	}
	return err
}

// DryRun implements port.Glancer.
func (a *Adapter) DryRun(ctx context.Context, target port.Resolved, policy events.Policy, forecast *wire.Forecast) error {
	kind, err := a.targetOf(target, policy)
	if err != nil || !kind.Evicts() {
		return err
	}
	var stops []events.Workload
	rules := pods.RulesFor(target.Target, policy)
	_, err = a.cluster.Pods(kind.Scope()).Each(ctx, func(pod *corev1.Pod) error {
		w := rules.Describe(pod, false, events.Workload{})
		if w.Phase == events.PhaseRunning && slices.Contains(forecast.Stops, pods.Label(w)) && !leftToFinish(policy, w) {
			stops = append(stops, w)
		}
		return nil
	})
	if err == nil {
		actions.DryRun(ctx, a.cluster.Client, nodeOf(target.Target), stops, policy, forecast)
	}
	return kubeapi.Explain(err)
}
