package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/digest"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
)

const (
	webhookTimeout  = 10 * time.Second
	webhookMaxPause = 5 * time.Minute
	// webhookAbandon removes the consumer of an endpoint that is no longer configured.
	webhookAbandon = 30 * 24 * time.Hour
)

// Webhooks are the endpoints that get each outcome.
type Webhooks struct {
	endpoints []*url.URL
	signer    *standardwebhooks.Webhook
}

// NewWebhooks checks the endpoints and the secret. Its errors quote neither, since a URL may hold a token.
func NewWebhooks(urls []string, secret string) (Webhooks, error) {
	var webhooks Webhooks
	for i, text := range urls {
		endpoint, err := url.Parse(text)
		if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
			return Webhooks{}, fmt.Errorf("webhook %d is not an http or https URL", i+1)
		}
		webhooks.endpoints = append(webhooks.endpoints, endpoint)
	}
	var err error
	if webhooks.signer, err = standardwebhooks.NewWebhook(secret); len(urls) > 0 && (err != nil || len(secret) < 32) {
		return Webhooks{}, errors.New("--webhook needs --webhook-secret-file, holding whsec_ and at least 24 random bytes in base64")
	}
	return webhooks, nil
}

// start gives each endpoint a durable consumer of its own, which the replicas share. So a dead
// endpoint delays no other, and nothing is lost while no replica runs.
func (w Webhooks) start(ctx context.Context, group *errgroup.Group, store Store, cluster string) error {
	for _, endpoint := range w.endpoints {
		var consumer natsjs.Consumer
		err := journal.Retry(ctx, func() (err error) {
			consumer, err = store.Consumer(ctx, natsjs.ConsumerConfig{
				Durable: "webhook-" + digest.Of(cluster, endpoint.String()), FilterSubject: "drain.*." + events.Token(cluster) + ".>",
				// A new endpoint must not act on last year's all-clears.
				DeliverPolicy: natsjs.DeliverNewPolicy, AckPolicy: natsjs.AckExplicitPolicy, AckWait: 3 * webhookTimeout,
				InactiveThreshold: webhookAbandon,
			})
			return err
		})
		if err != nil {
			return fmt.Errorf("the webhook to %s: %w", endpoint.Host, err)
		}
		consuming, err := consumer.Consume(func(msg natsjs.Msg) { w.handle(ctx, endpoint, msg) }, natsjs.PullMaxMessages(1), natsjs.PullExpiry(5*time.Second))
		if err != nil {
			return err
		}
		group.Go(func() error {
			<-ctx.Done()
			consuming.Stop()
			return nil
		})
	}
	return nil
}

func (w Webhooks) handle(ctx context.Context, endpoint *url.URL, msg natsjs.Msg) {
	// A lost answer only means that the outcome comes again.
	if !json.Valid(msg.Data()) {
		_ = msg.TermWithReason("not a verdict")
		return
	}
	err := w.deliver(ctx, endpoint, msg)
	if err == nil {
		_ = msg.Ack()
		return
	}
	tries := 1
	if meta, err := msg.Metadata(); err == nil {
		tries = int(meta.NumDelivered)
	}
	zerolog.Ctx(ctx).Warn().Err(err).Str("host", endpoint.Host).Int("try", tries).Msg("a webhook failed, and will be tried again")
	_ = msg.NakWithDelay(pace.BackOff(tries+2, webhookMaxPause))
}

// cloudEvent is the structured form, so that the signature covers the attributes too.
type cloudEvent struct {
	SpecVersion     string          `json:"specversion"`
	ID              string          `json:"id"`
	Type            string          `json:"type"`
	Source          string          `json:"source"`
	Subject         string          `json:"subject"`
	Time            string          `json:"time"`
	DataContentType string          `json:"datacontenttype"`
	Data            json.RawMessage `json:"data"`
}

var webhookClient = &http.Client{
	Timeout:       webhookTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func (w Webhooks) deliver(ctx context.Context, endpoint *url.URL, msg natsjs.Msg) error {
	attribute := func(name string) string { return msg.Headers().Get("ce-" + name) }
	body, err := json.Marshal(cloudEvent{
		attribute("specversion"), attribute("id"), attribute("type"), attribute("source"), attribute("subject"), attribute("time"),
		"application/json", msg.Data(),
	})
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := w.signer.Sign(attribute("id"), now, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return errors.New("the request could not be made")
	}
	request.Header.Set("Content-Type", "application/cloudevents+json")
	request.Header.Set(standardwebhooks.HeaderWebhookID, attribute("id"))
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	response, err := webhookClient.Do(request)
	if failure := (*url.Error)(nil); errors.As(err, &failure) {
		return failure.Err // without the URL
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}
