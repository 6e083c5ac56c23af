package jetstream

import (
	"cmp"
	"context"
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

// Append stores lines after the log's record with that sequence, or zero for a new log. After any
// error the write may or may not have been stored: read back.
func (s *Store) Append(ctx context.Context, id string, after uint64, lines []byte) (uint64, error) {
	subject := logPrefix + events.Token(id)
	if after == port.PastUnreadable {
		if _, err := s.last(ctx, logStream, subject); !errors.Is(err, port.ErrUnreadable) {
			return 0, cmp.Or(err, ErrConflict)
		}
	}
	return s.publishAfter(ctx, logStream, &nats.Msg{Subject: subject, Data: lines}, after)
}

// Records yields one drain's records that follow a sequence.
func (s *Store) Records(ctx context.Context, id string, after uint64) iter.Seq2[port.Record, error] {
	return s.wholeLog(ctx, logStream, logPrefix+events.Token(id), after)
}

func (s *Store) wholeLog(ctx context.Context, stream, subject string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		// A scan takes a record that did not load for the end, so the last record says where that is.
		last, err := s.lastAfter(ctx, stream, subject, after)
		switch {
		case errors.Is(err, port.ErrUnreadable): // those before it may still be read
			if _, whole := s.yieldRecords(ctx, stream, subject, after, yield); whole {
				yield(port.Record{}, err)
			}
		case err != nil:
			yield(port.Record{}, err)
		case last == nil:
			return
		case after > 0 && record(last).After == after: // it is the only new one
			yield(record(last), nil)
		default:
			if reached, whole := s.yieldRecords(ctx, stream, subject, after, yield); whole && reached < last.Sequence {
				yield(port.Record{}, fmt.Errorf("reading stream %s: it ended before a record that is stored", stream))
			}
		}
	}
}

// yieldRecords yields those that follow a sequence. It returns the last one's, and whether it got to the end.
func (s *Store) yieldRecords(ctx context.Context, stream, subject string, after uint64, yield func(port.Record, error) bool) (reached uint64, whole bool) {
	reached = after
	for next, err := range s.records(ctx, stream, subject, after) {
		reached = next.Sequence
		if !yield(next, err) || err != nil {
			return reached, false
		}
	}
	return reached, true
}

// lastAfter returns the subject's last message if that follows the sequence, or nil.
func (s *Store) lastAfter(ctx context.Context, stream, subject string, after uint64) (*jetstream.RawStreamMsg, error) {
	for msg, err := range s.direct(ctx, stream, directRequest{LastFor: []string{subject}, Sequence: after + 1}) {
		return msg, err
	}
	return nil, nil
}

func record(msg *jetstream.RawStreamMsg) port.Record {
	after, _ := strconv.ParseUint(msg.Header.Get(jetstream.ExpectedLastSubjSeqHeader), 10, 64)
	return port.Record{ID: strings.TrimPrefix(msg.Subject, logPrefix), Sequence: msg.Sequence, After: after, Lines: msg.Data}
}

// AllRecords yields every drain's records that follow a sequence, in the order in which they were stored.
func (s *Store) AllRecords(ctx context.Context, after uint64) iter.Seq2[port.Record, error] {
	return s.records(ctx, logStream, logPrefix+"*", after)
}

func (s *Store) records(ctx context.Context, stream, subject string, after uint64) iter.Seq2[port.Record, error] {
	return func(yield func(port.Record, error) bool) {
		for msg, err := range s.scan(ctx, stream, subject, after) {
			if err != nil {
				yield(port.Record{}, err)
				return
			}
			if !yield(record(msg), nil) {
				return
			}
		}
	}
}

// Notify calls back for each record stored in one drain's log, or with an empty ID in any. Calls are
// lost while the connection is down, so callers also read now and then.
func (s *Store) Notify(id string, stored func(id string, sequence uint64)) (stop func(), err error) {
	token := "*"
	if id != "" {
		token = events.Token(id)
	}
	subscription, err := s.conn.Subscribe(storedPrefix+token, func(msg *nats.Msg) {
		if sequence, err := strconv.ParseUint(msg.Header.Get(jetstream.SequenceHeader), 10, 64); err == nil {
			stored(strings.TrimPrefix(msg.Subject, storedPrefix), sequence)
		}
	})
	if err != nil {
		return nil, err
	}
	return func() { _ = subscription.Unsubscribe() }, nil
}

// HasLog reports whether a drain is known to have been opened.
func (s *Store) HasLog(ctx context.Context, id string) bool {
	msg, err := s.last(ctx, logStream, logPrefix+events.Token(id))
	return msg != nil || errors.Is(err, port.ErrUnreadable)
}
