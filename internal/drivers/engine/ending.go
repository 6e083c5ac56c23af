package engine

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// publish hands on the journal, whose events from the given index are this engine's own, and finishes
// a drain that has ended. Every step is safe to repeat, and the claim goes last, so a crash loses none.
func (e *Engine) publish(ctx context.Context, j *journal.Journal, from int) error {
	e.Publisher.Announce(ctx, j, from)
	if err := errors.Join(e.Publisher.Publish(ctx, j), journal.NoteUnsettled(ctx, e.Store, j.Drain)); err != nil || !j.Drain.State().Ended() {
		return err
	}
	opened := j.Drain.Opened()
	if e.MayAct && j.Drain.NeedsHalt() {
		adapter, err := e.adapterFor(ctx, opened)
		if err == nil {
			_, err = e.perform(ctx, j, events.ActionHalt, func() (string, error) {
				return "", journal.Retry(ctx, func() error { return adapter.Halt(ctx, opened) })
			})
		}
		if err != nil {
			return err
		}
	}
	return journal.Retry(ctx, func() error {
		if err := e.Store.Retire(ctx, opened, j.First); err != nil {
			return err
		}
		if opened.UID == "" { // lost with the log's opening
			return e.Store.Abandon(ctx, opened.Cluster, opened.Target.Kind.Orchestrator(), opened.ID)
		}
		return e.Store.Release(ctx, opened)
	})
}

// perform logs the intent of an action that follows a drain, does it, and logs the result.
func (e *Engine) perform(ctx context.Context, j *journal.Journal, kind events.ActionKind, do func() (string, error)) (string, error) {
	record := func(event events.Event) error {
		return j.Decide(ctx, e.Clock, func() ([]events.Event, error) { return []events.Event{event}, nil })
	}
	if err := record(port.Intent(events.Action{Kind: kind})); err != nil {
		return "", err
	}
	note, err := do()
	return note, errors.Join(err, record(port.Result(events.Action{Kind: kind, Detail: note}, err)))
}

// Restore implements wire.Service. It first cancels a drain that is open, which would otherwise go on
// evicting until its observer saw the change.
func (e *Engine) Restore(ctx context.Context, request wire.Request) (wire.Reply, error) {
	if !e.MayAct {
		return wire.Reply{}, ErrObserveOnly
	}
	adapter, resolved, err := e.resolve(ctx, request.Target)
	if err != nil {
		return wire.Reply{}, err
	}
	j, err := e.latest(ctx, events.Opened{Cluster: e.Cluster, Target: resolved.Target, UID: resolved.UID})
	if err != nil {
		return wire.Reply{}, err
	}
	if j == nil || j.Damaged() != nil { // the closing is on record in another store, or in the cluster alone
		note, err := adapter.Restore(ctx, resolved, "")
		return wire.Reply{Notes: []string{note}}, err
	}
	var reply wire.Reply
	if j.Drain.Opened().Policy.Act && !j.Drain.State().Ended() {
		instruction := wire.Instruction{ID: j.Drain.Opened().ID, Cancel: &events.Statement{By: request.By, Reason: "restore"}}
		reply, err = e.Tell(ctx, instruction)
		if err != nil && !errors.Is(err, errEnded) {
			return wire.Reply{}, err
		}
	}
	note, err := e.perform(ctx, j, events.ActionRestore, func() (string, error) {
		return adapter.Restore(ctx, resolved, j.Drain.Memory().Target.Receipt)
	})
	reply.Notes = append(reply.Notes, note)
	return reply, err
}
