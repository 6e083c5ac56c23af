package memstore

import (
	"context"
	"encoding/json"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Lose removes the records of one log that the function picks, by their place in it, and returns how many.
func (s *Store) Lose(id string, pick func(index, count int) bool) int {
	defer s.lock()()
	var count int
	index := -1
	before := len(s.records)
	for _, record := range s.records {
		if record.ID == id {
			count++
		}
	}
	s.records = slices.DeleteFunc(slices.Clone(s.records), func(r port.Record) bool {
		if r.ID != id {
			return false
		}
		index++
		return pick(index, count)
	})
	return before - len(s.records)
}

// StatusTrace implements port.Log.
func (s *Store) StatusTrace(_ context.Context, id string) (port.Trace, error) {
	defer s.lock()()
	return port.Trace{Verdict: s.statuses[id].value, Sequence: s.statuses[id].sequence}, nil
}

// OutcomeTrace implements port.Claims.
func (s *Store) OutcomeTrace(_ context.Context, opened events.Opened) (trace port.Trace, err error) {
	defer s.lock()()
	for _, outcome := range s.outcomes {
		if strings.HasPrefix(outcome.ID, opened.ID+"-") {
			err = json.Unmarshal(outcome.Body, &trace.Verdict)
		}
	}
	return trace, err
}

// Traces implements port.Repair.
func (s *Store) Traces(ctx context.Context, part port.Part) iter.Seq2[port.Trace, error] {
	return func(yield func(port.Trace, error) bool) {
		if part == port.PartOutcomes {
			_, outcomes := s.Announced()
			for _, outcome := range outcomes {
				var trace port.Trace
				if err := json.Unmarshal(outcome.Body, &trace.Verdict); !yield(trace, err) {
					return
				}
			}
			return
		}
		s.mu.Lock()
		ids := slices.Sorted(maps.Keys(s.statuses))
		s.mu.Unlock()
		for _, id := range ids {
			if !yield(s.StatusTrace(ctx, id)) {
				return
			}
		}
	}
}

// Unreadable implements port.Repair. Memory loses a message whole, or not at all.
func (s *Store) Unreadable(context.Context, port.Part) (int, error) { return 0, nil }

// Written implements port.Repair.
func (s *Store) Written(_ context.Context, part port.Part) (written uint64, _ error) {
	defer s.lock()()
	if part == port.PartLog {
		return s.sequence, nil
	}
	for _, held := range s.cells {
		written += held.sequence
	}
	return written, nil
}

// Clear implements port.Repair.
func (s *Store) Clear(_ context.Context, part port.Part) error {
	defer s.lock()()
	switch part {
	case port.PartLog:
		s.records = nil
	case port.PartOutcomes:
		s.outcomes = nil
	case port.PartStatuses:
		clear(s.statuses)
		clear(s.pointers)
		delete(s.cells, "checkpoint")
		delete(s.cells, "rebuilt")
	case port.PartClaims:
		clear(s.claims)
	case port.PartCells:
		clear(s.retired)
		clear(s.cells)
		for _, cluster := range s.rolls {
			clear(cluster.traces)
		}
	case port.PartRolls:
		for _, cluster := range s.rolls {
			clear(cluster.logs)
			cluster.events = nil
		}
	}
	return nil
}

// RebuiltCell implements port.Repair.
func (s *Store) RebuiltCell() port.Cell { return cell{s, "rebuilt"} }
