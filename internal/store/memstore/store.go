// Package memstore is a store that lives in memory, for tests and the simulator.
package memstore

import (
	"bytes"
	"context"
	"iter"
	"maps"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

// Store implements port.Store. Its zero value is not usable.
type Store struct {
	mu        sync.Mutex
	records   []port.Record // in the order of their sequences
	storedAt  map[uint64]time.Time
	sequence  uint64
	listeners map[*listener]bool

	claims   map[targetKey]string
	retired  map[targetKey]sequenced[string]
	statuses map[string]sequenced[events.Verdict]
	pointers map[pointerKey]projectors.Pointer
	cells    map[string]sequenced[[]byte]
	rolls    map[string]*rolls

	progress, outcomes []projectors.Announcement
	epoch              int
	prunedBefore       int64
}

var _ port.Store = (*Store)(nil)

type sequenced[T any] struct {
	value    T
	sequence uint64
}

type listener struct {
	id     string
	stored func(id string, sequence uint64)
}

type targetKey struct {
	cluster, uid string
	// target has no name, since the UID stands for that.
	target events.Target
}

func keyOf(opened events.Opened) targetKey {
	t := opened.Target
	return targetKey{opened.Cluster, opened.UID, events.Target{Kind: t.Kind, Namespace: t.Namespace, Selector: t.Selector, Old: t.Old}}
}

// New returns an empty store.
func New() *Store {
	return &Store{
		storedAt: map[uint64]time.Time{}, listeners: map[*listener]bool{}, rolls: map[string]*rolls{},
		claims: map[targetKey]string{}, retired: map[targetKey]sequenced[string]{},
		statuses: map[string]sequenced[events.Verdict]{}, pointers: map[pointerKey]projectors.Pointer{}, cells: map[string]sequenced[[]byte]{},
	}
}

func (s *Store) lock() (unlock func()) {
	s.mu.Lock()
	return s.mu.Unlock
}

func (s *Store) last(id string) uint64 {
	for _, record := range slices.Backward(s.records) {
		if record.ID == id {
			return record.Sequence
		}
	}
	return 0
}

// Append implements port.Log.
func (s *Store) Append(_ context.Context, id string, after uint64, lines []byte) (uint64, error) {
	s.mu.Lock()
	if s.last(id) != after {
		s.mu.Unlock()
		return 0, port.ErrConflict
	}
	s.sequence++
	sequence := s.sequence
	listeners := slices.Collect(maps.Keys(s.listeners))
	s.records = append(s.records, port.Record{ID: id, Sequence: sequence, After: after, Lines: bytes.Clone(lines)})
	s.storedAt[sequence] = time.Now()
	s.mu.Unlock()
	for _, l := range listeners {
		if l.id == "" || l.id == id {
			l.stored(id, sequence)
		}
	}
	return sequence, nil
}

// Records implements port.Log. An empty ID reads every drain.
func (s *Store) Records(_ context.Context, id string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		s.mu.Lock()
		records := s.records[sort.Search(len(s.records), func(i int) bool { return s.records[i].Sequence > after }):]
		s.mu.Unlock()
		for _, record := range records {
			wanted := id == "" || record.ID == id
			if wanted && !yield(record, nil) {
				return
			}
		}
	}
}

// AllRecords implements port.Log.
func (s *Store) AllRecords(ctx context.Context, after uint64) iter.Seq2[port.Record, error] {
	return s.Records(ctx, "", after)
}

// HasLog implements port.Log.
func (s *Store) HasLog(_ context.Context, id string) bool {
	defer s.lock()()
	return s.last(id) > 0
}

// Notify implements port.Log.
func (s *Store) Notify(id string, stored func(id string, sequence uint64)) (func(), error) {
	defer s.lock()()
	l := &listener{id, stored}
	s.listeners[l] = true
	return func() {
		defer s.lock()()
		delete(s.listeners, l)
	}, nil
}

// Holder implements port.Claims.
func (s *Store) Holder(_ context.Context, opened events.Opened) (string, error) {
	defer s.lock()()
	return s.claims[keyOf(opened)], nil
}

// Claim implements port.Claims.
func (s *Store) Claim(_ context.Context, opened events.Opened) error {
	defer s.lock()()
	if s.claims[keyOf(opened)] != "" {
		return port.ErrConflict
	}
	s.claims[keyOf(opened)] = opened.ID
	return nil
}

// Release implements port.Claims.
func (s *Store) Release(_ context.Context, opened events.Opened) error {
	defer s.lock()()
	if s.claims[keyOf(opened)] == opened.ID {
		delete(s.claims, keyOf(opened))
	}
	return nil
}

// Claimed implements port.Claims.
func (s *Store) Claimed(_ context.Context, cluster string, orchestrator events.Orchestrator) (ids []string, _ error) {
	defer s.lock()()
	for key, id := range s.claims {
		if key.cluster == cluster && key.target.Kind.Orchestrator() == orchestrator {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Abandon implements port.Claims.
func (s *Store) Abandon(_ context.Context, _ string, _ events.Orchestrator, id string) error {
	defer s.lock()()
	maps.DeleteFunc(s.claims, func(_ targetKey, holder string) bool { return holder == id })
	return nil
}

// Retire implements port.Claims.
func (s *Store) Retire(_ context.Context, opened events.Opened, firstSequence uint64) error {
	defer s.lock()()
	if s.retired[keyOf(opened)].sequence <= firstSequence {
		s.retired[keyOf(opened)] = sequenced[string]{opened.ID, firstSequence}
	}
	return nil
}

// Retired implements port.Claims.
func (s *Store) Retired(ctx context.Context, opened events.Opened) (ids []string, _ error) {
	pointers, err := s.Pointers(ctx, opened.Cluster, opened.Target)
	defer s.lock()()
	retired, known := s.retired[keyOf(opened)]
	for _, pointer := range pointers {
		if pointer.Sequence > retired.sequence {
			ids = append(ids, pointer.ID)
		}
	}
	if known {
		ids = append(ids, retired.value)
	}
	return ids, err
}

// Remove implements port.Retention.
func (s *Store) Remove(_ context.Context, opened events.Opened, _ string) error {
	defer s.lock()()
	s.records = slices.DeleteFunc(slices.Clone(s.records), func(r port.Record) bool { return r.ID == opened.ID })
	s.outcomes = slices.DeleteFunc(s.outcomes, func(a projectors.Announcement) bool { return strings.HasPrefix(a.ID, opened.ID+"-") })
	maps.DeleteFunc(s.retired, func(_ targetKey, r sequenced[string]) bool { return r.value == opened.ID })
	maps.DeleteFunc(s.pointers, func(_ pointerKey, p projectors.Pointer) bool { return p.ID == opened.ID })
	delete(s.statuses, opened.ID)
	return nil
}

// NotePruned implements port.Retention.
func (s *Store) NotePruned(_ context.Context, cutoff time.Time) error {
	defer s.lock()()
	s.prunedBefore = max(cutoff.UnixMilli(), s.prunedBefore+1)
	return nil
}

// Invalidate implements port.Retention.
func (s *Store) Invalidate(context.Context) error {
	defer s.lock()()
	s.epoch++
	return nil
}

// Generation implements port.Retention.
func (s *Store) Generation(context.Context) (string, int64, error) {
	defer s.lock()()
	return strconv.Itoa(s.epoch), s.prunedBefore, nil
}
