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
	opened := drain.Opened()
	cell := claims.OwingCell(opened.Cluster, opened.Target.Kind.Orchestrator())
	return update(ctx, cell, func(ids []string) ([]string, bool) {
		return append(ids, opened.ID), !slices.Contains(ids, opened.ID)
	})
}

// NotePaid takes a drain off the list.
func NotePaid(ctx context.Context, claims port.Claims, cluster string, orchestrator events.Orchestrator, id string) error {
	return update(ctx, claims.OwingCell(cluster, orchestrator), func(ids []string) ([]string, bool) {
		listed := slices.Contains(ids, id)
		return slices.DeleteFunc(ids, func(other string) bool { return other == id }), listed
	})
}

// Owing returns the IDs on the list.
func Owing(ctx context.Context, claims port.Claims, cluster string, orchestrator events.Orchestrator) ([]string, error) {
	ids, _, err := readList[[]string](ctx, claims.OwingCell(cluster, orchestrator))
	return ids, err
}
