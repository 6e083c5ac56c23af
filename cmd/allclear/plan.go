package main

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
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
	plan.Run = rand.Text()
	plan.Describe = render.Target
	plan.Narrow = func(node events.Target) (events.Target, error) { return a.qualify(node, &flags.naming) }
	s, err := a.connectForTargets(ctx, &plan, args, &flags.naming, intent)
	if err != nil {
		return nil, err
	}
	mayResume := intent == acting && plan.MayHaveEndedAll()
	if len(plan.Targets) == 0 && !mayResume {
		return nil, plan.NoTargets()
	}
	if err := errors.Join(plan.Fit(), a.identify(&plan, &flags.naming)); err != nil {
		return nil, err
	}
	r := &roll.Roll{Plan: plan, Rolls: a.rolls(s), Service: s.service, Drains: a.drainLogs(s)}
	r.Operator = terminal{a, s, &r.Plan}
	if !r.IsRoll() {
		return r, nil
	}
	return r, a.placeRoll(ctx, s, r)
}

// connectForTargets gives the plan its targets. Names are checked before connecting, and a selector needs the connection.
func (a *app) connectForTargets(ctx context.Context, plan *roll.Plan, args []string, naming *targetFlags, intent intent) (*session, error) {
	machines, bySelector := machineSelection(args, naming)
	if !bySelector {
		targets, err := a.targets(args, naming)
		if err != nil {
			return nil, err
		}
		plan.Targets = targets
		plan.Selection = events.Target{Kind: targets[0].Kind}
		return a.connect(ctx, intent)
	}
	s, err := a.connect(ctx, intent)
	if err != nil {
		return nil, err
	}
	plan.BySelector = true
	plan.Selection = machines
	plan.Targets, err = a.selectMachines(ctx, s, machines, naming)
	return s, err
}

func (a *app) identify(plan *roll.Plan, naming *targetFlags) error {
	plan.Identify(a.cluster, naming.selector)
	if naming.podSelector == "" {
		return nil
	}
	pods, err := kubernetes.Selection("", "any", naming.podSelector)
	plan.Identity.Pods = pods.Selector
	return err
}

// placeRoll notes the real cluster, or finds out whether the service can keep the roll's log.
func (a *app) placeRoll(ctx context.Context, s *session, r *roll.Roll) error {
	service, throughService := s.service.(*remote.Caller)
	if !throughService {
		adapter, err := a.adapter(r.Selection.Kind.Orchestrator())
		if err != nil {
			return err
		}
		r.Identity.Site, err = engine.Site(ctx, adapter)
		return err
	}
	if _, err := service.Admissions(ctx); !errors.Is(err, wire.ErrNoRolls) {
		return err
	}
	return r.Unrecord(journal.NewRolls(memstore.New(), a.cluster), service.InspectsNodes(ctx))
}
