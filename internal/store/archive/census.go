package archive

import (
	"context"
	"maps"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// census is every drain that any part of the store knows of.
type census struct {
	store              BackupStore
	ids                []string
	statuses, outcomes map[string]port.Trace
	// partial is set if the credentials may read only the log and the statuses.
	partial bool
}

// takeCensus reads the traces before the log, so that a drain which goes on meanwhile leaves none ahead of it.
func takeCensus(ctx context.Context, store BackupStore) (*census, error) {
	statuses, err := tracesByID(ctx, store, port.PartStatuses)
	if err != nil {
		return nil, err
	}
	outcomes, err := tracesByID(ctx, store, port.PartOutcomes)
	partial := port.IsPermanent(err)
	if err != nil && !partial {
		return nil, err
	}
	c := &census{store: store, statuses: statuses, outcomes: outcomes, partial: partial}
	unlogged := maps.Clone(statuses)
	maps.Copy(unlogged, outcomes)
	for id, err := range journal.IDs(ctx, store) {
		if err != nil {
			return nil, err
		}
		c.ids = append(c.ids, id)
		delete(unlogged, id)
	}
	c.ids = append(c.ids, slices.Sorted(maps.Keys(unlogged))...)
	return c, nil
}

// tracesByID also returns those that it had read before an error.
func tracesByID(ctx context.Context, store BackupStore, part port.Part) (map[string]port.Trace, error) {
	traces := map[string]port.Trace{}
	for trace, err := range store.Traces(ctx, part) {
		if err != nil {
			return traces, err
		}
		if journal.IsID(trace.Verdict.ID) {
			traces[trace.Verdict.ID] = trace
		}
	}
	return traces, nil
}

// read returns a brief journal, held against the drain's traces. It is nil if there is no such drain after all.
func (c *census) read(ctx context.Context, id string, each func(*events.Event)) (*journal.Journal, error) {
	j := journal.Brief(c.store, id, each)
	err := journal.Retry(ctx, func() error { return c.inspect(ctx, j) })
	if err != nil || j.Absent() {
		return nil, err
	}
	return j, nil
}

func (c *census) inspect(ctx context.Context, j *journal.Journal) error {
	if err := j.Sync(ctx); err != nil {
		return err
	}
	status, hasStatus := c.statuses[j.ID()]
	outcome, hasOutcome := c.outcomes[j.ID()]
	traced := hasStatus || hasOutcome
	switch {
	case j.Count > 0 && traced:
		return j.Compare(ctx, status, outcome)
	case hasOutcome && !hasStatus:
		return c.compareWithOutcome(ctx, j)
	}
	// Pruning removes the traces first, so those of a drain that it has just taken are gone when they are read again.
	return j.Inspect(ctx, nil, events.Opened{})
}

// compareWithOutcome is for a drain of which only the outcome is left. That is no loss if it may have been pruned.
func (c *census) compareWithOutcome(ctx context.Context, j *journal.Journal) error {
	_, prunedBefore, err := c.store.Generation(ctx)
	if trace := c.outcomes[j.ID()]; err != nil || trace.Verdict.EndedAt.UnixMilli() >= prunedBefore {
		return j.Compare(ctx, trace)
	}
	return nil
}

// unaccepted returns what a log has lost, unless someone has accepted that.
func unaccepted(j *journal.Journal) *events.Loss {
	if loss := j.Loss(); loss != nil {
		return loss
	}
	if loss := j.Drain.Loss(); loss != nil && loss.AcceptedBy == "" {
		return loss
	}
	return nil
}
