package journal

import (
	"context"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// The drains with an undo that is due are kept on a list, so that whoever may act finds them. Only their logs say what they owe.

// Due returns the drain's changes whose undo is due.
func Due(drain *fsm.Drain) []events.Change {
	return slices.DeleteFunc(drain.Owed(), func(change events.Change) bool { return !change.Due })
}

// NoteOwing lists the drain, if it has any.
func NoteOwing(ctx context.Context, claims port.Claims, drain *fsm.Drain) error {
	if len(Due(drain)) == 0 {
		return nil
	}
	return ListAsOwing(ctx, claims, drain.Opened())
}

// ListAsOwing lists a drain that may be about to owe. One that is listed in vain is taken off by the next payer.
func ListAsOwing(ctx context.Context, claims port.Claims, opened events.Opened) error {
	cell := claims.OwingCell(opened.Cluster, opened.Target.Kind.Orchestrator())
	return update(ctx, cell, func(ids []string) ([]string, bool) {
		return append(ids, opened.ID), !slices.Contains(ids, opened.ID)
	})
}

// NotePaid takes the drain off the list. It then reads on, in case another writer has just found it listed.
func (j *Journal) NotePaid(ctx context.Context, claims port.Claims, cluster string, orchestrator events.Orchestrator) error {
	err := update(ctx, claims.OwingCell(cluster, orchestrator), func(ids []string) ([]string, bool) {
		listed := slices.Contains(ids, j.id)
		return slices.DeleteFunc(ids, func(other string) bool { return other == j.id }), listed
	})
	if err != nil {
		return err
	}
	if err := j.Sync(ctx); err != nil {
		return err
	}
	return NoteOwing(ctx, claims, j.Drain)
}

// Owing returns the IDs on the list.
func Owing(ctx context.Context, claims port.Claims, cluster string, orchestrator events.Orchestrator) ([]string, error) {
	ids, _, err := readList[[]string](ctx, claims.OwingCell(cluster, orchestrator))
	return ids, err
}

// OwingStore is what it takes to read the list, and the drains on it.
type OwingStore interface {
	Store
	port.Claims
}

// DueBefore returns what is due in the other drains of a drain's target, as far as those can be read.
func DueBefore(ctx context.Context, store OwingStore, drain events.Opened) (due []events.Change) {
	ids, _ := Owing(ctx, store, drain.Cluster, drain.Target.Kind.Orchestrator())
	for _, id := range ids {
		j, err := Load(ctx, store, id)
		if err == nil && id != drain.ID && j.Drain.Opened().UID == drain.UID {
			due = append(due, Due(j.Drain)...)
		}
	}
	return due
}
