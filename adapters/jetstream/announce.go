package jetstream

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/projectors"
)

// logSequenceHeader orders outcomes by their place in the log, which needs no clock.
const logSequenceHeader = "Allclear-Log-Sequence"

// idHeader has an announcement's ID.
const idHeader = "ce-id"

func logSequenceOf(msg *jetstream.RawStreamMsg) uint64 {
	sequence, _ := strconv.ParseUint(msg.Header.Get(logSequenceHeader), 10, 64)
	return sequence
}

// isOutcomeOf reads the ID that an announcement has in its header.
func isOutcomeOf(msg *jetstream.RawStreamMsg, drain string) bool {
	return strings.HasPrefix(msg.Header.Get(idHeader), drain+"-")
}

func message(announcement projectors.Announcement) *nats.Msg {
	msg := nats.NewMsg(announcement.Subject)
	msg.Data = announcement.Body
	for name, value := range announcement.Headers {
		msg.Header.Set(name, headerValue(value))
	}
	return msg
}

// headerValue percent-encodes what the CloudEvents binding for NATS asks to be.
func headerValue(text string) string {
	var value strings.Builder
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			fmt.Fprintf(&value, "%%%02X", c)
		} else {
			value.WriteByte(c)
		}
	}
	return value.String()
}

// AnnounceProgress publishes an open state. Nothing stores it.
func (s *Store) AnnounceProgress(announcement projectors.Announcement) error {
	return s.conn.PublishMsg(message(announcement))
}

// AnnounceOutcome stores an outcome unless the stream has it, however long ago that was. NATS's own
// duplicate window would cover only two minutes. On ErrConflict, call it again.
func (s *Store) AnnounceOutcome(ctx context.Context, announcement projectors.Announcement, logSequence uint64) error {
	last, err := s.last(ctx, events.OutcomeStream, announcement.Subject)
	var after uint64
	switch {
	case errors.Is(err, port.ErrUnreadable):
		after = port.PastUnreadable // or no drain of this target could ever end in this way again
	case err != nil:
		return err
	case last != nil:
		if found, err := s.announced(ctx, announcement, logSequence, last); found || err != nil {
			return err
		}
		after = last.Sequence
	}
	msg := message(announcement)
	msg.Header.Set(logSequenceHeader, strconv.FormatUint(logSequence, 10))
	_, err = s.publishAfter(ctx, events.OutcomeStream, msg, after)
	return err
}

// announced reports whether the subject has the outcome. It looks past the last message only for a writer
// that later drains have overtaken.
func (s *Store) announced(ctx context.Context, announcement projectors.Announcement, logSequence uint64, last *jetstream.RawStreamMsg) (bool, error) {
	if last.Header.Get(idHeader) == announcement.ID {
		return true, nil
	}
	if logSequenceOf(last) < logSequence {
		return false, nil
	}
	var reached uint64
	for msg, err := range s.scan(ctx, events.OutcomeStream, announcement.Subject, 0) {
		if err != nil {
			return false, err
		}
		reached = msg.Sequence
		if msg.Header.Get(idHeader) == announcement.ID {
			return true, nil
		}
	}
	if reached < last.Sequence {
		return false, ErrConflict // a replica that lags answered
	}
	return false, nil
}

// SubscriberConfig is a durable consumer that gets outcomes one at a time, in order.
func SubscriberConfig(name, subject string) jetstream.ConsumerConfig {
	return remote.SubscriberConfig(name, subject)
}

// Consumer makes or updates a durable consumer of outcomes. One that exists keeps its position.
func (s *Store) Consumer(ctx context.Context, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	return s.consumer(ctx, events.OutcomeStream, config)
}

func (s *Store) consumer(ctx context.Context, stream string, config jetstream.ConsumerConfig) (jetstream.Consumer, error) {
	ctx, cancel := s.forRequest(ctx)
	defer cancel()
	existing, err := s.js.Consumer(ctx, stream, config.Durable)
	if err != nil && !errors.Is(err, jetstream.ErrConsumerNotFound) {
		return nil, err
	}
	if err == nil {
		// NATS refuses an update that changes where a consumer started.
		start := existing.CachedInfo().Config
		config.DeliverPolicy = start.DeliverPolicy
		config.OptStartSeq = start.OptStartSeq
		config.OptStartTime = start.OptStartTime
	}
	return s.js.CreateOrUpdateConsumer(ctx, stream, config)
}
