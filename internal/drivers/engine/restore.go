package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Restore implements wire.Service.
func (e *Engine) Restore(ctx context.Context, request wire.Request) (wire.Reply, error) {
	if !e.MayAct {
		return wire.Reply{}, ErrObserveOnly
	}
	cluster, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Reply{}, err
	}
	j, err := e.soundLog(ctx, resolved)
	if err != nil {
		return wire.Reply{}, err
	}
	var reply wire.Reply
	if isOpen(j) && j.Drain.Opened().Policy.Act { // it would go on evicting until its observer saw the change
		reply.ID = j.ID()
		if err := e.cancel(ctx, j.ID(), events.Statement{By: request.By, Reason: "restore"}); err != nil {
			return wire.Reply{}, err
		}
	}
	notes, err := e.restore(ctx, cluster, resolved, j, request.By)
	if err != nil && len(notes) > 0 {
		return reply, fmt.Errorf("%s; %w", strings.Join(notes, "; "), err)
	}
	if err != nil {
		return reply, err
	}
	reply.Notes = append(e.payBeforeActing(ctx, request.Target), strings.Join(notes, "; "))
	return reply, nil
}

// restore undoes what the target shows of allclear's changes, and then its closing. The journal may be nil.
func (e *Engine) restore(ctx context.Context, cluster port.Cluster, resolved port.Resolved, j *journal.Journal, by string) ([]string, error) {
	changes, err := cluster.Marked(ctx, resolved)
	if err != nil {
		return nil, err
	}
	closing := events.Change{Kind: events.ActionClose}
	if j == nil && len(changes) == 0 {
		// Most often there is nothing to undo, or it is someone else's. That is not worth a drain in this store.
		note, err := cluster.Undo(ctx, events.Opened{Target: resolved.Target, UID: resolved.UID}, closing)
		if err != nil {
			return nil, err
		}
		return []string{note}, nil
	}
	if j == nil {
		j, err = e.logForUndo(ctx, cluster, resolved, by)
		if err != nil {
			return nil, err
		}
	}
	closing.Undo = j.Drain.Memory().Target.Receipt
	return e.undo(ctx, cluster, j, events.ActionRestore, these(append(changes, closing)))
}
