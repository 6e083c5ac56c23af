package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// Forecast implements port.Cluster.
func (a *Adapter) Forecast(ctx context.Context, target port.Resolved, policy events.Policy) (wire.Forecast, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	forecast := wire.NewForecast(target.Target)
	scope, err := a.scopeOf(target, policy)
	if err == nil {
		err = a.forecast(ctx, scope, rulesFor(target.Target, policy), &forecast)
	}
	return forecast, explain(err)
}

func (a *Adapter) forecast(ctx context.Context, scope scope, rules rules, forecast *wire.Forecast) error {
	namespace, fieldSelector := scope.pods()
	rights := append(scope.rights(),
		right{verb: "list", resource: "pods", namespace: namespace}, right{verb: "watch", resource: "pods", namespace: namespace})
	if err := a.require(ctx, rights); err != nil {
		return err
	}
	if err := a.requireNodeCheck(ctx, rules, forecast.Target.Name); err != nil {
		return err
	}
	if !rules.Act {
		return scope.predict(ctx, forecast)
	}
	running := map[string][]trackedPod{} // by namespace
	var longestLast events.Duration
	var claimRights []right
	_, err := listerOf[*corev1.Pod](a.client.CoreV1().Pods(namespace), fieldSelector).each(ctx, func(pod *corev1.Pod) error {
		if admitted, err := scope.admits(ctx, pod); !admitted {
			return err
		}
		w := rules.describe(pod, false, events.Workload{})
		if rules.judge(w, forecast) {
			if claimRight := (right{verb: "get", resource: "persistentvolumeclaims", namespace: w.Namespace}); len(w.Volumes) > 0 &&
				!rules.SkipVolumes && !slices.Contains(claimRights, claimRight) {
				claimRights = append(claimRights, claimRight)
			}
			if w.Phase == events.PhaseRunning {
				w.Grace = cmp.Or(rules.GracePeriod, w.Grace)
				running[w.Namespace] = append(running[w.Namespace], trackedPod{Workload: w, labels: pod.Labels, ready: podReady(pod)})
			}
			if w.Last {
				longestLast = max(longestLast, w.Grace)
			} else {
				forecast.Longest = max(forecast.Longest, w.Grace)
			}
		}
		return nil
	})
	forecast.Longest += longestLast + rules.Settle
	if err == nil && len(claimRights) > 0 {
		if err = a.require(ctx, append(claimRights, volumeRights...)); err != nil {
			err = fmt.Errorf("%w, which --wait-volumes needs", err)
		}
	}
	if err == nil && scope.evicts() {
		err = a.forecastEvictions(ctx, rules, running, forecast)
	}
	if err != nil {
		return err
	}
	return scope.predict(ctx, forecast)
}

// judge adds one pod to the forecast, and reports whether the drain would wait for it.
func (r rules) judge(w events.Workload, forecast *wire.Forecast) bool {
	switch {
	case w.Ignored == ignoredDaemon && r.RefuseDaemons:
		w.Protected = "belongs to a DaemonSet, and --ignore-daemonsets is false"
	case w.Ignored != "":
		forecast.Ignores = append(forecast.Ignores, label(w))
		return false
	case w.Phase == events.PhaseStopped:
		return false
	}
	forecast.Stops = append(forecast.Stops, label(w))
	if w.Protected != "" {
		forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonProtected, Workload: label(w), Message: w.Protected})
	}
	if w.MayReturn && w.Last {
		forecast.Add(wire.Refuses, events.Blocker{Reason: events.ReasonReturning, Workload: label(w), Subject: w.Owner,
			Message: "tolerates every taint, so --evict-daemonsets cannot keep it away; narrow its tolerations"})
	} else if w.MayReturn {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReturning, Workload: label(w), Subject: w.Owner,
			Message: "tolerates a cordon or has a fixed node name, so its replacement may come back"})
	}
	return true
}

func (a *Adapter) forecastEvictions(ctx context.Context, rules rules, running map[string][]trackedPod, forecast *wire.Forecast) error {
	var rights []right
	namespaces := slices.Sorted(maps.Keys(running))
	for _, namespace := range namespaces {
		need := right{verb: "create", resource: "pods/eviction", namespace: namespace}
		if rules.DisableEviction {
			need.verb, need.resource = "delete", "pods"
		}
		rights = append(rights, need)
	}
	if err := a.require(ctx, rights); err != nil || rules.DisableEviction {
		return err
	}
	for _, namespace := range namespaces {
		budgets, _, err := listerOf[*budget](a.client.PolicyV1().PodDisruptionBudgets(namespace), "").all(ctx)
		if apierrors.IsForbidden(err) {
			forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: namespace,
				Message: "the budgets in " + namespace + " still apply, but cannot be read without the right to list poddisruptionbudgets"})
		} else if err != nil {
			return err
		}
		for _, pod := range running[namespace] {
			if blocker := budgetBlocker(budgets, pod); blocker.Reason != "" {
				blocker.Workload = label(pod.Workload)
				forecast.Add(wire.Blocks, blocker)
			}
		}
	}
	return nil
}
