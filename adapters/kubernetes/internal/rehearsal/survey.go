package rehearsal

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fit"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// application is one owner's pods that have a node. A pod with no controller is its own owner.
type application struct {
	kind, namespace, name string
}

func applicationOf(pod *pods.Peer) application {
	namespace := pod.Shape.Namespace
	switch owner := pods.ControllerOf(pod.Shape); {
	case owner.Kind == "", owner.Kind == "Node":
		return application{"Pod", namespace, pod.Name}
	case owner.Group != "":
		return application{"Deployment", namespace, owner.Group}
	default:
		return application{owner.Kind, namespace, owner.Name}
	}
}

// Survey judges each owner in a namespace, or with "" in all, by the worst that the drain of one node would do to it.
func (w *World) Survey(ctx context.Context, namespace string, policy events.Policy) (rows []wire.Survival, _ error) {
	w.hasty = true
	owned := map[application][]*pods.Peer{}
	for _, node := range slices.Sorted(maps.Keys(w.byNode)) {
		for _, pod := range w.byNode[node] {
			if node != "" && (namespace == "" || namespace == pod.Shape.Namespace) {
				owner := applicationOf(pod)
				owned[owner] = append(owned[owner], pod)
			}
		}
	}
	s := survey{World: w, ctx: ctx, rules: pods.RulesFor(events.Target{Kind: events.KindNode}, policy)}
	for _, owner := range slices.SortedFunc(maps.Keys(owned), application.compare) {
		row, err := s.judge(owner, owned[owner])
		if err != nil {
			return nil, err
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b wire.Survival) int { return b.Outcome.Compare(a.Outcome) })
	return rows, nil
}

func (a application) compare(b application) int {
	return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind))
}

type survey struct {
	*World
	ctx   context.Context
	rules pods.Rules
}

// trial is the drain of one node, for one owner's pods there.
type trial struct {
	owner application
	node  string
	here  []*pods.Peer
	// replicas counts its pods on all nodes.
	replicas int
}

// judge takes the owner's pods in the order of their nodes.
func (s survey) judge(owner application, all []*pods.Peer) (worst wire.Survival, _ error) {
	var tried []alike
	for rest := all; len(rest) > 0; {
		count := 1
		for count < len(rest) && rest[count].Node == rest[0].Node {
			count++
		}
		t := trial{owner: owner, node: rest[0].Node, here: rest[:count], replicas: len(all)}
		rest = rest[count:]
		if slices.ContainsFunc(tried, func(a alike) bool { return a.standsFor(t, s.World) }) {
			continue
		}
		row, result, err := s.rowFor(t)
		if err != nil {
			return worst, err
		}
		tried = append(tried, alike{t, result.Placements})
		if worst.Outcome == "" || row.Outcome.Compare(worst.Outcome) > 0 {
			worst = row
		}
	}
	return worst, nil
}

// alike is a trial that has been made.
type alike struct {
	trial
	placements []wire.Placement
}

// standsFor reports whether another trial would go the same way: it has the same pods, and needs no other place for them.
func (a alike) standsFor(other trial, w *World) bool {
	samePods := slices.EqualFunc(a.here, other.here, func(x, y *pods.Peer) bool { return x.Shape == y.Shape })
	if !samePods || w.isClosed(a.node) != w.isClosed(other.node) {
		return false
	}
	placedThere := slices.ContainsFunc(a.placements, func(p wire.Placement) bool { return p.Node == other.node || p.Fits == wire.FitsNot })
	placeMatters := len(a.placements) > 0 && fit.ReachesBeyondItsNode(a.here[0].Shape)
	return !placedThere && !placeMatters
}

// rehearse places replacements only where the drain waits for them.
func (s survey) rehearse(t trial, rules pods.Rules) (result Result, err error) {
	s.try(func() {
		inScope := func(pod *pods.Peer) bool { return applicationOf(pod) == t.owner }
		r := &run{World: s.World, ctx: s.ctx, node: t.node, rules: rules, inScope: inScope}
		r.play()
		result = r.result()
		err = r.fault
	})
	return result, err
}

// Unread says what the credentials did not show, and what that leaves open.
func (w *World) Unread() (notes []string) {
	add := func(lacking bool, note string) {
		if lacking {
			notes = append(notes, note)
		}
	}
	add(w.budgetsUnread, "the right to list poddisruptionbudgets would show the budgets that block a drain")
	add(w.nodes == nil, "the rights to list nodes, and pods in all namespaces, would show replicas on closed nodes, and whether replacements have a place")
	add(w.nodes != nil && !w.allPods, "the right to list pods in all namespaces would show whether replacements have room")
	add(w.objects.Services.Denied(), "the right to list services would show those that lose a pod while its replacement starts")
	add(w.objects.NetworkPolicies.Denied(), "the right to list networkpolicies would show those that lose a pod while its replacement starts")
	add(w.objects.Quotas.Denied(), "the right to list resourcequotas would show those that have no room for a replacement")
	return notes
}
