package service

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// pullWait is how long a delivery waits for a message, before it looks at its consumer.
const pullWait = 2 * time.Second

// delivery sends one endpoint what a durable consumer holds for it.
type delivery struct {
	store         deliveryStore
	makeConsumer  func(context.Context, natsjs.ConsumerConfig) (natsjs.Consumer, error)
	name, subject string
	// label names the endpoint without its path, which may hold a token.
	label string
	send  func(context.Context, natsjs.Msg) error

	consumer atomic.Pointer[natsjs.Consumer]
	asking   sync.Mutex
	noted    bookmark
	failures atomic.Uint64
	gone     atomic.Bool
}

// bookmark is the first message that the endpoint may lack. It outlives the consumer.
type bookmark struct {
	Next uint64    `json:"next"`
	At   time.Time `json:"at"`
}

// connect finds the consumer, or makes it. A new endpoint must not act on last year's all-clears, so
// it starts from now, unless its consumer was deleted under it.
func (d *delivery) connect(ctx context.Context) error {
	config := natsjs.ConsumerConfig{
		Durable: d.name, FilterSubject: d.subject, DeliverPolicy: natsjs.DeliverNewPolicy,
		AckPolicy: natsjs.AckExplicitPolicy, AckWait: 3 * webhookTimeout, InactiveThreshold: webhookAbandon,
		MaxAckPending: -1, // or those that are always refused would in the end hold up the rest
	}
	value, _, err := d.store.DeliveredCell(d.name).Get(ctx)
	if err != nil {
		return err
	}
	var mark bookmark
	if json.Unmarshal(value, &mark) == nil && time.Since(mark.At) < webhookAbandon {
		config.DeliverPolicy = natsjs.DeliverByStartSequencePolicy
		config.OptStartSeq = mark.Next
	}
	began := time.Now()
	consumer, err := d.makeConsumer(ctx, config)
	if err != nil {
		return err
	}
	if info := consumer.CachedInfo(); config.OptStartSeq > 0 && info.Delivered.Consumer == 0 && info.Created.After(began) {
		zerolog.Ctx(ctx).Warn().Str("webhook", d.label).Msg("a webhook's consumer had been deleted; made it again from where it stood, so some messages may come twice")
	}
	info := consumer.CachedInfo()
	d.consumer.Store(&consumer)
	return d.note(ctx, info)
}

// note stores the bookmark when it has moved, and once a day.
func (d *delivery) note(ctx context.Context, info *natsjs.ConsumerInfo) error {
	next := max(info.AckFloor.Stream+1, d.noted.Next, info.Config.OptStartSeq)
	if info.NumAckPending == 0 {
		next = max(next, info.Delivered.Stream+1)
	}
	if next == d.noted.Next && time.Since(d.noted.At) < 24*time.Hour {
		return nil
	}
	cell := d.store.DeliveredCell(d.name)
	mark := bookmark{next, time.Now()}
	stored, revision, err := cell.Get(ctx)
	var other bookmark
	if json.Unmarshal(stored, &other) == nil {
		mark.Next = max(mark.Next, other.Next)
	} else if info.AckFloor.Stream == 0 && info.NumAckPending > 0 {
		return err // where an earlier release's consumer began is not known
	}
	value, marshalErr := json.Marshal(mark)
	err = errors.Join(err, marshalErr)
	if err == nil {
		_, err = cell.Swap(ctx, revision, value)
	}
	if err == nil {
		d.noted = mark
	} else if errors.Is(err, port.ErrConflict) {
		return nil // another replica has just done so
	}
	return err
}

// info is asked for by scrapes too, and the client caches it without a lock.
func (d *delivery) info(ctx context.Context) (*natsjs.ConsumerInfo, error) {
	d.asking.Lock()
	defer d.asking.Unlock()
	return (*d.consumer.Load()).Info(ctx)
}

func (d *delivery) backlog(ctx context.Context) (uint64, error) {
	info, err := d.info(ctx)
	if err != nil {
		return 0, err
	}
	return info.NumPending + uint64(info.NumAckPending), nil
}

func (d *delivery) run(ctx context.Context) {
	log := zerolog.Ctx(ctx).With().Str("webhook", d.label).Logger()
	lookedAt := time.Now()
	for failures := 0; ctx.Err() == nil && !d.gone.Load(); {
		waiting, cancel := context.WithTimeout(ctx, pullWait)
		msg, err := (*d.consumer.Load()).Next(natsjs.FetchContext(waiting))
		cancel()
		if err == nil {
			pace.Pause(ctx, d.handle(log.WithContext(ctx), msg))
		} else {
			pace.Pause(ctx, pace.BackOff(failures, time.Minute))
		}
		if err == nil && time.Since(lookedAt) < pullWait {
			continue
		}
		lookedAt = time.Now()
		if err := d.look(ctx); err == nil {
			failures = 0
		} else if failures++; ctx.Err() == nil {
			log.Warn().Err(err).Msg("a webhook's consumer cannot be read; trying again")
		}
	}
}

func (d *delivery) look(ctx context.Context) error {
	info, err := d.info(ctx)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		return d.connect(ctx)
	} else if err != nil {
		return err
	}
	return d.note(ctx, info)
}

// handle returns for how long the endpoint is to be sent nothing. A lost answer to NATS only means that the message comes again.
func (d *delivery) handle(ctx context.Context, msg natsjs.Msg) time.Duration {
	if !json.Valid(msg.Data()) {
		_ = msg.TermWithReason("not JSON")
		return 0
	}
	err := d.send(ctx, msg)
	if err == nil {
		_ = msg.Ack()
		return 0
	}
	tries := 1
	refused := &refusal{}
	if meta, err := msg.Metadata(); err == nil {
		tries = int(meta.NumDelivered)
	}
	d.failures.Add(1)
	if errors.As(err, &refused) && refused.status == http.StatusGone {
		d.gone.Store(true)
		zerolog.Ctx(ctx).Error().Msg("a webhook answered 410 Gone, so it is sent nothing more until serve restarts; its messages are kept")
	} else {
		zerolog.Ctx(ctx).Warn().Err(err).Int("try", tries).Msg("a webhook failed, and will be tried again")
	}
	_ = msg.NakWithDelay(max(pace.BackOff(tries+2, webhookMaxPause), refused.retryAfter))
	return refused.retryAfter
}
