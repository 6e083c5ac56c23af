package remote

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const tries = 3

// Caller implements wire.Service by asking allclear serve.
type Caller struct {
	Conn    *nats.Conn
	Store   journal.Store
	Cluster string
	// User is the NATS user that the connection has logged in as, if any.
	User string
}

// Open implements wire.Service.
func (c *Caller) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	verb := Observe
	if request.Policy.Act {
		verb = Drain
	}
	answer, err := call(ctx, c, request.Target.Kind.Orchestrator(), verb, request)
	return answer.Reply, err
}

// Predict implements wire.Service.
func (c *Caller) Predict(ctx context.Context, request wire.Request) (wire.Forecast, error) {
	answer, err := call(ctx, c, request.Target.Kind.Orchestrator(), Check, request)
	if errors.Is(err, tooOldError{"rehearsal"}) || errors.Is(err, tooOldError{"glance"}) { // it still has the rest to say
		request.Rehearsal = nil
		request.Glance = false
		request.Recordless = false
		return c.Predict(ctx, request)
	}
	answer.Forecast.Presence = answer.Presence
	return answer.Forecast, err
}

// Machines implements wire.Service.
func (c *Caller) Machines(ctx context.Context, request wire.Request) ([]wire.Machine, error) {
	answer, err := call(ctx, c, request.Target.Kind.Orchestrator(), nodes, request)
	return answer.Machines, err
}

// Restore implements wire.Service.
func (c *Caller) Restore(ctx context.Context, request wire.Request) (wire.Reply, error) {
	answer, err := call(ctx, c, request.Target.Kind.Orchestrator(), Restore, request)
	return answer.Reply, err
}

// Tell implements wire.Service.
func (c *Caller) Tell(ctx context.Context, instruction wire.Instruction) (wire.Reply, error) {
	if instruction.Taint != nil {
		_, err := call(ctx, c, events.Kubernetes, Hook, instruction)
		return wire.Reply{}, err
	}
	j, err := journal.Load(ctx, c.Store, instruction.ID)
	if err != nil {
		return wire.Reply{}, err
	}
	answer, err := call(ctx, c, j.Drain.Opened().Target.Kind.Orchestrator(), verbOf(instruction), instruction)
	return answer.Reply, err
}

func verbOf(instruction wire.Instruction) Verb {
	switch {
	case instruction.Hook != nil, instruction.Taint != nil:
		return Hook
	case instruction.Cancel != nil:
		return Cancel
	}
	return Attest
}

func call[T payload](ctx context.Context, c *Caller, orchestrator events.Orchestrator, verb Verb, request T) (envelope, error) {
	body, err := json.Marshal(request)
	if err != nil {
		return envelope{}, err
	}
	subject := Subject(userToken(c.User), events.Token(c.Cluster), orchestrator, verb)
	// Another replica answers when the one that got the request is frozen or has just died.
	for try := 1; ; try++ {
		msg, err := c.request(ctx, subject, body)
		if err == nil {
			return openEnvelope(msg.Data)
		}
		if errors.Is(err, nats.ErrPermissionViolation) {
			return envelope{}, fmt.Errorf("these credentials lack the right to %s: %w", verb, err)
		}
		if try == tries || !pace.Pause(ctx, time.Second) {
			return envelope{}, fmt.Errorf("no allclear serve answers for %s in the cluster %q: %w", orchestrator, c.Cluster, err)
		}
	}
}

// openEnvelope returns the service's answer, or its error.
func openEnvelope(data []byte) (envelope, error) {
	var answer envelope
	if err := json.Unmarshal(data, &answer); err != nil {
		return envelope{}, fmt.Errorf("the service's answer is damaged: %w", err)
	}
	if field := unknownField.FindStringSubmatch(answer.Error); field != nil {
		return envelope{}, tooOldError{field[1]}
	}
	if answer.Usage {
		return envelope{}, &wire.UsageError{Message: answer.Error}
	}
	if answer.Error != "" {
		return envelope{}, answerError{answer.Error, answer.Cause}
	}
	return answer, nil
}

// request asks once. It withdraws the request if the caller leaves, or the service stays silent for answerTimeout.
func (c *Caller) request(ctx context.Context, subject string, body []byte) (*nats.Msg, error) {
	patience, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(answerTimeout, func() { cancel(context.DeadlineExceeded) })
	defer silence.Stop()

	replies, err := c.Conn.SubscribeSync(c.Conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { _ = replies.Unsubscribe() }()
	earlierError := c.Conn.LastError()
	request := &nats.Msg{Subject: subject, Reply: replies.Subject, Header: nats.Header{patientHeader: {replies.Subject}}, Data: body}
	if err := c.Conn.PublishMsg(request); err != nil {
		return nil, err
	}
	defer func() {
		if patience.Err() != nil {
			withdraw(c.Conn, ticket{subject, replies.Subject})
		}
	}()
	if err := c.confirmSent(ctx, earlierError); err != nil {
		return nil, err
	}
	return awaitAnswer(patience, replies, silence)
}

// confirmSent fails if NATS has refused the request. A refusal arrives before the answer to a flush, which saves
// waiting out the timeout.
func (c *Caller) confirmSent(ctx context.Context, earlierError error) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := c.Conn.FlushWithContext(ctx); err != nil {
		return err
	}
	if last := c.Conn.LastError(); last != earlierError && errors.Is(last, nats.ErrPermissionViolation) {
		return last
	}
	return nil
}

// awaitAnswer starts the silence anew whenever the service says that it is still working.
func awaitAnswer(ctx context.Context, replies *nats.Subscription, silence *time.Timer) (*nats.Msg, error) {
	warnOnce := sync.OnceFunc(func() {
		zerolog.Ctx(ctx).Warn().Msg("allclear serve is still working on this request: its cluster is slow, or its --max-requests holds it back")
	})
	for {
		msg, err := replies.NextMsgWithContext(ctx)
		if err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		if msg.Header.Get(workingHeader) == "" {
			return msg, nil
		}
		warnOnce()
		silence.Reset(answerTimeout)
	}
}
