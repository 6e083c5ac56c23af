package remote

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/store/memstore"
)

// cluster has a dot, which a subject must encode.
const cluster = "eu.prod"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bus is a NATS server on loopback, with a log that callers and services share.
type bus struct {
	t     *testing.T
	url   string
	store *memstore.Store
}

func newBus(t *testing.T) bus {
	t.Parallel()
	running, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	must(t, err)
	running.Start()
	t.Cleanup(running.Shutdown)
	if !running.ReadyForConnections(time.Minute) {
		t.Fatal("NATS did not start")
	}
	return bus{t, running.ClientURL(), memstore.New()}
}

func (b bus) connect() *nats.Conn {
	conn, _, err := Dial(b.url)
	must(b.t, err)
	b.t.Cleanup(conn.Close)
	return conn
}

func (b bus) caller(user string) *Caller {
	return &Caller{Conn: b.connect(), Store: b.store, Cluster: cluster, User: user}
}

// serve answers for Kubernetes, and returns the service's connection.
func (b bus) serve(s wire.Service) *nats.Conn {
	conn := b.connect()
	must(b.t, Respond(b.t.Context(), conn, cluster, events.Kubernetes, s))
	return conn
}

// openDrain stores a drain, from which a caller learns where its instruction goes.
func (b bus) openDrain() string {
	now := time.Now()
	opened := events.Opened{ID: journal.NewID(now), Cluster: cluster, Target: node.Target, UID: "uid"}
	opening := events.Event{Type: events.TypeOpened, Rules: fsm.Rules, Opened: &opened}
	_, err := journal.New(b.store, opened.ID).Append(b.t.Context(), []events.Event{opening}, now)
	must(b.t, err)
	return opened.ID
}

var node = wire.Request{Target: events.Target{Kind: events.KindNode, Name: "n1"}, By: "me@host"}

// received is a call that reached the service.
type received struct {
	ctx         context.Context
	method      string
	request     wire.Request
	instruction wire.Instruction
}

// stub is a service that notes each call, and gives fixed answers.
type stub struct {
	calls    chan received
	reply    wire.Reply
	forecast wire.Forecast
	machines []wire.Machine
	err      error
	// hangs has each call last until its context ends.
	hangs bool
}

func newStub() *stub { return &stub{calls: make(chan received, 100), reply: wire.Reply{ID: "id"}} }

func (s *stub) take(call received) error {
	s.calls <- call
	if s.hangs {
		<-call.ctx.Done()
		return call.ctx.Err()
	}
	return s.err
}

func (s *stub) Open(ctx context.Context, r wire.Request) (wire.Reply, error) {
	return s.reply, s.take(received{ctx: ctx, method: "Open", request: r})
}

func (s *stub) Predict(ctx context.Context, r wire.Request) (wire.Forecast, error) {
	return s.forecast, s.take(received{ctx: ctx, method: "Predict", request: r})
}

func (s *stub) Machines(ctx context.Context, r wire.Request) ([]wire.Machine, error) {
	return s.machines, s.take(received{ctx: ctx, method: "Machines", request: r})
}

func (s *stub) Restore(ctx context.Context, r wire.Request) (wire.Reply, error) {
	return s.reply, s.take(received{ctx: ctx, method: "Restore", request: r})
}

func (s *stub) Tell(ctx context.Context, i wire.Instruction) (wire.Reply, error) {
	return s.reply, s.take(received{ctx: ctx, method: "Tell", instruction: i})
}
