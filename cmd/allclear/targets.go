package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/text/render"
)

// targetFlags are the flags that are part of naming a target.
type targetFlags struct {
	podSelector, selector string
	old                   bool
}

func (f *targetFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.podSelector, "pod-selector", "", "only the node's pods that match this label selector; its outcome is not the node's all-clear")
	flags.StringVarP(&f.selector, "selector", "l", "", "label selector: of pods after the word pods, or else of the nodes to drain")
	flags.BoolVar(&f.old, "old", false, "only a workload's pods of superseded revisions")
}

// targets reads KIND/NAME..., KIND NAME... or NAME... as kubectl does.
func (a *app) targets(args []string, flags *targetFlags) ([]events.Target, error) {
	if flags.selector != "" {
		return a.selected(args, flags)
	}
	if len(args) == 0 {
		return nil, wire.Usagef("name a target, such as node/NAME")
	}
	prefix := ""
	if kind, isKind := events.ParseKind(args[0]); isKind && len(args) == 1 {
		return nil, wire.Usagef("name the %s: %s/NAME", kind, kind)
	} else if isKind {
		prefix = args[0] + "/"
		args = args[1:]
	}
	var targets []events.Target
	for _, arg := range args {
		target, err := events.ParseTarget(prefix + arg)
		if err == nil {
			target, err = a.qualify(target, flags)
		}
		if err != nil {
			return nil, wire.Usagef("%v", err)
		}
		if !slices.Contains(targets, target) {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

func (a *app) selected(args []string, flags *targetFlags) ([]events.Target, error) {
	if kind, _ := events.ParseKind(strings.Join(args, " ")); kind != events.KindPod || flags.old || flags.podSelector != "" {
		return nil, wire.Usagef("--selector goes with the word pods and no name, as in: pods -l app=web")
	}
	target, err := kubernetes.Selection(a.namespace(events.KindPods), "", flags.selector)
	if err != nil {
		return nil, wire.Usagef("%v", err)
	}
	return []events.Target{target}, nil
}

// machineSelection reads -l SELECTOR, alone or after the word nodes or nomad-nodes.
func machineSelection(args []string, flags *targetFlags) (events.Target, bool) {
	kind := events.KindNode
	if len(args) > 0 {
		kind, _ = events.ParseKind(strings.Join(args, " "))
	}
	return events.Target{Kind: kind, Selector: flags.selector}, kind.IsMachine() && strings.TrimSpace(flags.selector) != ""
}

func (a *app) selectMachines(ctx context.Context, s *session, selection events.Target, flags *targetFlags) (targets []events.Target, err error) {
	if _, err := kubernetes.Selection("", "", selection.Selector); err != nil {
		return nil, wire.Usagef("%v", err)
	}
	machines, err := s.service.Machines(ctx, wire.Request{Target: selection})
	for _, machine := range machines {
		target, err := a.qualify(machine.Target, flags)
		if err != nil {
			return nil, wire.Usagef("%v", err)
		}
		targets = append(targets, target)
	}
	return targets, err
}

func (a *app) qualify(target events.Target, flags *targetFlags) (events.Target, error) {
	if flags.podSelector != "" {
		if target.Kind != events.KindNode || flags.old {
			return target, errors.New("--pod-selector needs a Kubernetes node")
		}
		return kubernetes.Selection("", target.Name, flags.podSelector)
	}
	target.Namespace = a.namespace(target.Kind)
	target.Old = flags.old
	return target, target.Validate()
}

func (a *app) oneTarget(args []string, flags *targetFlags) (events.Target, error) {
	targets, err := a.targets(args, flags)
	if err == nil && len(targets) != 1 {
		err = wire.Usagef("name one target, not %d", len(targets))
	}
	if err != nil {
		return events.Target{}, err
	}
	return targets[0], nil
}

// locate connects, and returns the ID given or that of the target's latest drain.
func (a *app) locate(ctx context.Context, args []string, flags *targetFlags, intent intent) (*session, string, error) {
	if len(args) == 1 && journal.IsID(args[0]) {
		s, err := a.connect(ctx, intent)
		return s, args[0], err
	}
	target, err := a.oneTarget(args, flags)
	if err != nil {
		return nil, "", err
	}
	s, err := a.connect(ctx, intent)
	if err != nil {
		return nil, "", err
	}
	id, err := a.latest(ctx, s, target)
	if errors.Is(err, errNoDrain) && target.Kind == events.KindNomadNode {
		// Only Nomad can expand an ID's prefix.
		forecast, checkErr := s.service.Predict(ctx, wire.Request{Target: target})
		if checkErr != nil {
			return nil, "", fmt.Errorf("%w: %w", err, checkErr)
		}
		id, err = a.latest(ctx, s, forecast.Target)
	}
	return s, id, err
}

var errNoDrain = errors.New("no drain is on record")

func (a *app) latest(ctx context.Context, s *session, target events.Target) (string, error) {
	var pointers []jetstream.Pointer
	err := journal.Retry(ctx, func() (err error) {
		if s.engine != nil { // no service keeps the statuses current
			if err := (project.Status{Store: s.store}).CatchUp(ctx); err != nil {
				return err
			}
		}
		pointers, err = s.store.Pointers(ctx, a.cluster, target)
		return err
	})
	if err == nil && s.engine != nil && len(pointers) > 0 {
		pointers, err = a.inThisCluster(ctx, target, pointers)
	}
	if err != nil {
		return "", err
	}
	if len(pointers) == 0 {
		return "", fmt.Errorf("%w for %s in the cluster %q", errNoDrain, render.Target(target), a.cluster)
	}
	for _, other := range pointers[1:] {
		if other.Name != pointers[0].Name {
			return "", fmt.Errorf("%s is ambiguous: it names %s and %s", target, pointers[0].Name, other.Name)
		}
	}
	return pointers[0].ID, nil
}

// inThisCluster keeps the drains of the cluster that the credentials reach. One data folder serves
// every kubeconfig context, and their nodes may share names.
func (a *app) inThisCluster(ctx context.Context, target events.Target, pointers []jetstream.Pointer) ([]jetstream.Pointer, error) {
	adapter, err := a.adapter(target.Kind.Orchestrator())
	if err != nil {
		if errors.Is(err, errNoKubeconfig) && len(pointers) == 1 {
			return pointers, nil
		}
		return nil, fmt.Errorf("cannot tell which cluster's %s is meant; give a drain's ID: %w", target, err)
	}
	here := events.Site{Endpoint: adapter.Endpoint()}
	if index := slices.IndexFunc(pointers, func(p jetstream.Pointer) bool { return p.Site.Endpoint == here.Endpoint }); index >= 0 {
		here = pointers[index].Site
	} else if here, err = engine.Site(ctx, adapter); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pointers, func(p jetstream.Pointer) bool { return !p.Site.Same(here) }), nil
}

// completeKinds offers the prefixes of targets.
func completeKinds(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var kinds []cobra.Completion
	for _, kind := range []events.Kind{
		events.KindNode, events.KindPod, events.KindDeployment, events.KindStatefulSet,
		events.KindReplicationController, events.KindNomadNode, events.KindNomadJob,
	} {
		if strings.HasPrefix(string(kind), typed) {
			kinds = append(kinds, string(kind)+"/")
		}
	}
	return kinds, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}
