package memstore

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

// AnnounceProgress implements port.Announcements.
func (s *Store) AnnounceProgress(announcement projectors.Announcement) error {
	defer s.lock()()
	s.progress = append(s.progress, announcement)
	return nil
}

// AnnounceOutcome implements port.Announcements.
func (s *Store) AnnounceOutcome(_ context.Context, announcement projectors.Announcement, _ uint64) error {
	defer s.lock()()
	if !slices.ContainsFunc(s.outcomes, func(a projectors.Announcement) bool { return a.ID == announcement.ID }) {
		s.outcomes = append(s.outcomes, announcement)
	}
	return nil
}

// Announced returns what subscribers have been sent, in order.
func (s *Store) Announced() (progress, outcomes []projectors.Announcement) {
	defer s.lock()()
	return slices.Clone(s.progress), slices.Clone(s.outcomes)
}

// PutStatus implements port.Statuses.
func (s *Store) PutStatus(_ context.Context, verdict events.Verdict, logSequence uint64) error {
	defer s.lock()()
	if s.statuses[verdict.ID].sequence <= logSequence {
		s.statuses[verdict.ID] = sequenced[events.Verdict]{verdict, logSequence}
	}
	return nil
}

// Status implements port.Statuses.
func (s *Store) Status(_ context.Context, id string) (events.Verdict, time.Duration, error) {
	defer s.lock()()
	status := s.statuses[id]
	next := slices.IndexFunc(s.records, func(r port.Record) bool { return r.ID == id && r.Sequence > status.sequence })
	if next < 0 || status.value.State.Ended() {
		return status.value, 0, nil
	}
	return status.value, max(time.Since(s.storedAt[s.records[next].Sequence]), 1), nil
}

type pointerKey struct {
	cluster string
	// typed is the target by one of its names.
	typed          events.Target
	endpoint, name string
}

func typedAs(target events.Target, name string) events.Target {
	return events.Target{Kind: target.Kind, Namespace: target.Namespace, Name: name, Old: target.Old}
}

// Point implements port.Statuses.
func (s *Store) Point(_ context.Context, opened events.Opened, firstSequence uint64) error {
	defer s.lock()()
	target := opened.Target
	for _, name := range []string{target.Name, cmp.Or(target.Alias, target.Name)} {
		key := pointerKey{opened.Cluster, typedAs(target, name), opened.Site.Endpoint, target.Name}
		if s.pointers[key].Sequence <= firstSequence {
			s.pointers[key] = projectors.Pointer{ID: opened.ID, Name: target.Name, Site: opened.Site, Sequence: firstSequence}
		}
	}
	return nil
}

// Pointers implements port.Statuses.
func (s *Store) Pointers(_ context.Context, cluster string, target events.Target) (pointers []projectors.Pointer, _ error) {
	defer s.lock()()
	for key, pointer := range s.pointers {
		if key.cluster == cluster && key.typed == typedAs(target, target.Name) {
			pointers = append(pointers, pointer)
		}
	}
	slices.SortFunc(pointers, func(a, b projectors.Pointer) int { return cmp.Compare(b.Sequence, a.Sequence) })
	return pointers, nil
}

// StatusCheckpoint implements port.Statuses.
func (s *Store) StatusCheckpoint() port.Cell { return cell{s, "checkpoint"} }

// LeaseCell implements port.Cells.
func (s *Store) LeaseCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return cell{s, "lease " + string(orchestrator) + " " + cluster}
}

// BindingCell implements port.Cells.
func (s *Store) BindingCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return cell{s, "binding " + string(orchestrator) + " " + cluster}
}

// DeliveredCell implements port.Cells.
func (s *Store) DeliveredCell(consumer string) port.Cell { return cell{s, "delivered " + consumer} }

// UnsettledCell implements port.Claims.
func (s *Store) UnsettledCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return cell{s, "unsettled " + string(orchestrator) + " " + cluster}
}

// OwingCell implements port.Claims.
func (s *Store) OwingCell(cluster string, orchestrator events.Orchestrator) port.Cell {
	return cell{s, "owing " + string(orchestrator) + " " + cluster}
}

type cell struct {
	store *Store
	name  string
}

func (c cell) Get(context.Context) ([]byte, uint64, error) {
	defer c.store.lock()()
	held := c.store.cells[c.name]
	return held.value, held.sequence, nil
}

func (c cell) Swap(_ context.Context, revision uint64, value []byte) (uint64, error) {
	defer c.store.lock()()
	if c.store.cells[c.name].sequence != revision {
		return 0, port.ErrConflict
	}
	c.store.cells[c.name] = sequenced[[]byte]{bytes.Clone(value), revision + 1}
	return revision + 1, nil
}
