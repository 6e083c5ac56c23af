package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// replacingRights are what starting a pod's replacement first takes, in its namespace.
var replacingRights = []kubeapi.Right{
	{Verb: "patch", Resource: "pods"},
	{Verb: "get", Group: "apps", Resource: "deployments"},
	{Verb: "get", Group: "apps", Resource: "replicasets"},
	{Verb: "list", Group: "policy", Resource: "poddisruptionbudgets"},
	{Verb: "get", Resource: "persistentvolumeclaims"},
}

// foreseeingRights show whether that could help. A drain goes on without them.
var foreseeingRights = []kubeapi.Right{
	{Verb: "list", Resource: "services"},
	{Verb: "list", Group: "networking.k8s.io", Resource: "networkpolicies"},
	{Verb: "list", Resource: "resourcequotas"},
}

// forecastGentle checks the rights of a gentle drain, and plans the pods that it would wait for.
func (a *Adapter) forecastGentle(ctx context.Context, policy events.Policy, running map[string][]pods.Tracked, forecast *wire.Forecast) error {
	var replacedIn []string
	var awaited []events.Workload
	for _, namespace := range slices.Sorted(maps.Keys(running)) {
		for _, pod := range running[namespace] {
			if pod.Controller.Kind == "ReplicaSet" && !slices.Contains(replacedIn, namespace) {
				replacedIn = append(replacedIn, namespace)
			}
			if leftToFinish(policy, pod.Workload) {
				awaited = append(awaited, pod.Workload)
			}
		}
	}
	forecast.Plan, _ = fsm.Rehearse(policy, awaited, nil, time.Now())
	if len(replacedIn) == 0 {
		return nil
	}
	needed := append(inEach(replacedIn, replacingRights), kubeapi.Right{Verb: "get", Resource: "nodes"})
	if err := kubeapi.Require(ctx, a.cluster.Client, needed); err != nil {
		return fmt.Errorf("%w, which --gentle needs", err)
	}
	lacking, err := kubeapi.Missing(ctx, a.cluster.Client, inEach(replacedIn, foreseeingRights))
	if len(lacking) > 0 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReplacementNotReady, Message: explainUnread(lacking)})
	}
	return err
}

func inEach(namespaces []string, rights []kubeapi.Right) (all []kubeapi.Right) {
	for _, namespace := range namespaces {
		for _, right := range rights {
			right.Namespace = namespace
			all = append(all, right)
		}
	}
	return all
}

func explainUnread(lacking []kubeapi.Right) string {
	var resources []string
	for _, right := range lacking {
		if !slices.Contains(resources, right.Resource) {
			resources = append(resources, right.Resource)
		}
	}
	return "without the right to list " + strings.Join(resources, ", ") + ", these are not looked at, so a replacement may be started that cannot help; " +
		"the role allclear-gentle has those rights"
}
