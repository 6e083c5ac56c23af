package kubernetes

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fleet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/guard"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// WatchMachines implements port.Fleet.
func (a *Adapter) WatchMachines(ctx context.Context, changed func(string), health func(error)) error {
	a.cluster.PodEvents.Expect()
	a.cluster.NodeEvents.Expect()
	ctx = pace.Urgent(ctx) // every drain waits for these watches
	rights := []kubeapi.Right{{Verb: "list", Resource: "nodes"}, {Verb: "watch", Resource: "nodes"}, {Verb: "list", Resource: "pods"}, {Verb: "watch", Resource: "pods"}}
	if a.NodeConditions {
		rights = append(rights, kubeapi.Right{Verb: "patch", Resource: "nodes/status"})
	}
	if err := kubeapi.Require(ctx, a.cluster.Client, rights); err != nil {
		return kubeapi.Explain(err)
	}
	cache := fleet.NewCache(a.cluster, changed)
	cache.Listeners = a.listeners
	a.fleet.Store(cache)
	cache.Run(ctx, a.cluster, health)
	return nil
}

// Guard returns the cluster's guard. It must come before WatchMachines.
func (a *Adapter) Guard(setup port.GuardSetup) (port.Guardable, error) {
	g, err := guard.New(a.cluster, setup)
	if err != nil {
		return nil, err
	}
	a.listeners = append(a.listeners, g.Roster)
	return g, nil
}

// Machine implements port.Fleet.
func (a *Adapter) Machine(ctx context.Context, name string) (port.MachineState, error) {
	cache := a.fleet.Load()
	machine := a.machine(name)
	reachable := machine.UID != "" && !machine.Unreachable
	if reachable && cache.Unwatched(name) {
		recordless, err := a.recordless(ctx, name)
		machine.Live = append(machine.Live, recordless...)
		machine.Unanswered = err != nil
	}
	return machine, nil
}

// machine returns what a service's cache knows, from which a drain's own watch can take over.
func (a *Adapter) machine(name string) port.MachineState {
	cache := a.fleet.Load()
	if cache != nil {
		a.cluster.PodEvents.Keep(name)
	}
	return cache.Machine(name)
}

// recordless returns the pods that a node's kubelet runs and no record shows.
func (a *Adapter) recordless(ctx context.Context, node string) ([]events.Workload, error) {
	running, err := a.kubelets.Running(ctx, node)
	if len(running) == 0 {
		return nil, err
	}
	// If the records cannot be read, a new drain finds out.
	_, _ = a.cluster.Pods(watching.Scope{Node: node}).Each(ctx, func(pod *corev1.Pod) error {
		running = slices.DeleteFunc(running, func(w events.Workload) bool { return w.UID == string(pod.UID) })
		return nil
	})
	return running, nil
}

// Publish implements port.Fleet.
func (a *Adapter) Publish(ctx context.Context, machine port.MachineState, standing port.Standing) error {
	if !a.NodeConditions {
		return nil
	}
	return a.fleet.Load().Publish(ctx, a.cluster.Client, machine, standing)
}

// Machines implements port.Cluster.
func (a *Adapter) Machines(ctx context.Context, target events.Target) (machines []wire.Machine, err error) {
	nodes := a.cluster.Nodes(watching.Scope{Name: target.Name})
	nodes.LabelSelector = target.Selector
	_, err = nodes.Each(ctx, func(node *corev1.Node) error {
		machines = append(machines, machineOf(node))
		return nil
	})
	return machines, kubeapi.Explain(err)
}

func machineOf(node *corev1.Node) wire.Machine {
	cordonIsOurs := kubeapi.SetBy(&node.ObjectMeta, kubeapi.FieldManager, "spec", "unschedulable")
	return wire.Machine{
		Target:  events.Target{Kind: events.KindNode, Name: node.Name},
		UID:     string(node.UID),
		Boot:    node.Status.NodeInfo.BootID,
		Zone:    node.Labels[corev1.LabelTopologyZone],
		Ready:   targets.Readiness(node).Status == corev1.ConditionTrue,
		Closed:  node.Spec.Unschedulable,
		Foreign: node.Spec.Unschedulable && !cordonIsOurs,
	}
}
