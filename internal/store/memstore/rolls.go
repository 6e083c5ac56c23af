package memstore

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// rolls implements port.RollStore.
type rolls struct {
	store    *Store
	cluster  string
	sequence uint64
	logs     map[string][]port.Record
	traces   map[string]port.RollTrace
	events   []wire.RollRecord
	leases   map[leaseKey]lease
}

type leaseKey struct{ roll, run string }

type lease struct {
	wire.RollLease
	renewedAt time.Time
}

// Rolls implements port.RollStores.
func (s *Store) Rolls(cluster string) port.RollStore {
	defer s.lock()()
	if s.rolls[cluster] == nil {
		s.rolls[cluster] = &rolls{store: s, cluster: cluster, logs: map[string][]port.Record{}, traces: map[string]port.RollTrace{}, leases: map[leaseKey]lease{}}
	}
	return s.rolls[cluster]
}

// RollLogs implements port.RollStores.
func (s *Store) RollLogs(context.Context) (map[string][]string, error) {
	defer s.lock()()
	logs := map[string][]string{}
	for cluster, r := range s.rolls {
		names := slices.Collect(maps.Keys(r.logs))
		for _, trace := range r.traces {
			names = append(names, trace.ID)
		}
		slices.Sort(names)
		logs[cluster] = slices.Compact(names)
	}
	return logs, nil
}

// LoseFacts removes the records of one roll's log that the function picks, by their place in it.
func (s *Store) LoseFacts(cluster, id string, pick func(index, count int) bool) {
	defer s.lock()()
	logs := s.rolls[cluster].logs
	var kept []port.Record
	for index, record := range logs[id] {
		if !pick(index, len(logs[id])) {
			kept = append(kept, record)
		}
	}
	logs[id] = kept
}

func (r *rolls) AppendFacts(_ context.Context, log string, after uint64, lines []byte) (uint64, error) {
	defer r.store.lock()()
	var last uint64
	if records := r.logs[log]; len(records) > 0 {
		last = records[len(records)-1].Sequence
	}
	if last != after {
		return 0, port.ErrConflict
	}
	r.sequence++
	r.logs[log] = append(r.logs[log], port.Record{ID: log, Sequence: r.sequence, After: after, Lines: bytes.Clone(lines)})
	return r.sequence, nil
}

func (r *rolls) Facts(_ context.Context, log string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		r.store.mu.Lock()
		records := r.logs[log]
		r.store.mu.Unlock()
		for _, record := range records {
			if record.Sequence > after && !yield(record, nil) {
				return
			}
		}
	}
}

func (r *rolls) RemoveFacts(_ context.Context, log string, before uint64) error {
	defer r.store.lock()()
	r.logs[log] = slices.DeleteFunc(slices.Clone(r.logs[log]), func(record port.Record) bool { return before == 0 || record.Sequence < before })
	if len(r.logs[log]) == 0 {
		delete(r.logs, log)
	}
	return nil
}

func (r *rolls) PutTrace(_ context.Context, name string, trace port.RollTrace) error {
	defer r.store.lock()()
	r.traces[name] = trace
	return nil
}

func (r *rolls) Trace(_ context.Context, name string) (port.RollTrace, error) {
	defer r.store.lock()()
	return r.traces[name], nil
}

func (r *rolls) Traces(context.Context) iter.Seq2[port.RollTrace, error] {
	return func(yield func(port.RollTrace, error) bool) {
		r.store.mu.Lock()
		traces := maps.Clone(r.traces)
		r.store.mu.Unlock()
		for _, name := range slices.Sorted(maps.Keys(traces)) {
			if traces[name].ID == name && !yield(traces[name], nil) {
				return
			}
		}
	}
}

func (r *rolls) RemoveTrace(_ context.Context, name string) error {
	defer r.store.lock()()
	delete(r.traces, name)
	return nil
}

func (r *rolls) HoldsCell() port.Cell { return cell{r.store, "holds " + r.cluster} }

// Announce drops it, since nobody subscribes to memory.
func (r *rolls) Announce(context.Context, projectors.Announcement) error { return nil }

func (r *rolls) ReadRolls(_ context.Context, after uint64) (page wire.RollPage, _ error) {
	defer r.store.lock()()
	for _, record := range r.events {
		if record.Sequence > after {
			page.Records = append(page.Records, record)
		}
	}
	for _, held := range r.leases {
		if time.Since(held.renewedAt) <= port.RollLeaseTerm && held.Run != "" && !held.Left {
			page.Leases = append(page.Leases, held.RollLease)
		}
	}
	return page, nil
}

func (r *rolls) AppendRoll(_ context.Context, after uint64, event events.RollEvent) error {
	defer r.store.lock()()
	var last uint64
	if len(r.events) > 0 {
		last = r.events[len(r.events)-1].Sequence
	}
	if last != after {
		return port.ErrConflict
	}
	r.sequence++
	r.events = append(r.events, wire.RollRecord{Sequence: r.sequence, Event: event})
	return nil
}

func (r *rolls) Renew(_ context.Context, renewed wire.RollLease) error {
	defer r.store.lock()()
	key := leaseKey{roll: renewed.Roll}
	if renewed.Format != 0 {
		key.run = renewed.Run
	}
	r.leases[key] = lease{renewed, time.Now()}
	return nil
}

func (r *rolls) RemoveBefore(_ context.Context, sequence uint64) error {
	defer r.store.lock()()
	r.events = slices.DeleteFunc(r.events, func(record wire.RollRecord) bool { return record.Sequence < sequence })
	return nil
}
