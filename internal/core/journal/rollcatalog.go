package journal

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	// indexLog has each roll's identity. Its guard lets one of two commands open a roll.
	indexLog = "index"
	// newestTrace spares roll status a read of the index.
	newestTrace = "newest"
)

// entry is what is known of a roll without its log.
type entry struct {
	port.RollTrace
	// indexedAt is the sequence of its record in the index, if it has one.
	indexedAt   uint64
	traced      bool
	firstFormat bool
}

// catalog returns every roll that the index, a trace or the log of format 1 knows of, newest first, and the index's
// last sequence. A roll is missing only if two of those have lost it.
func (r *Rolls) catalog(ctx context.Context) (entries []entry, last uint64, err error) {
	if err := r.first.sync(ctx, r.store); err != nil {
		return nil, 0, err
	}
	byID := map[string]entry{}
	for _, old := range r.first.rolls {
		byID[old.ID] = entryOf(old)
	}
	for trace, err := range r.store.Traces(ctx) {
		if err != nil {
			return nil, 0, err
		}
		byID[trace.ID] = entry{RollTrace: trace, traced: true}
	}
	last, err = r.addIndex(ctx, byID)
	if err != nil {
		return nil, 0, err
	}
	newestFirst := func(a, b entry) int { return b.OpenedAt.Compare(a.OpenedAt) }
	return slices.SortedFunc(maps.Values(byID), newestFirst), last, nil
}

// addIndex adds what the index knows, and returns its last sequence.
func (r *Rolls) addIndex(ctx context.Context, byID map[string]entry) (last uint64, _ error) {
	for record, err := range r.store.Facts(ctx, indexLog, 0) {
		if errors.Is(err, port.ErrUnreadable) {
			return port.PastUnreadable, nil
		}
		if err != nil {
			return 0, err
		}
		last = record.Sequence
		var identity events.RollIdentity
		if json.Unmarshal(record.Lines, &identity) != nil {
			continue
		}
		found := byID[identity.ID]
		if !found.traced {
			has, err := r.hasLog(ctx, identity.ID)
			if err != nil {
				return 0, err
			}
			if !has {
				continue // it has been pruned
			}
			found = entry{RollTrace: port.RollTrace{RollIdentity: identity}}
		}
		found.indexedAt = record.Sequence
		byID[identity.ID] = found
	}
	return last, nil
}

func (r *Rolls) hasLog(ctx context.Context, id string) (bool, error) {
	for _, err := range r.store.Facts(ctx, id, 0) {
		if errors.Is(err, port.ErrUnreadable) {
			return true, nil
		}
		return err == nil, err
	}
	return false, nil
}

// FindRolls implements wire.Rolls.
func (r *Rolls) FindRolls(ctx context.Context, query wire.RollQuery) (found []events.RollIdentity, _ error) {
	err := r.locked(ctx, func() (err error) {
		if query == (wire.RollQuery{Limit: 1}) {
			found, err = r.newest(ctx)
			if err != nil || len(found) > 0 {
				return err
			}
		}
		entries, _, err := r.catalog(ctx)
		if err == nil {
			found, err = matching(entries, query)
		}
		return err
	})
	return found, err
}

// newest returns nothing if it would take the catalog to tell.
func (r *Rolls) newest(ctx context.Context) ([]events.RollIdentity, error) {
	trace, err := r.store.Trace(ctx, newestTrace)
	if err == nil {
		err = r.first.sync(ctx, r.store)
	}
	overtaken := slices.ContainsFunc(r.first.rolls, func(old *fsm.Roll) bool { return old.StartedAt.After(trace.OpenedAt) })
	if err != nil || trace.ID == "" || overtaken {
		return nil, err
	}
	return []events.RollIdentity{trace.RollIdentity}, nil
}

func matching(entries []entry, query wire.RollQuery) (found []events.RollIdentity, _ error) {
	if query.Before != "" {
		i := slices.IndexFunc(entries, func(e entry) bool { return e.ID == query.Before })
		if i < 0 {
			return nil, port.Permanent(wire.Usagef("before %q: there is no such roll", query.Before))
		}
		entries = entries[i+1:]
	}
	for _, e := range entries {
		if query.Unsettled && e.Settled {
			continue
		}
		if query.Like != nil && !fsm.SameRoll(*query.Like, e.RollIdentity) {
			continue
		}
		found = append(found, e.RollIdentity)
		if len(found) == query.Limit {
			break
		}
	}
	return found, nil
}

// open stores a roll's first fact, and then makes the roll known. Until then it is nobody's to find.
func (r *Rolls) open(ctx context.Context, fact events.RollFact) error {
	if fact.Identity == nil {
		return wire.Usagef("the opening of roll %s is malformed", fact.Roll)
	}
	return r.locked(ctx, func() error { return r.openLocked(ctx, fact) })
}

// openLocked carries on from wherever an earlier try stopped.
func (r *Rolls) openLocked(ctx context.Context, fact events.RollFact) error {
	entries, last, err := r.catalog(ctx)
	if err != nil {
		return err
	}
	j := newRoll(r.store, fact.Roll)
	if err := j.inspect(ctx); err != nil {
		return err
	}
	if j.Machine.Count > 0 && !j.has(fact) {
		return port.Permanent(wire.ErrConflict)
	}
	listed := slices.ContainsFunc(entries, func(e entry) bool { return e.ID == j.id })
	anotherCameFirst := !listed && latestLike(entries, *fact.Identity) != fact.Other
	if anotherCameFirst {
		err := r.store.RemoveFacts(ctx, j.id, 0)
		return port.Permanent(errors.Join(wire.ErrConflict, err))
	}
	if j.Machine.Count == 0 {
		if err := r.writeOpening(ctx, j, fact, entries); err != nil {
			return err
		}
	}
	if !listed {
		if _, err := r.index(ctx, j.Machine.RollIdentity, last); err != nil {
			return err
		}
	}
	if err := r.publish(ctx, j, true); err != nil {
		return err
	}
	return r.store.PutTrace(ctx, newestTrace, j.trace)
}

func latestLike(entries []entry, identity events.RollIdentity) string {
	for _, e := range entries {
		if fsm.SameRoll(identity, e.RollIdentity) {
			return e.ID
		}
	}
	return ""
}

// writeOpening puts the roll after all others, whatever its command's clock says.
func (r *Rolls) writeOpening(ctx context.Context, j *Roll, fact events.RollFact, entries []entry) error {
	identity := *fact.Identity
	identity.OpenedAt = fact.At
	if len(entries) > 0 && !identity.OpenedAt.After(entries[0].OpenedAt) {
		identity.OpenedAt = entries[0].OpenedAt.Add(time.Microsecond)
	}
	fact.Identity = &identity
	if err := j.apply(fact); err != nil {
		return port.Permanent(err)
	}
	if err := r.first.fence(ctx, r.store); err != nil {
		return err
	}
	return j.write(ctx, j.Facts)
}

func (r *Rolls) index(ctx context.Context, identity events.RollIdentity, last uint64) (uint64, error) {
	line, err := json.Marshal(identity)
	if err != nil {
		return 0, err
	}
	return r.store.AppendFacts(ctx, indexLog, last, line)
}
