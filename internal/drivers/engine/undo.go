package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Every undo goes through Engine.undo. fsm/ledger.go says which are due.

// ErrOwed marks a drain that has its outcome, and a change that could not be undone. The ledger keeps that for a later try.
var ErrOwed = errors.New("the next allclear drain, restore or serve --allow-drain tries again")

// undo logs the intent to undo the changes, and then undoes each and logs how that went. It goes on after
// a failure, and returns what it did. Why is ActionHalt or ActionRestore.
func (e *Engine) undo(ctx context.Context, cluster port.Undoer, j *journal.Journal, why events.ActionKind, pick picker) (notes []string, faults error) {
	actions, err := e.intendUndo(ctx, j, why, pick)
	if err != nil {
		return nil, err
	}
	for _, action := range actions {
		change := events.Change{Kind: action.Of, UID: action.UID, Undo: action.Undo}
		note, err := cluster.Undo(ctx, j.Drain.Opened(), change)
		if ctx.Err() != nil { // the intent stands, which says that it may or may not have been done
			return notes, errors.Join(faults, ctx.Err())
		}
		if err == nil && note != "" {
			notes = append(notes, note)
		}
		action.Detail = note
		logged := j.Decide(ctx, e.Clock, func() ([]events.Event, error) { return []events.Event{port.Result(action, err)}, nil })
		faults = errors.Join(faults, err, logged)
	}
	return notes, faults
}

// picker chooses the changes to undo, from the drain as it stands when the intent is stored.
type picker func(*fsm.Drain) []events.Change

func these(changes []events.Change) picker {
	return func(*fsm.Drain) []events.Change { return changes }
}

func dueAnd(others []events.Change) picker {
	return func(drain *fsm.Drain) []events.Change {
		changes := journal.Due(drain)
		for _, other := range others {
			same := func(change events.Change) bool { return change.Kind == other.Kind && change.UID == other.UID }
			if !slices.ContainsFunc(changes, same) {
				changes = append(changes, other)
			}
		}
		return changes
	}
}

// intendUndo stores the intents. It lists the drain before, in case of a crash, and after, in case a payer has just taken it off.
func (e *Engine) intendUndo(ctx context.Context, j *journal.Journal, why events.ActionKind, pick picker) (actions []events.Action, err error) {
	if err := journal.ListAsOwing(ctx, e.Store, j.Drain.Opened()); err != nil {
		return nil, err
	}
	err = j.Decide(ctx, e.Clock, func() (intents []events.Event, _ error) {
		actions = nil
		for _, change := range pick(j.Drain) {
			action := events.Action{Kind: why, Of: change.Kind, UID: change.UID, Undo: change.Undo}
			actions = append(actions, action)
			intents = append(intents, port.Intent(action))
		}
		return intents, nil
	})
	if err != nil {
		return nil, err
	}
	return actions, journal.NoteOwing(ctx, e.Store, j.Drain)
}

// pay tries once to undo each of the drain's changes that is due, and the others that it is given.
func (e *Engine) pay(ctx context.Context, j *journal.Journal, others []events.Change) (notes []string, err error) {
	due := dueAnd(others)
	if len(due(j.Drain)) == 0 {
		return nil, nil
	}
	opened := j.Drain.Opened()
	cluster, err := e.adapterFor(ctx, opened)
	if err != nil {
		return nil, port.Permanent(owedError(j, err))
	}
	notes, err = e.undo(ctx, cluster, j, events.ActionHalt, due)
	if err != nil {
		return notes, owedError(j, err)
	}
	return notes, j.NotePaid(ctx, e.Store, opened.Cluster, opened.Target.Kind.Orchestrator())
}

func owedError(j *journal.Journal, cause error) error {
	return fmt.Errorf("drain %s is %s, and not all of its changes are undone: %w; %w", j.ID(), j.Drain.State(), cause, ErrOwed)
}

// PayOwed tries once to undo all that is due in the cluster's drains, and returns what it did.
func (e *Engine) PayOwed(ctx context.Context, orchestrator events.Orchestrator) (notes []string, faults error) {
	owing, faults := journal.Owing(ctx, e.Store, e.Cluster, orchestrator)
	for _, id := range owing {
		done, err := e.payListed(ctx, orchestrator, id)
		notes = append(notes, done...)
		faults = errors.Join(faults, err)
	}
	return notes, faults
}

func (e *Engine) payListed(ctx context.Context, orchestrator events.Orchestrator, id string) ([]string, error) {
	j := journal.New(e.Store, id)
	if err := j.Sync(ctx); err != nil {
		return nil, err
	}
	if len(journal.Due(j.Drain)) == 0 { // it has been paid, or pruned
		return nil, j.NotePaid(ctx, e.Store, e.Cluster, orchestrator)
	}
	return e.pay(ctx, j, nil)
}

// payBeforeActing does a service's duty for a command that runs without one. Another drain's debt does not stop it.
func (e *Engine) payBeforeActing(ctx context.Context, target events.Target) []string {
	notes, err := e.PayOwed(ctx, target.Kind.Orchestrator())
	if err != nil {
		notes = append(notes, "warning: "+err.Error())
	}
	return notes
}

// UndoAbandoned undoes the changes that the cluster shows of drains which nothing runs any more, in this store or another.
func (e *Engine) UndoAbandoned(ctx context.Context, orchestrator events.Orchestrator) (notes []string, faults error) {
	cluster, err := e.Adapter(orchestrator)
	if err != nil {
		return nil, err
	}
	for target, changes := range cluster.Abandoned() {
		done, err := e.undoAbandoned(ctx, cluster, target, changes)
		notes = append(notes, done...)
		faults = errors.Join(faults, err)
	}
	return notes, faults
}

func (e *Engine) undoAbandoned(ctx context.Context, cluster port.Cluster, target events.Target, changes []events.Change) ([]string, error) {
	resolved, err := cluster.Resolve(ctx, target)
	if err != nil {
		return nil, err
	}
	j, err := e.soundLog(ctx, resolved)
	if err == nil && j == nil {
		j, err = e.logForUndo(ctx, cluster, resolved, servedBy)
	}
	if err != nil {
		return nil, err
	}
	return e.undo(ctx, cluster, j, events.ActionHalt, these(changes))
}

// soundLog returns the target's latest drain, or nil if this store has none that is undamaged.
func (e *Engine) soundLog(ctx context.Context, resolved port.Resolved) (*journal.Journal, error) {
	j, err := e.latest(ctx, events.Opened{Cluster: e.Cluster, Target: resolved.Target, UID: resolved.UID})
	if err != nil || j == nil || j.Damaged() != nil {
		return nil, err
	}
	return j, nil
}

// logForUndo opens a drain that is cancelled from the start, so that the undo of another store's change has a log.
func (e *Engine) logForUndo(ctx context.Context, cluster port.Identified, resolved port.Resolved, by string) (*journal.Journal, error) {
	opened, err := e.describe(ctx, cluster, resolved)
	if err != nil {
		return nil, err
	}
	opened.By = by
	why := events.Statement{By: by, Reason: "it only logs the undo of what an abandoned drain left"}
	j, _, err := e.create(ctx, opened, []events.Event{{Type: events.TypeCancel, Cancel: &why}}, alwaysNeeded)
	return j, err
}
