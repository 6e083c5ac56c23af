package engine

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// withGates adds the gates of another policy. Only a gate whose flag is named as off stays off.
func withGates(policy, other events.Policy, named []string) events.Policy {
	policy.Settle = max(policy.Settle, other.Settle)
	policy.Reopens = (policy.Reopens || other.Reopens) && policy.Reopens == policy.WaitReplacements && other.Reopens == other.WaitReplacements
	policy.WaitReplacements = policy.WaitReplacements || other.WaitReplacements
	policy.FailOnKilled = policy.FailOnKilled || other.FailOnKilled
	policy.RequireNodeCheck = policy.RequireNodeCheck || other.RequireNodeCheck
	policy.AcceptPresumed = policy.AcceptPresumed && (other.AcceptPresumed || slices.Contains(named, "accept"))
	policy.SkipVolumes = policy.SkipVolumes && (other.SkipVolumes || slices.Contains(named, "wait-volumes"))
	policy.SkipData = policy.SkipData && (other.SkipData || slices.Contains(named, "wait-data"))
	return policy
}

func takesOver(request wire.Request, j *journal.Journal) bool {
	return request.Policy.Act && !j.Drain.Opened().Policy.Act
}

// join adds a command to an open drain. Neither its gates nor those of the commands before it are lost.
// It fails with errEnded if the drain ends first, since that verdict may not have passed them.
func (e *Engine) join(ctx context.Context, j *journal.Journal, request wire.Request, asked events.Terms) (wire.Reply, error) {
	var reply wire.Reply
	seen := len(j.Log)
	tookOver := false
	err := j.Decide(ctx, e.Clock, func() ([]events.Event, error) {
		terms := j.Drain.Opened().Terms
		open := terms.Policy
		if takesOver(request, j) {
			terms = asked
			tookOver = true
			terms.Policy = withGates(asked.Policy, open, request.Named)
		} else if conflicts := request.Conflicts(open); len(conflicts) > 0 && !tookOver {
			return nil, wire.Usagef("drain %s is open with another policy: %s; leave that out to join it, or end it with allclear drain --replace",
				j.Drain.Opened().ID, strings.Join(conflicts, ", "))
		} else {
			// What a joiner leaves unsaid is the open drain's to say, but a batch asks for gates without naming them.
			terms.Policy = withGates(open, request.Policy, []string{"accept", "wait-volumes", "wait-data"})
		}
		reply.Policy = new(terms.Policy)
		if terms.Policy == open {
			return nil, nil
		} else if j.Drain.State().Ended() {
			return nil, errEnded
		}
		return []events.Event{currentRules(), {Type: events.TypeTakeOver, TakeOver: &terms}}, nil
	})
	if err != nil {
		return wire.Reply{}, err
	}
	if !request.Policy.Act { // a waiter's default gates are its own, whoever opened the drain
		reply.Policy.SkipVolumes = reply.Policy.SkipVolumes && request.Policy.SkipVolumes
		reply.Policy.SkipData = reply.Policy.SkipData && request.Policy.SkipData
	}
	reply.ID = j.Drain.Opened().ID
	reply.Joined = !tookOver
	if target := request.Target; target.Kind == events.KindPods && target.Node == "" {
		reply.Notes = []string{"warning: it covers only the pods that matched at " + j.Log[0].At.Format(time.RFC3339) +
			"; cancel it to start afresh"}
	}
	if tookOver {
		note := "took over a drain that was only being observed"
		if kept := wire.Differences(*reply.Policy, asked.Policy); len(kept) > 0 {
			note += ", and keeps its " + strings.Join(kept, " and ")
		}
		reply.Notes = append(reply.Notes, note)
	}
	return reply, e.publish(ctx, j, seen)
}

// rejoinDeleted joins a drain whose target was deleted while nothing ran it, so that it still ends.
func (e *Engine) rejoinDeleted(ctx context.Context, adapter port.Cluster, request wire.Request, notFound error) (wire.Reply, error) {
	ids, _ := e.Store.Claimed(ctx, e.Cluster, request.Target.Kind.Orchestrator())
	for _, id := range ids {
		j, err := e.Current(ctx, id)
		if err != nil || j.Drain.State().Ended() || !names(request.Target, j.Drain.Opened().Target) {
			continue
		}
		if here, err := Site(ctx, adapter); err == nil && j.Drain.Opened().Site.Same(here) {
			request.Policy.Act = false // there is nothing left to take over
			return e.join(ctx, j, request, events.Terms{})
		}
	}
	return wire.Reply{}, notFound
}

// names reports whether a target as it was typed is the one that was resolved.
func names(typed, resolved events.Target) bool {
	return typed.Kind == resolved.Kind && typed.Namespace == resolved.Namespace && typed.Old == resolved.Old &&
		(typed.Name == resolved.Name || typed.Name == resolved.Alias)
}
