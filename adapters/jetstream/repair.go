package jetstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

var streamOf = map[port.Part]string{
	port.PartLog: logStream, port.PartOutcomes: events.OutcomeStream, port.PartStatuses: statusStream,
	port.PartClaims: claimStream, port.PartCells: serviceStream, port.PartRolls: rollLogStream,
}

const everyStatus = statusPrefix + "drain.*"

// traceOf gives no trace for a message that is no verdict.
func traceOf(msg *jetstream.RawStreamMsg) port.Trace {
	if msg == nil {
		return port.Trace{}
	}
	// The lists are most of a verdict, and a trace has none. An array of no length takes no elements.
	var brief struct {
		events.Verdict
		Workloads [0]struct{} `json:"workloads"`
		Blockers  [0]struct{} `json:"blockers"`
		Harm      [0]struct{} `json:"harm"`
	}
	if err := json.Unmarshal(msg.Data, &brief); err != nil {
		return port.Trace{}
	}
	trace := port.Trace{Verdict: brief.Verdict}
	if strings.HasPrefix(msg.Subject, statusPrefix) {
		trace.Sequence = logSequenceOf(msg)
	}
	return trace
}

// StatusTrace implements port.Log. A status that is damaged says nothing about the log.
func (s *Store) StatusTrace(ctx context.Context, id string) (port.Trace, error) {
	msg, err := s.last(ctx, statusStream, statusSubject(id))
	if errors.Is(err, port.ErrUnreadable) || errors.Is(err, nats.ErrNoResponders) {
		return port.Trace{}, nil
	}
	if msg != nil || err != nil {
		return traceOf(msg), err
	}
	value, _, _ := s.cutCell().Get(ctx)
	if reached, _ := strconv.ParseUint(string(value), 10, 64); reached > 0 && s.HasLog(ctx, id) {
		return port.Trace{Verdict: events.Verdict{ID: id}, Sequence: reached}, nil
	}
	return port.Trace{}, nil
}

// cutCell holds the sequence that the log had reached, if its end was lost together with all statuses.
// Any drain that was open may have lost records then.
func (s *Store) cutCell() Cell { return Cell{s, statusStream, statusPrefix + "cut"} }

func (s *Store) noteCut(ctx context.Context, reached uint64) error {
	for _, err := range s.scan(ctx, logStream, logPrefix+"*", reached-1) {
		return err
	}
	_, err := s.cutCell().Swap(ctx, 0, strconv.AppendUint(nil, reached, 10))
	return err
}

// OutcomeTrace implements port.Claims.
func (s *Store) OutcomeTrace(ctx context.Context, opened events.Opened) (port.Trace, error) {
	subject := events.Subject("*", opened.Cluster, opened.Target)
	for msg, err := range s.direct(ctx, events.OutcomeStream, directRequest{LastFor: []string{subject}}) {
		if errors.Is(err, port.ErrUnreadable) {
			break
		}
		if err != nil || isOutcomeOf(msg, opened.ID) {
			return traceOf(msg), err
		}
	}
	return port.Trace{}, nil
}

// Traces implements port.Repair.
func (s *Store) Traces(ctx context.Context, part port.Part) iter.Seq2[port.Trace, error] {
	subject := everyStatus
	if part == port.PartOutcomes {
		subject = "drain.>"
	}
	return func(yield func(port.Trace, error) bool) {
		for msg, err := range s.scan(ctx, streamOf[part], subject, 0) {
			trace := traceOf(msg)
			if err == nil && trace.Verdict.ID == "" {
				continue
			}
			if !yield(trace, err) {
				return
			}
		}
	}
}

func (s *Store) state(ctx context.Context, name string) (jetstream.StreamState, error) {
	stream, err := ask(ctx, s, s.js.Stream, name)
	if err != nil {
		return jetstream.StreamState{}, classify(fmt.Errorf("stream %s: %w", name, s.explainSilence(err)))
	}
	return stream.CachedInfo().State, nil
}

// Unreadable implements port.Repair. It counts none if a message was removed meanwhile, which would look the same.
func (s *Store) Unreadable(ctx context.Context, part port.Part) (int, error) {
	before, err := s.state(ctx, streamOf[part])
	if err != nil {
		return 0, err
	}
	missing := int(before.Msgs)
	for msg, err := range s.scan(ctx, streamOf[part], ">", 0) {
		if err != nil {
			return 0, err
		}
		if msg.Sequence <= before.LastSeq {
			missing--
		}
	}
	after, err := s.state(ctx, streamOf[part])
	onlyGrew := after.Msgs-before.Msgs == after.LastSeq-before.LastSeq
	if err != nil || !onlyGrew {
		return 0, err
	}
	return max(missing, 0), nil
}

// Written implements port.Repair.
func (s *Store) Written(ctx context.Context, part port.Part) (uint64, error) {
	state, err := s.state(ctx, streamOf[part])
	return state.LastSeq, err
}

// Clear implements port.Repair.
func (s *Store) Clear(ctx context.Context, part port.Part) error { return s.purge(ctx, streamOf[part]) }

// RebuiltCell implements port.Repair.
func (s *Store) RebuiltCell() port.Cell { return Cell{s, statusStream, statusPrefix + "rebuilt"} }

// outrunTraces moves the log's sequence past every one that a status names. NATS uses those of a lost end
// again, and a new drain would then look older than the lost ones.
func (s *Store) outrunTraces(ctx context.Context) error {
	statuses, err := s.state(ctx, statusStream)
	if err != nil {
		return err
	}
	const recent = 8
	reached, err := s.furthestTrace(ctx, max(statuses.LastSeq, recent)-recent)
	if err != nil {
		return err
	}
	log, err := s.state(ctx, logStream)
	if err != nil {
		return err
	}
	if statuses.LastSeq == 0 && log.LastSeq > 0 {
		return s.noteCut(ctx, log.LastSeq)
	}
	if log.LastSeq >= reached {
		return nil
	}
	reached, err = s.furthestTrace(ctx, 0)
	if err != nil {
		return err
	}
	return s.skipTo(ctx, log, reached)
}

// skipTo uses up the log's sequences as far as the one that was reached.
func (s *Store) skipTo(ctx context.Context, log jetstream.StreamState, reached uint64) (err error) {
	if log.Msgs == 0 {
		return s.purge(ctx, logStream, jetstream.WithPurgeSequence(reached+1))
	}
	const filler = logPrefix + "filler"
	for sequence := log.LastSeq; sequence < reached; {
		sequence, err = s.publishAfter(ctx, logStream, nats.NewMsg(filler), port.PastUnreadable)
		if err != nil {
			return err
		}
	}
	return s.purge(ctx, logStream, jetstream.WithPurgeSubject(filler))
}

func (s *Store) furthestTrace(ctx context.Context, after uint64) (reached uint64, _ error) {
	for msg, err := range s.scan(ctx, statusStream, everyStatus, after) {
		if err != nil {
			return 0, err
		}
		reached = max(reached, logSequenceOf(msg))
	}
	return reached, nil
}
