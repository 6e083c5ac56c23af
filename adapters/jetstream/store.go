// Package jetstream keeps drains' logs, claims, status and outcomes in NATS JetStream. It serves
// allclear's own commands; programs use package client.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	logStream    = "ALLCLEAR_LOG"
	claimStream  = "ALLCLEAR_OPEN"
	statusBucket = "ALLCLEAR_STATUS"

	logPrefix    = "allclear.log."
	storedPrefix = "allclear.stored."
	claimPrefix  = "allclear.open."

	// requestTimeout is short because every request is safe to repeat, and a lost leader answers none.
	requestTimeout = 3 * time.Second
	// requestsAtOnce keeps a backlog out of the connection, where it would time out and be sent again.
	requestsAtOnce = 32
)

// Store is allclear's streams on one NATS connection.
type Store struct {
	conn *nats.Conn
	js   jetstream.JetStream
	*memory
}

// memory is behind a pointer so that Store stays comparable, as it was released.
type memory struct {
	replicas atomic.Int32
	// ensured holds the names of the streams that ensure has seen.
	ensured  sync.Map
	inbox    inbox
	link     link
	slots    *pace.Limiter
	refusals refusals
}

var _ port.Store = (*Store)(nil)

// New wraps a connection, and makes no request.
func New(conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	return &Store{conn: conn, js: js, memory: &memory{slots: pace.NewLimiter(requestsAtOnce)}}, err
}

// ErrConflict marks a guarded write that another came before. Read again, and decide again.
var ErrConflict = port.ErrConflict

// publishAfter stores a message only if the subject's last one is still the given sequence, or with
// port.PastUnreadable in any case. The subject must be literal: on a cluster the guard does not hold for wildcards.
func (s *Store) publishAfter(ctx context.Context, stream string, msg *nats.Msg, sequence uint64) (uint64, error) {
	done, err := s.slots.Take(ctx)
	if err != nil {
		return 0, err
	}
	defer done()
	ctx, cancel := s.forRequest(ctx)
	defer cancel()
	var guard []jetstream.PublishOpt
	if sequence != port.PastUnreadable {
		guard = append(guard, jetstream.WithExpectLastSequencePerSubject(sequence))
	}
	ack, err := s.js.PublishMsg(ctx, msg, guard...)
	if isConflict(err) {
		return 0, ErrConflict
	}
	if err != nil {
		err = classify(fmt.Errorf("the store refused a write: %w", err))
		s.refusals.note(stream, err)
		return 0, err
	}
	s.refusals.forget(stream)
	return ack.Sequence, nil
}

func isConflict(err error) bool {
	answer, answered := errors.AsType[*jetstream.APIError](err)
	if !answered {
		return false
	}
	return answer.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence || answer.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant
}

// last returns the subject's last message, or nil. A replica may answer, so it can lag.
func (s *Store) last(ctx context.Context, stream, subject string) (*jetstream.RawStreamMsg, error) {
	for msg, err := range s.direct(ctx, stream, directRequest{LastFor: []string{subject}}) {
		return msg, err
	}
	return nil, nil
}

// scan yields the messages on a subject or wildcard that follow a sequence.
func (s *Store) scan(ctx context.Context, stream, subject string, after uint64) iter.Seq2[*jetstream.RawStreamMsg, error] {
	return s.direct(ctx, stream, directRequest{NextFor: subject, Sequence: after + 1})
}

// classify marks the errors that trying again cannot mend.
func classify(err error) error {
	for _, permanent := range []error{nats.ErrPermissionViolation, nats.ErrConnectionClosed, nats.ErrMaxPayload, port.ErrUnreadable} {
		if errors.Is(err, permanent) {
			return port.Permanent(err)
		}
	}
	return err
}
