package engine

import (
	"context"
	"errors"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Open implements wire.Service.
func (e *Engine) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	request.DropIdleDefaults()
	if err := e.refusal(request); err != nil {
		return wire.Reply{}, err
	}
	request.Policy = e.effective(request)
	cluster, resolved, err := e.resolve(ctx, request.Target)
	if errors.Is(err, port.ErrNotFound) {
		return e.rejoinDeleted(ctx, cluster, request, err)
	}
	if err != nil {
		return wire.Reply{}, err
	}
	opened, err := e.describe(ctx, cluster, resolved)
	if err != nil {
		return wire.Reply{}, err
	}
	opened.Terms = e.termsOf(ctx, cluster, request)
	notes, err := e.prepare(ctx, cluster, request, resolved, opened)
	if err != nil {
		return wire.Reply{}, err
	}
	for i := range resolved.Seen {
		resolved.Seen[i].Heard = "" // that was before this drain began
	}
	reply, err := e.createOrJoin(ctx, request, opened, resolved.Seen)
	reply.Notes = append(notes, reply.Notes...)
	return reply, err
}

func (e *Engine) refusal(request wire.Request) error {
	switch {
	case request.Policy.Act && !e.MayAct:
		return ErrObserveOnly
	case request.Policy.Act && request.Target.Old:
		return wire.Usagef("--old only waits: use allclear wait")
	}
	return request.Misuse()
}

// describe returns a new drain's identity.
func (e *Engine) describe(ctx context.Context, cluster port.Identified, resolved port.Resolved) (events.Opened, error) {
	site, err := Site(ctx, cluster)
	return events.Opened{ID: journal.NewID(e.Clock.Now()), Cluster: e.Cluster, Target: resolved.Target, UID: resolved.UID, Site: site}, err
}

func (e *Engine) termsOf(ctx context.Context, cluster port.Identified, request wire.Request) events.Terms {
	terms := events.Terms{Policy: request.Policy, By: request.By}
	if request.Policy.Act {
		terms.Actor = cluster.Caller(ctx)
	}
	if request.Timeout > 0 {
		terms.Deadline = e.Clock.Now().Add(time.Duration(request.Timeout)).UTC()
	}
	return terms
}

// prepare refuses a drain before anything is changed, and then clears the way for it. It returns what the caller should be told.
func (e *Engine) prepare(ctx context.Context, cluster port.Forecaster, request wire.Request, resolved port.Resolved, opened events.Opened) (notes []string, _ error) {
	j, err := e.holder(ctx, opened)
	if err != nil {
		return nil, err
	}
	takesOver := isOpen(j) && request.Policy.Act && !j.Drain.Opened().Policy.Act
	if isOpen(j) && !takesOver && !request.Replace {
		return nil, nil // it only joins
	}
	notes, err = vet(ctx, cluster, resolved, request.Policy)
	if err != nil || !request.Policy.Act {
		return notes, err
	}
	notes = append(notes, e.payBeforeActing(ctx, request.Target)...)
	if request.Replace && isOpen(j) {
		if err := e.cancel(ctx, j.ID(), events.Statement{By: request.By, Reason: "--replace"}); err != nil {
			return nil, err
		}
		notes = append(notes, "replaces drain "+j.ID()+", and inherits what that had not proven stopped")
	}
	return notes, nil
}

// vet returns the forecast's refusal, or else its warnings.
func vet(ctx context.Context, cluster port.Forecaster, resolved port.Resolved, policy events.Policy) (warnings []string, _ error) {
	forecast, err := cluster.Forecast(ctx, resolved, policy)
	if err != nil {
		return nil, err
	}
	if err := forecast.Refusal(); err != nil {
		return nil, err
	}
	for _, warning := range forecast.With(wire.Warns) {
		warnings = append(warnings, "warning: "+warning.String())
	}
	return warnings, nil
}

// createOrJoin starts over if the drain that it would join ends first.
func (e *Engine) createOrJoin(ctx context.Context, request wire.Request, opened events.Opened, seen []events.Event) (wire.Reply, error) {
	for {
		j, created, err := e.create(ctx, opened, seen, alwaysNeeded)
		if err != nil {
			return wire.Reply{}, err
		}
		if created {
			return wire.Reply{ID: j.ID(), Policy: &opened.Policy}, nil
		}
		if endedByLoss(j) { // this command would have resumed it, so it is the one to be told
			return wire.Reply{ID: j.ID(), Joined: true, Notes: []string{"the same command starts a new drain"}}, nil
		}
		if reply, err := e.join(ctx, j, request, opened.Terms); !errors.Is(err, errEnded) {
			return reply, err
		}
		opened.ID = journal.NewID(e.Clock.Now()) // that drain has this one's ID, if its opener used this one's claim
	}
}
