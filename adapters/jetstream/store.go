// Package jetstream keeps drains' logs, claims, status and outcomes in NATS JetStream. It serves
// allclear's own commands; programs use package client.
package jetstream

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/mod/semver"

	"github.com/allclear-io/allclear/events"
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
	// refusalMemory is longer than the pause between a writer's tries, and than the election of a leader.
	refusalMemory = 8 * time.Second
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
	ensured sync.Map
	inbox   inbox
	link    link
	turns   *pace.Limiter

	mu sync.Mutex
	// refusals holds each stream's last write, if the server refused it.
	refusals map[string]refusal
}

type refusal struct {
	error
	// at is when it last happened, and countsAt when a server that is merely silent has been so for too long.
	at, countsAt time.Time
}

var _ port.Store = (*Store)(nil)

// New wraps a connection, and makes no request.
func New(conn *nats.Conn) (*Store, error) {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(requestTimeout))
	return &Store{conn: conn, js: js, memory: &memory{turns: pace.NewLimiter(requestsAtOnce), refusals: map[string]refusal{}}}, err
}

func streamConfigs(replicas int) []jetstream.StreamConfig {
	var outcomes []string
	for _, state := range []events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed} {
		outcomes = append(outcomes, "drain."+string(state)+".>")
	}
	configs := []jetstream.StreamConfig{
		{Name: logStream, Subjects: []string{logPrefix + "*"}, RePublish: &jetstream.RePublish{
			// Unlike a plain subscription to the log, this fires only for what was stored.
			Source: logPrefix + ">", Destination: storedPrefix + ">", HeadersOnly: true,
		}},
		{Name: claimStream, Subjects: []string{claimPrefix + ">"}},
		{Name: events.OutcomeStream, Subjects: outcomes},
	}
	for i := range configs {
		configs[i].Storage, configs[i].Discard = jetstream.FileStorage, jetstream.DiscardNew
		configs[i].AllowDirect, configs[i].Replicas = true, replicas
	}
	return configs
}

// Prepare creates the streams that are missing, and refuses any that could lose or invent an event.
func (s *Store) Prepare(ctx context.Context, replicas int) error {
	if version := s.conn.ConnectedServerVersion(); version != "" && semver.Compare(semver.MajorMinor("v"+version), "v"+oldestServer) < 0 {
		return port.Permanent(errOldServer(version))
	}
	s.replicas.Store(int32(replicas))
	for _, want := range streamConfigs(replicas) {
		have, err := s.makeIfMissing(ctx, want)
		if err != nil {
			return err
		}
		if fault := unsafeSetting(have, want); fault != "" {
			return &UnsafeError{Stream: want.Name, Fault: fault}
		}
	}
	for _, bucket := range []string{statusBucket, serviceBucket} {
		if err := s.prepareBucket(ctx, jetstream.KeyValueConfig{Bucket: bucket, Replicas: replicas}); err != nil {
			return err
		}
	}
	if err := s.outrunTraces(ctx); err != nil {
		return err
	}
	if epoch, err := s.Epoch(ctx); errors.Is(err, port.ErrUnreadable) {
		return nil // a rebuild must still be able to start
	} else if epoch != "" || err != nil {
		return err
	}
	return s.Invalidate(ctx)
}

// oldestServer is the first NATS with batched direct gets.
const oldestServer = "2.11"

func errOldServer(version string) error {
	return fmt.Errorf("the NATS server is version %s, and allclear needs %s or later", version, oldestServer)
}

func (s *Store) prepareBucket(ctx context.Context, config jetstream.KeyValueConfig) error {
	_, err := ask(ctx, s, s.js.KeyValue, config.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		_, err = ask(ctx, s, s.js.CreateKeyValue, config)
	}
	if err != nil {
		return fmt.Errorf("bucket %s: %w", config.Bucket, err)
	}
	return nil
}

// UnsafeError is a stream whose settings could lose or invent an event.
type UnsafeError struct{ Stream, Fault string }

func (e *UnsafeError) Error() string { return "stream " + e.Stream + " is unsafe: " + e.Fault }

func unsafeSetting(have, want jetstream.StreamConfig) string {
	switch {
	case have.Storage != jetstream.FileStorage:
		return "it is kept in memory; use file storage"
	case have.Retention != jetstream.LimitsPolicy:
		return "its retention deletes what is consumed; use limits retention"
	case have.MaxAge != 0 || have.AllowMsgTTL:
		return "its messages can expire; remove the maximum age, and use serve --retain"
	case have.MaxMsgsPerSubject > 0:
		return "it limits messages per subject; remove the limit"
	case have.Discard != jetstream.DiscardNew && (have.MaxBytes > 0 || have.MaxMsgs > 0):
		return "it discards old messages when full; set discard to new"
	case have.PersistMode == jetstream.AsyncPersistMode:
		return "it acknowledges writes before they are persisted; use the default persist mode"
	case have.AllowRollup || have.NoAck || have.SubjectTransform != nil || have.Mirror != nil || len(have.Sources) > 0:
		return "it allows rollups, sends no acknowledgements, rewrites subjects or copies another stream"
	case have.Replicas < want.Replicas:
		return fmt.Sprintf("it has %d replicas, and %d are wanted", have.Replicas, want.Replicas)
	case !slices.Equal(slices.Sorted(slices.Values(have.Subjects)), slices.Sorted(slices.Values(want.Subjects))):
		return fmt.Sprintf("its subjects are %v, and must be %v", have.Subjects, want.Subjects)
	case !have.AllowDirect || want.RePublish != nil && (have.RePublish == nil || *have.RePublish != *want.RePublish):
		return "its direct get or republish setting was changed"
	}
	return ""
}

// ErrConflict marks a guarded write that another came before. Read again, and decide again.
var ErrConflict = port.ErrConflict

// publishAfter stores a message only if the subject's last one is still the given sequence, or with
// port.PastUnreadable in any case. The subject must be literal: on a cluster the guard does not hold for wildcards.
func (s *Store) publishAfter(ctx context.Context, stream string, msg *nats.Msg, sequence uint64) (uint64, error) {
	done, err := s.turns.Take(ctx)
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
	var answer *jetstream.APIError
	if errors.As(err, &answer) && (answer.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence ||
		answer.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant) {
		return 0, ErrConflict
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		delete(s.refusals, stream)
		return ack.Sequence, nil
	}
	now := time.Now()
	before := s.refusals[stream]
	err = classify(fmt.Errorf("the store refused a write: %w", err))
	switch {
	case answer != nil:
		s.refusals[stream] = refusal{err, now, now}
	case !errors.Is(err, context.DeadlineExceeded):
	case now.Sub(before.at) < refusalMemory:
		s.refusals[stream] = refusal{err, now, before.countsAt}
	default:
		s.refusals[stream] = refusal{err, now, now.Add(refusalMemory)}
	}
	return 0, err
}

// WriteFault returns why the server has just refused a write, unless it has taken one to that stream since.
func (s *Store) WriteFault() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, stream := range slices.Sorted(maps.Keys(s.refusals)) {
		if refused := s.refusals[stream]; time.Since(refused.at) < refusalMemory && !refused.at.Before(refused.countsAt) {
			return refused.error
		}
	}
	return nil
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
	if errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrConnectionClosed) || errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, port.ErrUnreadable) {
		return port.Permanent(err)
	}
	return err
}
