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
	store deliveryStore
	from  webhookSource
	name  string
	// label names the endpoint without its path, which may hold a token.
	label string
	send  func(context.Context, natsjs.Msg) error

	consumer atomic.Pointer[natsjs.Consumer]
	asking   sync.Mutex
	noted    checkpoint
	failures atomic.Uint64
	gone     atomic.Bool
	// quietUntil is until when the endpoint has asked to be left alone, in Unix nanoseconds.
	quietUntil atomic.Int64
}

// checkpoint is the first message that the endpoint may lack. It outlives the consumer.
type checkpoint struct {
	Next uint64    `json:"next"`
	At   time.Time `json:"at"`
}

func parseCheckpoint(stored []byte) (mark checkpoint, found bool) {
	err := json.Unmarshal(stored, &mark)
	return mark, err == nil
}

// connect finds the consumer, or makes it. A new endpoint must not act on last year's all-clears, so
// it starts from now, unless its consumer was deleted under it.
func (d *delivery) connect(ctx context.Context) error {
	config := natsjs.ConsumerConfig{
		Durable: d.name, FilterSubject: d.from.subject, DeliverPolicy: natsjs.DeliverNewPolicy,
		AckPolicy: natsjs.AckExplicitPolicy, AckWait: 3 * webhookTimeout, InactiveThreshold: webhookAbandon,
		MaxAckPending: -1, // or those that are always refused would in the end hold up the rest
	}
	value, _, err := d.store.DeliveredCell(d.name).Get(ctx)
	if err != nil {
		return err
	}
	if mark, found := parseCheckpoint(value); found && time.Since(mark.At) < webhookAbandon {
		config.DeliverPolicy = natsjs.DeliverByStartSequencePolicy
		config.OptStartSeq = mark.Next
	}
	began := time.Now()
	consumer, err := d.from.consumer(ctx, config)
	if err != nil {
		return err
	}
	info := consumer.CachedInfo()
	isNew := info.Delivered.Consumer == 0 && info.Created.After(began)
	if isNew && config.OptStartSeq > 0 {
		zerolog.Ctx(ctx).Warn().Str("webhook", d.label).Msg("a webhook's consumer had been deleted; made it again from where it stood, so some messages may come twice")
	}
	d.consumer.Store(&consumer)
	return d.note(ctx, info)
}

// note stores the checkpoint when it has moved, and once a day.
func (d *delivery) note(ctx context.Context, info *natsjs.ConsumerInfo) error {
	next := max(info.AckFloor.Stream+1, d.noted.Next, info.Config.OptStartSeq)
	if info.NumAckPending == 0 {
		next = max(next, info.Delivered.Stream+1)
	}
	if next == d.noted.Next && time.Since(d.noted.At) < 24*time.Hour {
		return nil
	}
	cell := d.store.DeliveredCell(d.name)
	stored, revision, err := cell.Get(ctx)
	if err != nil {
		return err
	}
	earlier, found := parseCheckpoint(stored)
	if !found && info.AckFloor.Stream == 0 && info.NumAckPending > 0 {
		return nil // where an earlier release's consumer began is not known
	}
	mark := checkpoint{Next: max(next, earlier.Next), At: time.Now()}
	value, err := json.Marshal(mark)
	if err != nil {
		return err
	}
	_, err = cell.Swap(ctx, revision, value)
	if errors.Is(err, port.ErrConflict) {
		return nil // another replica has just done so
	}
	if err != nil {
		return err
	}
	d.noted = mark
	return nil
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
	ctx = log.WithContext(ctx)
	again := retries{handle: d.retry, busy: make(chan struct{}, 1)}
	lookedAt := time.Now()
	var failedLooks int
	for pace.Pause(ctx, d.quietFor()) && !d.gone.Load() {
		msg, err := d.next(ctx)
		switch {
		case err != nil:
			pace.Pause(ctx, pace.BackOff(failedLooks, time.Minute))
		case triesOf(msg) > 1:
			again.try(ctx, msg)
		default:
			d.handle(ctx, msg)
		}
		if err == nil && time.Since(lookedAt) < pullWait {
			continue
		}
		lookedAt = time.Now()
		err = d.look(ctx)
		if err == nil {
			failedLooks = 0
			continue
		}
		failedLooks++
		if ctx.Err() == nil {
			log.Warn().Err(err).Msg("a webhook's consumer cannot be read; trying again")
		}
	}
}

func (d *delivery) next(ctx context.Context) (natsjs.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, pullWait)
	defer cancel()
	return (*d.consumer.Load()).Next(natsjs.FetchContext(ctx))
}

// look notes how far the consumer has got, or makes it again.
func (d *delivery) look(ctx context.Context) error {
	info, err := d.info(ctx)
	if errors.Is(err, natsjs.ErrConsumerNotFound) {
		return d.connect(ctx)
	}
	if err != nil {
		return err
	}
	return d.note(ctx, info)
}

func (d *delivery) quietFor() time.Duration { return time.Until(time.Unix(0, d.quietUntil.Load())) }

func triesOf(msg natsjs.Msg) int {
	meta, err := msg.Metadata()
	if err != nil {
		return 1
	}
	return int(meta.NumDelivered)
}

// retry drops a message that a later one has replaced, which would otherwise be the endpoint's last word.
func (d *delivery) retry(ctx context.Context, msg natsjs.Msg) {
	if meta, err := msg.Metadata(); err == nil && d.from.latest != nil {
		latest, err := d.from.latest(ctx, msg.Subject())
		if err != nil {
			_ = msg.NakWithDelay(pullWait)
			return
		}
		if latest > meta.Sequence.Stream {
			_ = msg.Ack()
			return
		}
	}
	d.handle(ctx, msg)
}

// handle sends one message. A lost answer to NATS only means that it comes again.
func (d *delivery) handle(ctx context.Context, msg natsjs.Msg) {
	if !json.Valid(msg.Data()) {
		_ = msg.TermWithReason("not JSON")
		return
	}
	if quiet := d.quietFor(); quiet > 0 || d.gone.Load() { // it was pulled before the endpoint said so
		_ = msg.NakWithDelay(max(quiet, pullWait))
		return
	}
	err := d.send(ctx, msg)
	if err == nil {
		_ = msg.Ack()
		return
	}
	tries := triesOf(msg)
	d.failures.Add(1)
	refused, answered := errors.AsType[*refusal](err)
	if !answered {
		refused = &refusal{}
	}
	if refused.status == http.StatusGone {
		d.gone.Store(true)
		zerolog.Ctx(ctx).Error().Msg("a webhook answered 410 Gone, so it is sent nothing more until serve restarts; its messages are kept")
	} else {
		zerolog.Ctx(ctx).Warn().Err(err).Int("try", tries).Msg("a webhook failed, and will be tried again")
	}
	if refused.retryAfter > 0 {
		d.quietUntil.Store(time.Now().Add(refused.retryAfter).UnixNano())
	}
	_ = msg.NakWithDelay(max(pace.BackOff(tries+2, webhookMaxPause), refused.retryAfter))
}
