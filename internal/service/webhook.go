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
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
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
		if err != nil || !isHTTP(endpoint) {
			return Webhooks{}, fmt.Errorf("webhook %d is not an http or https URL", i+1)
		}
		webhooks.endpoints = append(webhooks.endpoints, endpoint)
	}
	var err error
	webhooks.signer, err = standardwebhooks.NewWebhook(secret)
	usable := err == nil && len(secret) >= 32
	if len(urls) > 0 && !usable {
		return Webhooks{}, errors.New("a webhook needs --webhook-secret-file, holding whsec_ and at least 24 random bytes in base64")
	}
	return webhooks, nil
}

func isHTTP(endpoint *url.URL) bool {
	hasScheme := endpoint.Scheme == "http" || endpoint.Scheme == "https"
	return hasScheme && endpoint.Host != ""
}

// webhookSource is what a set of webhooks is sent.
type webhookSource struct {
	prefix, cluster, subject string
	consumer                 func(context.Context, natsjs.ConsumerConfig) (natsjs.Consumer, error)
}

// start gives each endpoint a durable consumer of its own, which the replicas share. So a dead
// endpoint delays no other, and nothing is lost while no replica runs.
func (w Webhooks) start(ctx context.Context, group *errgroup.Group, store deliveryStore, from webhookSource) (deliveries []*delivery, _ error) {
	for i, endpoint := range w.endpoints {
		d := &delivery{
			store:        store,
			makeConsumer: from.consumer,
			name:         from.prefix + "webhook-" + wire.Digest(from.cluster, endpoint.String()),
			subject:      from.subject,
			label:        fmt.Sprintf("%s%d:%s", from.prefix, i+1, endpoint.Host),
			send:         func(ctx context.Context, msg natsjs.Msg) error { return w.deliver(ctx, endpoint, msg) },
		}
		if err := journal.Retry(ctx, func() error { return d.connect(ctx) }); err != nil {
			return nil, fmt.Errorf("the webhook to %s: %w", endpoint.Host, err)
		}
		group.Go(func() error {
			d.run(ctx)
			return nil
		})
		deliveries = append(deliveries, d)
	}
	return deliveries, nil
}

// refusal is an answer that is no 2xx.
type refusal struct {
	status int
	// retryAfter is how long the endpoint has asked to be left alone.
	retryAfter time.Duration
}

func (r *refusal) Error() string { return fmt.Sprintf("it answered %d", r.status) }

func retryAfter(header string) time.Duration {
	const longest = 24 * 60 * 60
	seconds, err := strconv.ParseInt(header, 10, 64)
	if at, timeErr := http.ParseTime(header); err != nil && timeErr == nil {
		seconds = int64(time.Until(at)/time.Second) + 1
	}
	return time.Duration(min(max(seconds, 0), longest)) * time.Second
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

func cloudEventOf(msg natsjs.Msg) cloudEvent {
	// The first release, which set no such header, encoded none.
	encoded := msg.Headers().Get("ce-datacontenttype") != ""
	attribute := func(name string) string {
		value := msg.Headers().Get("ce-" + name)
		if decoded, err := url.PathUnescape(value); err == nil && encoded {
			return decoded
		}
		return value
	}
	return cloudEvent{
		SpecVersion:     attribute("specversion"),
		ID:              attribute("id"),
		Type:            attribute("type"),
		Source:          attribute("source"),
		Subject:         attribute("subject"),
		Time:            attribute("time"),
		DataContentType: "application/json",
		Data:            msg.Data(),
	}
}

func (w Webhooks) signedRequest(ctx context.Context, endpoint *url.URL, event cloudEvent) (*http.Request, error) {
	body, err := json.Marshal(event)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	signature, err := w.signer.Sign(event.ID, now, body)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("the request could not be made")
	}
	request.Header.Set("Content-Type", "application/cloudevents+json")
	request.Header.Set(standardwebhooks.HeaderWebhookID, event.ID)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return request, nil
}

func (w Webhooks) deliver(ctx context.Context, endpoint *url.URL, msg natsjs.Msg) error {
	request, err := w.signedRequest(ctx, endpoint, cloudEventOf(msg))
	if err != nil {
		return err
	}
	response, err := webhookClient.Do(request)
	if failure, quotesURL := errors.AsType[*url.Error](err); quotesURL {
		return failure.Err
	}
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return &refusal{response.StatusCode, retryAfter(response.Header.Get("Retry-After"))}
	}
	return nil
}
