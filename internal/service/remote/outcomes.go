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
	consumer, err := outcomeConsumer(ctx, js, durable)
	if err != nil && durable == "" { // a user who may only read can still subscribe
		return subscribeToOutcomes(ctx, conn, ready, handle)
	}
	if err != nil {
		return fmt.Errorf("the consumer %s cannot be read or made; with --users, it must be among this user's consumers: %w", durable, err)
	}
	ready()
	return consumeOutcomes(ctx, consumer, durable != "", handle)
}

func consumeOutcomes(ctx context.Context, consumer natsjs.Consumer, durable bool, handle func([]byte) error) error {
	for ctx.Err() == nil {
		msg, err := consumer.Next(natsjs.FetchMaxWait(time.Second))
		if errors.Is(err, natsjs.ErrConsumerDeleted) || errors.Is(err, nats.ErrConnectionClosed) {
			return err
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

func outcomeConsumer(ctx context.Context, js natsjs.JetStream, durable string) (natsjs.Consumer, error) {
	if durable == "" {
		stream, err := js.Stream(ctx, events.OutcomeStream)
		if err != nil {
			return nil, err
		}
		next := stream.CachedInfo().State.LastSeq + 1
		return stream.OrderedConsumer(ctx, natsjs.OrderedConsumerConfig{DeliverPolicy: natsjs.DeliverByStartSequencePolicy, OptStartSeq: next})
	}
	consumer, err := js.Consumer(ctx, events.OutcomeStream, durable)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		config := SubscriberConfig(durable, "drain.>")
		config.DeliverPolicy = natsjs.DeliverNewPolicy
		config.AckWait = 5 * time.Second
		return js.CreateConsumer(ctx, events.OutcomeStream, config)
	}
	return consumer, err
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
