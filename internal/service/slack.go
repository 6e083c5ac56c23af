package service

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/text/render"
)

const (
	// Slack takes one message a second on a webhook, and asks for at most 4,000 characters.
	slackInterval = time.Second
	slackMaxText  = 4000
)

// Slack is an incoming webhook that is told what needs a person.
type Slack struct {
	endpoint *url.URL

	posting pace.Mutex
	// notBefore is when the next message may go.
	notBefore time.Time
}

// NewSlack does not quote the URL in its error, since that is the secret.
func NewSlack(address string) (*Slack, error) {
	endpoint, err := url.Parse(address)
	if err != nil || !isHTTP(endpoint) {
		return nil, errors.New("it does not hold one http or https URL")
	}
	return &Slack{endpoint: endpoint}, nil
}

// receivers returns the one endpoint, or none for a nil Slack.
func (s *Slack) receivers() []receiver {
	if s == nil {
		return nil
	}
	return []receiver{{s.endpoint, s.deliver}}
}

func (s *Slack) deliver(ctx context.Context, msg natsjs.Msg) error {
	text := render.Chat(msg.Subject(), msg.Data())
	if text == "" {
		return nil
	}
	body, err := json.Marshal(slackMessage{Text: inert(text), Parse: "none"})
	if err != nil {
		return err
	}
	s.posting.Lock()
	defer s.posting.Unlock()
	if wait := time.Until(s.notBefore); wait > slackInterval { // another of its streams was told to wait
		return &refusal{http.StatusTooManyRequests, wait}
	}
	pace.Pause(ctx, time.Until(s.notBefore))
	err = post(ctx, s.endpoint, http.Header{"Content-Type": {"application/json"}}, bytes.NewReader(body))
	pause := slackInterval
	if refused, answered := errors.AsType[*refusal](err); answered {
		pause = max(pause, refused.retryAfter)
	}
	s.notBefore = time.Now().Add(pause)
	return err
}

// slackMessage switches off all that Slack would make of the text.
type slackMessage struct {
	Text        string `json:"text"`
	Parse       string `json:"parse"`
	Markdown    bool   `json:"mrkdwn"`
	UnfurlLinks bool   `json:"unfurl_links"`
}

// defuser keeps a cluster's text from mentioning anyone, or linking anywhere.
var defuser = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "@", "@\u200b", "://", "[:]//")

func inert(text string) string {
	text = defuser.Replace(text)
	if len(text) <= slackMaxText {
		return text
	}
	const ellipsis = "…"
	return strings.ToValidUTF8(text[:slackMaxText-len(ellipsis)], "") + ellipsis
}
