package testharness

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

// Server is a NATS server on loopback with allclear's streams. It stands in for allclear serve:
// a wait on a target in the cluster "default" follows the latest log played for it, or the next.
type Server struct {
	folder string
	nats   *server.Server
	conn   *nats.Conn
	store  *jetstream.Store
}

// StartServer starts a server on a free port, with a temporary store.
func StartServer() (_ *Server, err error) {
	s := &Server{}
	s.folder, err = os.MkdirTemp("", "allclear-")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	s.nats, err = embedded.Start(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, StoreDir: s.folder}, zerolog.Nop())
	if err != nil {
		return nil, err
	}
	s.conn, _, err = remote.Dial(s.URL())
	if err != nil {
		return nil, err
	}
	s.store, err = jetstream.New(s.conn)
	if err != nil {
		return nil, err
	}
	ctx := context.Background()
	return s, errors.Join(s.store.Prepare(ctx, 1),
		remote.Respond(ctx, s.conn, "default", events.Kubernetes, played{s.store}),
		remote.Respond(ctx, s.conn, "default", events.Nomad, played{s.store}))
}

// URL returns where clients connect.
func (s *Server) URL() string { return s.nats.ClientURL() }

// Play sends a log's observations through the rules and announces the result on the real subjects.
// It does not wait out the time between events. The drain keeps its recorded ID and times.
func (s *Server) Play(ctx context.Context, log Log) (events.Verdict, error) {
	verdict, err := project.Publisher{Store: s.store}.Play(ctx, log, func(*journal.Journal, events.Event) {})
	return verdict, errors.Join(err, s.conn.Flush())
}

// Close stops the server and removes its store.
func (s *Server) Close() {
	if s.conn != nil {
		s.conn.Close()
	}
	if s.nats != nil {
		embedded.Stop(s.nats)
	}
	_ = os.RemoveAll(s.folder)
}

// played answers requests from the logs that have been played.
type played struct{ store *jetstream.Store }

var errNoCluster = errors.New("a test server has no cluster; it only answers waits")

func (p played) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	for {
		pointers, err := p.store.Pointers(ctx, "default", request.Target)
		if len(pointers) > 0 {
			return wire.Reply{ID: pointers[0].ID, Joined: true}, nil
		}
		if err != nil || !pace.Pause(ctx, 5*time.Millisecond) {
			return wire.Reply{}, fmt.Errorf("no log was played for %s: %w", request.Target, errors.Join(err, ctx.Err()))
		}
	}
}

func (played) Predict(context.Context, wire.Request) (wire.Forecast, error) {
	return wire.Forecast{}, errNoCluster
}

func (played) Machines(context.Context, wire.Request) ([]wire.Machine, error) {
	return nil, errNoCluster
}

func (played) Tell(context.Context, wire.Instruction) (wire.Reply, error) {
	return wire.Reply{}, errNoCluster
}

func (played) Restore(context.Context, wire.Request) (wire.Reply, error) {
	return wire.Reply{}, errNoCluster
}
