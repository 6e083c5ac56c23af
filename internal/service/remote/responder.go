package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"
	"golang.org/x/time/rate"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const (
	// A burst covers a tenth of the largest Kubernetes cluster, twice over.
	requestsPerSecond = 200
	requestBurst      = 1000
	// importedReplyPrefix is how NATS addresses a reply to another account.
	importedReplyPrefix = "_R_."
	workTimeout         = 30 * time.Second
)

// Respond answers one cluster's requests for one orchestrator, until the context ends.
func Respond(ctx context.Context, conn *nats.Conn, cluster string, orchestrator events.Orchestrator, service wire.Service) error {
	return respond(ctx, conn, Subject("*", events.Token(cluster), orchestrator, "*"), func(ctx context.Context, msg *nats.Msg) (envelope, error) {
		return dispatch(ctx, service, msg)
	})
}

// handler works on one request.
type handler func(context.Context, *nats.Msg) (envelope, error)

// responder takes one subject's requests.
type responder struct {
	handle  handler
	limiter *rate.Limiter
	waiting *waitingCallers
}

func respond(ctx context.Context, conn *nats.Conn, subject string, handle handler) error {
	r := responder{
		handle:  handle,
		limiter: rate.NewLimiter(requestsPerSecond, requestBurst),
		waiting: &waitingCallers{drop: map[ticket]func(){}},
	}
	// Outside the queue, since only one replica has the request.
	withdrawals, err := conn.Subscribe(subject, r.waiting.hearWithdrawal)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = withdrawals.Unsubscribe() })
	requests, err := conn.QueueSubscribe(subject, "allclear", func(msg *nats.Msg) { r.take(ctx, msg) })
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = requests.Unsubscribe() })
	return conn.Flush()
}

// take starts the work on a request, unless it turns that away.
func (r responder) take(ctx context.Context, msg *nats.Msg) {
	if msg.Header.Get(withdrawHeader) != "" {
		return
	}
	// The answer goes out with the service's rights, so a caller must not aim it at a log or an outcome.
	if !strings.HasPrefix(msg.Reply, nats.InboxPrefix) && !strings.HasPrefix(msg.Reply, importedReplyPrefix) {
		zerolog.Ctx(ctx).Warn().Str("subject", msg.Subject).Msg("dropped a request whose reply subject is not an inbox")
		return
	}
	if !r.limiter.Allow() {
		refuse(ctx, msg, fmt.Errorf("more than %d requests a second; try again", requestsPerSecond))
		return
	}
	go r.work(ctx, msg)
}

func (r responder) work(ctx context.Context, msg *nats.Msg) {
	ctx, cancel := r.waiting.admit(pace.For(ctx, msg.Reply), msg)
	defer cancel()
	result, err := r.handle(ctx, msg)
	if err != nil {
		refuse(ctx, msg, err)
		return
	}
	answer(ctx, msg, result)
}

func refuse(ctx context.Context, msg *nats.Msg, err error) {
	zerolog.Ctx(ctx).Info().Err(err).Str("subject", msg.Subject).Msg("refused a request")
	result := envelope{Error: err.Error(), Usage: errors.As(err, new(*wire.UsageError))}
	for _, cause := range causes {
		if errors.Is(err, cause) {
			result.Cause = cause.Error()
		}
	}
	answer(ctx, msg, result)
}

func answer(ctx context.Context, msg *nats.Msg, result envelope) {
	body, err := json.Marshal(result)
	if err == nil {
		err = msg.Respond(body)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		refuse(ctx, msg, errors.New("the answer is too large for NATS; run the command without --server"))
		return
	}
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("could not answer a request")
	}
}

func dispatch(ctx context.Context, service wire.Service, msg *nats.Msg) (envelope, error) {
	route := routeOf(msg.Subject)
	if route.verb == Cancel || route.verb == Attest || route.verb == Hook {
		return dispatchInstruction(ctx, service, route, msg.Data)
	}
	return dispatchRequest(ctx, service, route, msg.Data)
}

func dispatchInstruction(ctx context.Context, service wire.Service, route route, body []byte) (envelope, error) {
	instruction, err := decode[wire.Instruction](body)
	if err != nil {
		return envelope{}, err
	}
	if verbOf(instruction) != route.verb {
		return envelope{}, wire.Usagef("the request is not a %s", route.verb)
	}
	for _, statement := range []*events.Statement{instruction.Cancel, instruction.Attest} {
		if statement != nil {
			statement.By = signed(route.user, statement.By)
		}
	}
	if instruction.Hook != nil {
		instruction.Hook.By = signed(route.user, instruction.Hook.By)
	}
	reply, err := service.Tell(ctx, instruction)
	return envelope{Reply: reply}, err
}

func dispatchRequest(ctx context.Context, service wire.Service, route route, body []byte) (result envelope, _ error) {
	request, err := decode[wire.Request](body)
	if err != nil {
		return envelope{}, err
	}
	if request.Target.Kind.Orchestrator() != route.orchestrator {
		return envelope{}, wire.Usagef("the target is not one of %s", route.orchestrator)
	}
	request.By = signed(route.user, request.By)
	switch route.verb {
	case Observe, Drain:
		request.Policy.Act = route.verb == Drain // the right is checked on the subject, so the subject decides
		result.Reply, err = service.Open(ctx, request)
	case Check:
		result.Forecast, err = service.Predict(ctx, request)
		result.Presence = result.Forecast.Presence
	case nodes:
		result.Machines, err = service.Machines(ctx, request)
	case Restore:
		result.Reply, err = service.Restore(ctx, request)
	default:
		err = wire.Usagef("unknown request %q", route.verb)
	}
	return result, err
}

// signed puts the user that NATS vouches for before the name that the caller gives itself.
func signed(userToken, claimed string) string {
	user, err := url.PathUnescape(userToken)
	if userToken == anonymous || err != nil {
		return claimed
	}
	return user + " (" + claimed + ")"
}

func decode[T payload](body []byte) (T, error) {
	var request T
	// A roll lists all its targets, and only NATS limits that.
	if len(body) > maxRequestBytes && reflect.TypeFor[T]() != reflect.TypeFor[wire.RollWrite]() {
		return request, wire.Usagef("the request has %d bytes, and the limit is %d", len(body), maxRequestBytes)
	}
	// A newer caller's gate must be refused, not skipped.
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&request); err != nil {
		return request, wire.Usagef("malformed request: %v", err)
	}
	return request, nil
}
