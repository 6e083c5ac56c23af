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
	store              port.Store
	ids                []string
	statuses, outcomes map[string]port.Trace
	// partial is set if the credentials may read only the log and the statuses.
	partial bool
}

// count reads the traces before the log, so that a drain which goes on meanwhile leaves none ahead of it.
func (a Archive) count(ctx context.Context) (*census, error) {
	c := &census{store: a.Store, statuses: map[string]port.Trace{}, outcomes: map[string]port.Trace{}}
	unlogged := map[string]bool{}
	for part, traces := range map[port.Part]map[string]port.Trace{port.PartStatuses: c.statuses, port.PartOutcomes: c.outcomes} {
		for trace, err := range a.Store.Traces(ctx, part) {
			if part == port.PartOutcomes && port.IsPermanent(err) {
				c.partial = true
			} else if err != nil {
				return nil, err
			} else if id := trace.Verdict.ID; journal.IsID(id) {
				traces[id] = trace
				unlogged[id] = true
			}
		}
	}
	for id, err := range journal.IDs(ctx, a.Store) {
		if err != nil {
			return nil, err
		}
		c.ids = append(c.ids, id)
		delete(unlogged, id)
	}
	c.ids = append(c.ids, slices.Sorted(maps.Keys(unlogged))...)
	return c, nil
}

// read returns a brief journal, held against the drain's traces. It is nil if there is no such drain after all.
func (c *census) read(ctx context.Context, id string, each func(*events.Event)) (*journal.Journal, error) {
	j := journal.Brief(c.store, id, each)
	err := journal.Retry(ctx, func() error {
		if err := j.Sync(ctx); err != nil {
			return err
		}
		if j.Count > 0 && c.statuses[id].Verdict.ID == "" && c.outcomes[id].Verdict.ID == "" {
			return j.Inspect(ctx, nil, events.Opened{})
		} else if j.Count > 0 {
			return j.Compare(ctx, c.statuses[id], c.outcomes[id])
		}
		// Pruning removes the traces first, so those of a drain that it has just taken are gone by now.
		if seen := c.outcomes[id].Verdict; c.statuses[id].Verdict.ID == "" && seen.ID != "" {
			return c.compareWithOutcome(ctx, j)
		}
		return j.Inspect(ctx, nil, events.Opened{})
	})
	if err != nil || j.Count == 0 && j.Loss() == nil {
		return nil, err
	}
	return j, nil
}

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
	} else if loss := j.Drain.Loss(); loss != nil && loss.AcceptedBy == "" {
		return loss
	}
	return nil
}
