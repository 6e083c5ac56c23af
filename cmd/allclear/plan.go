package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/memstore"
	"github.com/allclear-io/allclear/internal/text/render"
)

// newRoll turns the arguments and flags into a roll.
func (a *app) newRoll(ctx context.Context, args []string, flags *drainFlags, intent intent) (*roll.Roll, error) {
	plan, err := flags.checked()
	if err != nil {
		return nil, err
	}
	machines, bySelector := machineSelection(args, &flags.naming)
	if !bySelector {
		plan.Targets, err = a.targets(args, &flags.naming)
		if err != nil {
			return nil, err
		}
	}
	s, err := a.connect(ctx, intent)
	if err != nil {
		return nil, err
	}
	if bySelector {
		plan.Targets, err = a.selectMachines(ctx, s, machines, &flags.naming)
		if err != nil {
			return nil, err
		}
	}
	plan.BySelector = bySelector
	plan.Selection = machines
	if !bySelector {
		plan.Selection = events.Target{Kind: plan.Targets[0].Kind}
	}
	mayHaveEndedAll := intent == acting && (plan.Hooks.PostDrain != "" || plan.Identity.Name != "")
	if len(plan.Targets) == 0 && !mayHaveEndedAll {
		return nil, fmt.Errorf("no %s matches %q", machines.Kind, machines.Selector)
	}
	plan.Run = rand.Text()
	plan.Describe = render.Target
	plan.Narrow = func(node events.Target) (events.Target, error) { return a.qualify(node, &flags.naming) }
	if err := errors.Join(flags.fit(&plan), a.identify(&plan, &flags.naming)); err != nil {
		return nil, err
	}
	r := &roll.Roll{Plan: plan, Rolls: a.rolls(s), Service: s.service, Drains: a.drainLogs(s)}
	r.Operator = terminal{a, s, &r.Plan}
	if !flags.isRoll(&plan) {
		return r, nil
	}
	return r, a.placeRoll(ctx, s, r, flags.guarded())
}

// isRoll is false for the drain of one target with nothing around it.
func (f *drainFlags) isRoll(plan *roll.Plan) bool {
	return plan.BySelector || len(plan.Targets) > 1 || plan.PreDrain || fsm.FollowsUp(plan.Terms) || f.guarded()
}

// identify makes the key as every release has, so that their rolls resume.
func (a *app) identify(plan *roll.Plan, naming *targetFlags) error {
	var named []string
	for _, target := range plan.Targets {
		if !plan.BySelector {
			named = append(named, render.Target(target))
		}
	}
	command := []string{a.cluster, naming.selector, plan.Hooks.PreDrain, plan.Hooks.PostDrain, fmt.Sprint(plan.Terms.Restore, plan.Terms.ExpectReboot)}
	if plan.Terms.ExpectReplacement {
		command = append(command, "--expect-replacement")
	}
	plan.Identity.Key = wire.Digest(slices.Concat(command, named)...)
	plan.Identity.Scope = wire.Digest(slices.Concat([]string{string(plan.Selection.Kind), naming.selector}, slices.Sorted(slices.Values(named)))...)
	if naming.podSelector == "" {
		return nil
	}
	pods, err := kubernetes.Selection("", "any", naming.podSelector)
	plan.Identity.Pods = pods.Selector
	return err
}

// placeRoll notes the real cluster, or finds out whether the service can keep the roll's log.
func (a *app) placeRoll(ctx context.Context, s *session, r *roll.Roll, guarded bool) error {
	service, throughService := s.service.(*remote.Caller)
	if !throughService {
		adapter, err := a.adapter(r.Selection.Kind.Orchestrator())
		if err == nil {
			r.Identity.Site, err = engine.Site(ctx, adapter)
		}
		return err
	}
	_, tooOld := service.Admissions(ctx)
	if !errors.Is(tooOld, wire.ErrNoRolls) {
		return tooOld
	}
	inspectsNodes := service.InspectsNodes(ctx)
	if r.Identity.Name != "" || guarded && !inspectsNodes {
		return fmt.Errorf("%w; upgrade it first", tooOld)
	}
	warning := "so this one cannot be listed or paused, and other rolls do not see it"
	if !inspectsNodes {
		warning += "; nor does it wait for DaemonSet pods"
		r.Terms.WaitDaemons = false
		r.Terms.EvictsDaemons = false
	}
	render.Linef(a.stderr, "warning: %v, %s", tooOld, warning)
	r.Unrecorded = true
	r.Terms.Taints = false
	r.Rolls.Log = journal.NewRolls(memstore.New(), a.cluster)
	return nil
}
