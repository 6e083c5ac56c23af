package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/text/render"
)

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
		here = pointers[index].Site // which spares a request
	} else {
		here, err = engine.Site(ctx, adapter)
	}
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pointers, func(p jetstream.Pointer) bool { return !p.Site.Same(here) }), nil
}
