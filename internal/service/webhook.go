package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/events"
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
		endpoint, err := url.Parse(strings.TrimSpace(text)) // one from a Secret often ends in a newline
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

// receiver is an endpoint, with the way to send it a message.
type receiver struct {
	endpoint *url.URL
	send     func(context.Context, natsjs.Msg) error
}

func (w Webhooks) receivers() (receivers []receiver) {
	for _, endpoint := range w.endpoints {
		receivers = append(receivers, receiver{endpoint, func(ctx context.Context, msg natsjs.Msg) error { return w.deliver(ctx, endpoint, msg) }})
	}
	return receivers
}

// webhookSource is what a set of webhooks is sent.
type webhookSource struct {
	subject  string
	consumer func(context.Context, natsjs.ConsumerConfig) (natsjs.Consumer, error)
	// latest is set where each message takes the place of the one before it on its subject.
	latest func(ctx context.Context, subject string) (sequence uint64, _ error)
}

// startWebhooks gives each endpoint a durable consumer of its own, which the replicas share. So a dead
// endpoint delays no other, and nothing is lost while no replica runs.
func (s *Service) startWebhooks(ctx context.Context, group *errgroup.Group) error {
	cluster := events.Token(s.Engine.Cluster)
	outcomes := webhookSource{subject: "drain.*." + cluster + ".>", consumer: s.Store.Consumer}
	alerts := webhookSource{subject: "alert.stuck." + cluster + ".>", consumer: s.Store.AlertConsumer, latest: s.Store.LatestAlert}
	rolls := webhookSource{subject: "roll.*." + cluster + ".*", consumer: s.Store.RollConsumer}
	for _, route := range []struct {
		prefix string
		from   webhookSource
		to     []receiver
	}{
		{"", outcomes, s.Webhooks.receivers()},
		{"alert-", alerts, s.AlertWebhooks.receivers()},
		{"slack-", outcomes, s.Slack.receivers()},
		{"slack-alert-", alerts, s.Slack.receivers()},
		{"slack-roll-", rolls, s.Slack.receivers()},
	} {
		for i, to := range route.to {
			d := &delivery{
				store: s.Store, from: route.from, send: to.send,
				name:  route.prefix + "webhook-" + wire.Digest(s.Engine.Cluster, to.endpoint.String()),
				label: fmt.Sprintf("%s%d:%s", route.prefix, i+1, to.endpoint.Host),
			}
			if err := journal.Retry(ctx, func() error { return d.connect(ctx) }); err != nil {
				return fmt.Errorf("the webhook to %s: %w", to.endpoint.Host, err)
			}
			group.Go(func() error {
				d.run(ctx)
				return nil
			})
			s.deliveries = append(s.deliveries, d)
		}
	}
	return nil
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

func (w Webhooks) deliver(ctx context.Context, endpoint *url.URL, msg natsjs.Msg) error {
	event := cloudEventOf(msg)
	body, err := json.Marshal(event)
	if err != nil {
		return err
	}
	now := time.Now()
	signature, err := w.signer.Sign(event.ID, now, body)
	if err != nil {
		return err
	}
	header := http.Header{"Content-Type": {"application/cloudevents+json"}}
	header.Set(standardwebhooks.HeaderWebhookID, event.ID)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return post(ctx, endpoint, header, bytes.NewReader(body))
}

// post quotes no URL in its errors.
func post(ctx context.Context, endpoint *url.URL, header http.Header, body io.Reader) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint.String(), body)
	if err != nil {
		return errors.New("the request could not be made")
	}
	request.Header = header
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
