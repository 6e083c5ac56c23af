package main

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// targetFlags are the flags that are part of naming a target.
type targetFlags struct {
	podSelector, selector string
	old                   bool
}

func (f *targetFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.podSelector, "pod-selector", "", "only the node's pods that match this label selector; its outcome is not the node's all-clear")
	flags.StringVarP(&f.selector, "selector", "l", "", "label selector: of pods after the word pods, or else of nodes")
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
	kind, isKind := events.ParseKind(args[0])
	if isKind && len(args) == 1 {
		return nil, wire.Usagef("name the %s: %s/NAME", kind, kind)
	}
	var prefix string
	if isKind {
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
