// Package storetest is the contract of port.Store, as a suite that each implementation runs.
package storetest

import (
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

// Subject is a store under test.
type Subject struct {
	port.Store
	// Outcomes returns how many outcomes subscribers can get.
	Outcomes func() int
}

type suite struct {
	Subject
	*testing.T
}

// Run tests an empty store. Its reads may lag behind its writes, as a cluster's do.
func Run(t *testing.T, subject Subject) {
	for name, test := range map[string]func(suite){
		"a log keeps its order":            suite.order,
		"one of many writers wins":         suite.race,
		"listeners hear of stored records": suite.notices,
		"a target has one claim":           suite.claims,
		"the latest drain stays retired":   suite.retirement,
		"a status never goes back":         suite.statuses,
		"an outcome is stored once":        suite.outcomes,
		"a removal leaves nothing":         suite.removal,
		"cells compare and swap":           suite.cells,
		"a roll's log is guarded":          suite.rollLogs,
		"a roll leaves a trace":            suite.rollTraces,
		"each command has its lease":       suite.rollLeases,
		"one of many openings wins":        suite.rollOpenings,
	} {
		t.Run(name, func(t *testing.T) { test(suite{subject, t}) })
	}
}

func (s suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// write tries again while an outcome or a status reads back from a replica that lags.
func (s suite) write(step func() error) {
	s.Helper()
	s.must(journal.Retry(s.Context(), step))
}

func (s suite) conflicts(err error) {
	s.Helper()
	if !errors.Is(err, port.ErrConflict) {
		s.Fatalf("got %v, want a conflict", err)
	}
}

func eventually[T comparable](s suite, what string, want T, read func() (T, error)) {
	s.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; pace.Pause(s.Context(), 5*time.Millisecond) {
		got, err := read()
		if err == nil && got == want {
			return
		}
		if time.Now().After(deadline) {
			s.Fatalf("%s is %v, %v; want %v", what, got, err, want)
		}
	}
}

// drains returns two drains of one target, which no other test uses.
func (s suite) drains() (first, second events.Opened) {
	first = events.Opened{ID: journal.NewID(time.Now()), Cluster: s.Name(), UID: "uid", Target: events.Target{Kind: events.KindNomadNode, Name: "id", Alias: "name"}}
	second = first
	second.ID = journal.NewID(time.Now())
	return first, second
}

func (s suite) append(id string, after uint64, text string) uint64 {
	s.Helper()
	sequence, err := s.Append(s.Context(), id, after, []byte(text))
	s.must(err)
	return sequence
}

func joined(records iter.Seq2[port.Record, error]) func() (string, error) {
	return func() (text string, _ error) {
		for record, err := range records {
			text += string(record.Lines)
			if err != nil {
				return "", err
			}
		}
		return text, nil
	}
}

func (s suite) order() {
	one, other := s.drains()
	first := s.append(one.ID, 0, "a")
	s.append(other.ID, 0, "x")
	s.append(one.ID, first, "b")
	_, err := s.Append(s.Context(), one.ID, first, []byte("late"))
	s.conflicts(err)
	eventually(s, "the log", "ab", joined(s.Records(s.Context(), one.ID, 0)))
	eventually(s, "its tail", "b", joined(s.Records(s.Context(), one.ID, first)))
	eventually(s, "all logs", "xb", joined(s.AllRecords(s.Context(), first)))
	eventually(s, "having a log", true, func() (bool, error) { return s.HasLog(s.Context(), one.ID) && !s.HasLog(s.Context(), "none"), nil })
}

func (s suite) race() {
	drain, _ := s.drains()
	var last uint64
	for range 20 {
		var writers sync.WaitGroup
		won := make(chan uint64, 8)
		for range cap(won) {
			writers.Go(func() {
				if sequence, err := s.Append(s.Context(), drain.ID, last, []byte("w")); err == nil {
					won <- sequence
				}
			})
		}
		writers.Wait()
		if len(won) != 1 {
			s.Fatalf("%d writers won", len(won))
		}
		last = <-won
	}
	eventually(s, "the log", strings.Repeat("w", 20), joined(s.Records(s.Context(), drain.ID, 0)))
}

func (s suite) notices() {
	one, other := s.drains()
	var heard atomic.Uint64
	stop, err := s.Notify(one.ID, func(id string, sequence uint64) {
		heard.Store(sequence)
		if id != one.ID {
			heard.Store(0)
		}
	})
	s.must(err)
	defer stop()
	var own, others uint64
	eventually(s, "hearing the last record", true, func() (bool, error) { // the first calls may be lost
		if own > 0 && heard.Load() == own {
			return true, nil
		}
		own = s.append(one.ID, own, "a")
		others = s.append(other.ID, others, "x")
		return false, nil
	})
}

func (s suite) claims() {
	first, second := s.drains()
	ctx := s.Context()
	holder := func() (string, error) { return s.Holder(ctx, first) }
	s.must(s.Claim(ctx, first))
	s.conflicts(s.Claim(ctx, second))
	eventually(s, "the claimed drains", first.ID, func() (string, error) {
		ids, err := s.Claimed(ctx, first.Cluster, events.Nomad)
		others, otherErr := s.Claimed(ctx, first.Cluster, events.Kubernetes)
		return strings.Join(append(ids, others...), " "), errors.Join(err, otherErr)
	})
	s.write(func() error { return errors.Join(s.Release(ctx, first), s.Claim(ctx, second)) })
	eventually(s, "the holder", second.ID, holder)
	s.must(s.Release(ctx, first))
	s.conflicts(s.Claim(ctx, first))
}

func (s suite) retired(opened events.Opened) func() (string, error) {
	return func() (string, error) {
		ids, err := s.Retired(s.Context(), opened)
		return strings.Join(ids, " "), err
	}
}

func (s suite) retirement() {
	first, second := s.drains()
	s.write(func() error { return s.Retire(s.Context(), second, 9) })
	s.write(func() error { return s.Retire(s.Context(), first, 5) })
	eventually(s, "the retired drain", second.ID, s.retired(first))
	first.UID = "a namesake"
	eventually(s, "a namesake's", "", s.retired(first))

	lostOpening := first
	lostOpening.UID = ""
	s.write(func() error {
		return errors.Join(s.Point(s.Context(), lostOpening, 12), s.Retire(s.Context(), lostOpening, 12))
	})
	eventually(s, "a later drain that has lost its UID", first.ID+" "+second.ID, s.retired(second))
}

func (s suite) pointer(opened events.Opened) func() (string, error) {
	return func() (ids string, _ error) {
		pointers, err := s.Pointers(s.Context(), opened.Cluster, events.Target{Kind: opened.Target.Kind, Name: opened.Target.Alias})
		for _, pointer := range pointers {
			ids += pointer.ID
		}
		return ids, err
	}
}

func (s suite) statuses() {
	first, second := s.drains()
	ctx := s.Context()
	status := func() (string, error) {
		verdict, lag, err := s.Status(ctx, first.ID)
		return fmt.Sprint(verdict.State, " ", lag != 0), err
	}
	sequence := s.append(first.ID, 0, "a")
	s.write(func() error { return s.PutStatus(ctx, events.Verdict{ID: first.ID, State: events.Waiting}, sequence) })
	s.write(func() error {
		return s.PutStatus(ctx, events.Verdict{ID: first.ID, State: events.Draining}, sequence-1)
	})
	eventually(s, "the state, and lagging", "waiting false", status)
	s.append(first.ID, sequence, "b")
	eventually(s, "the state, and lagging", "waiting true", status)
	s.write(func() error { return errors.Join(s.Point(ctx, second, 9), s.Point(ctx, first, 5)) })
	eventually(s, "the target's latest drain", second.ID, s.pointer(first))
}

func (s suite) announce(opened events.Opened, sequence uint64) (subject string) {
	subject = events.Subject(events.Complete, opened.Cluster, opened.Target)
	announcement, err := projectors.Announce(events.Verdict{ID: opened.ID, State: events.Complete, Subject: subject}, 7)
	s.must(err)
	s.write(func() error { return s.AnnounceOutcome(s.Context(), announcement, sequence) })
	return subject
}

func (s suite) countOutcomes() (int, error) { return s.Outcomes(), nil }

func (s suite) outcomes() {
	first, second := s.drains()
	before := s.Outcomes()
	for range 2 {
		s.announce(first, 5)
		s.announce(second, 9)
	}
	eventually(s, "the number of outcomes", before+2, s.countOutcomes)
}

func (s suite) removal() {
	drain, _ := s.drains()
	ctx := s.Context()
	before := s.Outcomes()
	sequence := s.append(drain.ID, 0, "a")
	s.write(func() error {
		return errors.Join(s.Retire(ctx, drain, sequence), s.Point(ctx, drain, sequence), s.PutStatus(ctx, events.Verdict{ID: drain.ID}, sequence))
	})
	subject := s.announce(drain, sequence)
	eventually(s, "what is left", fmt.Sprint(before), func() (string, error) {
		removed := s.Remove(ctx, drain, subject)
		log, logErr := joined(s.Records(ctx, drain.ID, 0))()
		retired, retiredErr := s.retired(drain)()
		pointer, pointerErr := s.pointer(drain)()
		verdict, _, err := s.Status(ctx, drain.ID)
		return fmt.Sprint(log, retired, pointer, verdict.ID, s.Outcomes()), errors.Join(removed, logErr, retiredErr, pointerErr, err)
	})

	epoch, _, err := s.Generation(ctx)
	s.must(errors.Join(err, s.NotePruned(ctx, time.UnixMilli(77)), s.Invalidate(ctx)))
	eventually(s, "a new generation", true, func() (bool, error) {
		now, prunedBefore, err := s.Generation(ctx)
		return now != epoch && prunedBefore == 77, err
	})
}

func (s suite) cells() {
	for _, cell := range []port.Cell{s.LeaseCell("a", events.Nomad), s.BindingCell("a", events.Nomad), s.LeaseCell("b", events.Nomad), s.OwingCell("a", events.Nomad), s.StatusCheckpoint(), s.UnsettledCell("a", events.Nomad)} {
		revision, err := cell.Swap(s.Context(), 0, []byte("first"))
		s.must(err)
		_, err = cell.Swap(s.Context(), 0, []byte("late"))
		s.conflicts(err)
		eventually(s, "the cell", fmt.Sprint("first", revision), func() (string, error) {
			value, revision, err := cell.Get(s.Context())
			return fmt.Sprint(string(value), revision), err
		})
	}
}
