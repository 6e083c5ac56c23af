package engine

import (
	"context"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// join adds a command to an open drain. It fails with errEnded if the drain ends first, since that verdict
// may not have passed the command's gates.
func (e *Engine) join(ctx context.Context, j *journal.Journal, request wire.Request, asked events.Terms) (wire.Reply, error) {
	seen := len(j.Log)
	before := j.Drain.Opened().Policy
	var terms events.Terms
	var tookOver bool
	err := j.Decide(ctx, e.Clock, func() ([]events.Event, error) {
		open := j.Drain.Opened().Policy
		// The last try may have been stored though its answer was lost. Or another command's came first.
		wasStored := tookOver && sameTerms(j.Drain.Opened().Terms, terms)
		terms, tookOver = j.Drain.Join(asked, request.Waived())
		tookOver = tookOver || wasStored
		if !tookOver {
			terms.Policy = request.WithFileGates(terms.Policy)
		}
		switch conflicts := request.Conflicts(open); {
		case len(conflicts) > 0 && !tookOver:
			return nil, wire.Usagef("drain %s is open with another policy: %s; leave that out to join it, or end it with allclear drain --replace",
				j.ID(), strings.Join(conflicts, ", "))
		case terms.Policy == open:
			return nil, nil
		case j.Drain.State().Ended():
			return nil, errEnded
		}
		return []events.Event{port.CurrentRules(), {Type: events.TypeTakeOver, TakeOver: &terms}}, nil
	})
	if err != nil {
		return wire.Reply{}, err
	}
	reply := wire.Reply{ID: j.ID(), Joined: !tookOver, Policy: new(request.CountsOn(terms.Policy))}
	if target := request.Target; target.Kind == events.KindPods && target.Node == "" {
		reply.Notes = append(reply.Notes, "warning: it covers only the pods that matched at "+j.Began().Format(time.RFC3339)+"; cancel it to start afresh")
	}
	if tookOver {
		reply.Notes = append(reply.Notes, takeOverNote(terms.Policy, asked.Policy))
	} else {
		reply.Notes = append(reply.Notes, joinNotes(request, asked.Policy, before, terms.Policy)...)
	}
	return reply, e.publish(ctx, j, seen)
}

// joinNotes says what the command has added to the open drain, and where it has yielded.
func joinNotes(request wire.Request, asked, before, joined events.Policy) (notes []string) {
	if added := wire.Differences(joined, before); len(added) > 0 {
		notes = append(notes, "the open drain now has "+strings.Join(added, " and ")+", for every command that waits on it")
	}
	if yielded := request.Yielded(asked, joined); len(yielded) > 0 {
		notes = append(notes, "warning: the open drain's own flags apply: "+strings.Join(yielded, ", ")+"; allclear drain --replace starts one with yours")
	}
	return notes
}

func sameTerms(a, b events.Terms) bool {
	sameCommand := a.By == b.By && a.Deadline.Equal(b.Deadline)
	return sameCommand && a.Policy == b.Policy
}

func takeOverNote(policy, asked events.Policy) string {
	note := "took over a drain that was only being observed"
	if kept := wire.Differences(policy, asked); len(kept) > 0 {
		note += ", and keeps its " + strings.Join(kept, " and ")
	}
	return note
}

// rejoinDeleted joins a drain whose target was deleted while nothing ran it, so that it still ends.
func (e *Engine) rejoinDeleted(ctx context.Context, cluster port.Identified, request wire.Request, notFound error) (wire.Reply, error) {
	ids, _ := e.Store.Claimed(ctx, e.Cluster, request.Target.Kind.Orchestrator())
	for _, id := range ids {
		j, err := e.Current(ctx, id)
		if err != nil || j.Drain.State().Ended() || !names(request.Target, j.Drain.Opened().Target) {
			continue
		}
		if here, err := Site(ctx, cluster); err == nil && j.Drain.Opened().Site.Same(here) {
			request.Policy.Act = false // there is nothing left to take over
			return e.join(ctx, j, request, events.Terms{Policy: request.Policy})
		}
	}
	return wire.Reply{}, notFound
}

// names reports whether a target as it was typed is the one that was resolved.
func names(typed, resolved events.Target) bool {
	sameScope := typed.Kind == resolved.Kind && typed.Namespace == resolved.Namespace && typed.Old == resolved.Old
	sameName := typed.Name == resolved.Name || typed.Name == resolved.Alias
	return sameScope && sameName
}
