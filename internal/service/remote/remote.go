// Package remote carries wire.Service over NATS request and reply.
package remote

import (
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Verb is the last token of a request's subject, so that rights can be given verb by verb.
type Verb string

// The verbs. Observe opens a drain that changes nothing.
const (
	Observe Verb = "wait"
	Drain   Verb = "drain"
	Check   Verb = "check"
	Cancel  Verb = "cancel"
	Attest  Verb = "attest"
	Hook    Verb = "hook"
	Restore Verb = "restore"
	nodes   Verb = "nodes"
	audit   Verb = "audit"
)

const (
	// anonymous stands in the subject for a caller that has no user name.
	anonymous       = "_"
	maxRequestBytes = 64 << 10
	answerTimeout   = 8 * time.Second
)

// Subject returns where a user's request goes. The tokens are already encoded, and may be wildcards.
// The user is in the subject because NATS tells a responder nothing else about its caller.
func Subject(user, cluster string, orchestrator events.Orchestrator, verb Verb) string {
	return strings.Join([]string{"allclear.request", user, cluster, string(orchestrator), string(verb)}, ".")
}

// route is what a request's subject says.
type route struct {
	// user is still encoded.
	user         string
	orchestrator events.Orchestrator
	verb         Verb
}

// routeOf takes a subject that has matched one from Subject.
func routeOf(subject string) route {
	tokens := strings.Split(subject, ".")
	return route{user: tokens[2], orchestrator: events.Orchestrator(tokens[4]), verb: Verb(tokens[5])}
}

// payload is the body of a request.
type payload interface {
	wire.Request | wire.Instruction | wire.RollWrite | auditRequest
}

func userToken(user string) string {
	if user == "" {
		return anonymous
	}
	return events.Token(user)
}

// Options are those that every allclear connection needs.
func Options() []nats.Option {
	return []nats.Option{
		nats.Name("allclear"), nats.MaxReconnects(-1), nats.ReconnectWait(250 * time.Millisecond),
		nats.PingInterval(2 * time.Second), nats.MaxPingsOutstanding(3),
		// A write that waited out an outage would be stale when it arrived.
		nats.ReconnectBufSize(-1),
		// Failed requests report their own errors; the default handler would print them again.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
}

// causes are the errors that a caller acts on.
var causes = []error{wire.ErrConflict, wire.ErrForeign, port.ErrNotFound, wire.ErrUnknownRoll}

// answerError is the service's error.
type answerError struct{ text, cause string }

func (e answerError) Error() string { return e.text }

func (e answerError) Is(cause error) bool { return e.cause != "" && e.cause == cause.Error() }

// envelope is the body of every answer.
type envelope struct {
	Reply    wire.Reply     `json:"receipt,omitzero"`
	Forecast wire.Forecast  `json:"forecast,omitzero"`
	Machines []wire.Machine `json:"machines,omitempty"`
	IDs      []string       `json:"ids,omitempty"`
	Report   wire.Report    `json:"report,omitzero"`
	Rolls    wire.RollPage  `json:"rolls,omitzero"`
	// Presence belongs to the forecast.
	Presence   wire.Presence         `json:"presence,omitzero"`
	Found      []events.RollIdentity `json:"found,omitempty"`
	Facts      wire.RollFacts        `json:"facts,omitzero"`
	Admissions wire.Admissions       `json:"admissions,omitzero"`
	// Cause is the text of the one of causes that the error wraps.
	Cause string `json:"cause,omitempty"`
	Error string `json:"error,omitempty"`
	Usage bool   `json:"usage,omitempty"`
}

// SubscriberConfig is a durable consumer that gets outcomes one at a time, in order.
func SubscriberConfig(name, subject string) natsjs.ConsumerConfig {
	return natsjs.ConsumerConfig{Durable: name, FilterSubject: subject, AckPolicy: natsjs.AckExplicitPolicy, MaxAckPending: 1}
}
