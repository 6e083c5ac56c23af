// Package client lets Go programs wait on drains and subscribe to their outcomes, through allclear serve.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service/remote"
)

// ErrNotComplete is returned with the verdict of a drain that timed out, was cancelled or failed.
var ErrNotComplete = errors.New("the drain did not complete")

// Config says where the service is.
type Config struct {
	// URL is one NATS URL, or several with commas between.
	URL string
	// Cluster is the service's --cluster. The default is "default".
	Cluster string
	// Options carry credentials and TLS settings.
	Options []nats.Option
	// SubscribeFromNow has Subscribe start a new name with the next outcome, and not the oldest one kept.
	// Set it in a program that acts on all-clears. Where the service has a users file, that file decides.
	SubscribeFromNow bool
}

// Client is a connection to the service. It is safe for concurrent use.
type Client struct {
	caller  remote.Caller
	fromNow bool
}

// Connect opens a connection, which reconnects by itself until Close.
func Connect(config Config) (*Client, error) {
	conn, user, err := remote.Dial(config.URL, config.Options...)
	if err != nil {
		return nil, err
	}
	store, err := jetstream.New(conn)
	if err != nil {
		conn.Close()
		return nil, err
	}
	caller := remote.Caller{Conn: conn, Store: store, Cluster: cmp.Or(config.Cluster, "default"), User: user}
	return &Client{caller: caller, fromNow: config.SubscribeFromNow}, nil
}

// Close ends the connection. Drains go on.
func (c *Client) Close() { c.caller.Conn.Close() }

// Wait is allclear wait: it joins or opens a drain that only observes, and returns its verdict.
// The error is nil only if the drain is complete. When the context ends the drain goes on.
func (c *Client) Wait(ctx context.Context, target events.Target) (events.Verdict, error) {
	if target.Namespace == "" && target.Node == "" && !target.Kind.IsMachine() {
		target.Namespace = "default"
	}
	reply, err := c.caller.Open(ctx, wire.Request{Target: target, By: remote.Self()})
	if err != nil {
		return events.Verdict{}, err
	}
	verdict, err := journal.Follow(ctx, c.caller.Store, reply.ID, func(*journal.Journal, error) {})
	if err == nil && reply.Shortchanged(verdict) {
		return c.Wait(ctx, target)
	}
	if err == nil && verdict.State != events.Complete {
		err = fmt.Errorf("%w: %s: %s", ErrNotComplete, verdict.State, verdict.Reason)
	}
	return verdict, err
}

// Subscribe calls handle for each outcome on a subject, such as "drain.complete.>", in order, until
// the context ends. The server remembers the place under the name: a new name starts with the oldest
// outcome kept, and one that returns misses nothing. An outcome comes again until handle returns nil.
// It may come twice or late, so match its ID and check its EndedAt.
//
// The oldest all-clear may be for a machine that has long been back at work. To leave old outcomes
// out, set [Config.SubscribeFromNow]. A name from the service's users file starts where that file says.
func (c *Client) Subscribe(ctx context.Context, name, subject string, handle func(events.Verdict) error) error {
	consumer, err := c.consumer(ctx, name, subject)
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(natsjs.PullMaxMessages(1), natsjs.WithMessagesErrOnMissingHeartbeat(false))
	if err != nil {
		return err
	}
	defer messages.Stop()
	var failures int
	for ctx.Err() == nil {
		msg, err := messages.Next(natsjs.NextContext(ctx))
		if err != nil {
			return cmp.Or(ctx.Err(), err)
		}
		// A lost answer only means that the outcome comes again.
		var verdict events.Verdict
		if err := json.Unmarshal(msg.Data(), &verdict); err != nil || !verdict.State.Ended() {
			_ = msg.TermWithReason("not a verdict")
			continue
		}
		if err := handle(verdict); err != nil {
			_ = msg.NakWithDelay(pace.BackOff(failures, time.Minute))
			failures++
			continue
		}
		failures = 0
		_ = msg.Ack()
		_ = c.caller.Conn.FlushTimeout(time.Second)
	}
	return ctx.Err()
}

// consumer returns the name's, and makes it if it is missing.
func (c *Client) consumer(ctx context.Context, name, subject string) (natsjs.Consumer, error) {
	js, err := natsjs.New(c.caller.Conn)
	if err != nil {
		return nil, err
	}
	// With users, the service makes the consumers, and a subscriber may only use its own.
	consumer, err := js.Consumer(ctx, events.OutcomeStream, name)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		config := jetstream.SubscriberConfig(name, subject)
		if c.fromNow {
			config.DeliverPolicy = natsjs.DeliverNewPolicy
		}
		consumer, err = js.CreateConsumer(ctx, events.OutcomeStream, config)
	}
	if err == nil && consumer.CachedInfo().Config.FilterSubject != subject {
		err = fmt.Errorf("that name is subscribed to %q", consumer.CachedInfo().Config.FilterSubject)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribing as %q: %w", name, err)
	}
	return consumer, nil
}
