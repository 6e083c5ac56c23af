package remote

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// WatchOutcomes hands on each outcome from now, or from where the named consumer stood, until the context ends.
// An outcome counts as seen only once it has been handled.
func WatchOutcomes(ctx context.Context, conn *nats.Conn, durable string, ready func(), handle func(verdict []byte) error) error {
	js, err := natsjs.New(conn, natsjs.WithDefaultTimeout(3*time.Second))
	if err != nil {
		return err
	}
	consumer, isLost, err := outcomeConsumer(ctx, js, durable)
	if err != nil && durable == "" { // a user who may only read can still subscribe
		return subscribeToOutcomes(ctx, conn, ready, handle)
	}
	if err != nil {
		return fmt.Errorf("the consumer %s cannot be read or made; with --users, it must be among this user's consumers: %w", durable, err)
	}
	ready()
	return consumeOutcomes(ctx, consumer, isLost, durable != "", handle)
}

var errPositionLost = errors.New("the store has lost this watch's position, as after a restore, so outcomes may have been missed; " +
	"allclear list shows them, and a new watch starts from now")

func consumeOutcomes(ctx context.Context, consumer natsjs.Consumer, isLost func() bool, durable bool, handle func([]byte) error) error {
	for ctx.Err() == nil {
		msg, err := consumer.Next(natsjs.FetchMaxWait(time.Second))
		if errors.Is(err, natsjs.ErrConsumerDeleted) || errors.Is(err, nats.ErrConnectionClosed) {
			return err
		}
		if err != nil && isLost() {
			return errPositionLost
		}
		if err != nil {
			pace.Pause(ctx, 50*time.Millisecond)
			continue
		}
		if err := handle(msg.Data()); err != nil {
			return errors.Join(err, msg.Nak())
		}
		if durable {
			acking, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
			_ = msg.DoubleAck(acking) // or it comes again
			cancel()
		}
	}
	return ctx.Err()
}

// outcomeConsumer also returns a test of whether the store has lost its position. A store that does not answer has not.
func outcomeConsumer(ctx context.Context, js natsjs.JetStream, durable string) (_ natsjs.Consumer, isLost func() bool, _ error) {
	if durable == "" {
		return passingConsumer(ctx, js)
	}
	isLost = func() bool {
		_, err := js.Consumer(ctx, events.OutcomeStream, durable)
		return errors.Is(err, natsjs.ErrConsumerNotFound)
	}
	consumer, err := js.Consumer(ctx, events.OutcomeStream, durable)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		config := SubscriberConfig(durable, "drain.>")
		config.DeliverPolicy = natsjs.DeliverNewPolicy
		config.AckWait = 5 * time.Second
		consumer, err = js.CreateConsumer(ctx, events.OutcomeStream, config)
	}
	return consumer, isLost, err
}

// passingConsumer counts on the stream's numbers, which begin anew in another store.
func passingConsumer(ctx context.Context, js natsjs.JetStream) (_ natsjs.Consumer, isLost func() bool, _ error) {
	stream, err := js.Stream(ctx, events.OutcomeStream)
	if err != nil {
		return nil, nil, err
	}
	seen := stream.CachedInfo()
	isLost = func() bool {
		now, err := stream.Info(ctx)
		if err != nil {
			return false
		}
		wentBack := now.State.LastSeq < seen.State.LastSeq
		seen = now
		return wentBack
	}
	consumer, err := stream.OrderedConsumer(ctx, natsjs.OrderedConsumerConfig{DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: seen.State.LastSeq + 1})
	return consumer, isLost, err
}

func subscribeToOutcomes(ctx context.Context, conn *nats.Conn, ready func(), handle func([]byte) error) error {
	subscription, err := conn.SubscribeSync("drain.>")
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return err
	}
	ready()
	var lastID string
	for {
		msg, err := subscription.NextMsgWithContext(ctx)
		if err != nil {
			return err
		}
		id := msg.Header.Get("ce-id")
		if id == lastID {
			continue
		}
		lastID = id
		if err := handle(msg.Data); err != nil {
			return err
		}
	}
}
