package service

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

// fakeCluster has closed, empty nodes, except that the one named "down" is unreachable and runs a pod.
type fakeCluster struct {
	port.Cluster
	name string
	sink port.Sink
}

func (fakeCluster) Endpoint() string                           { return "fake" }
func (fakeCluster) Identity(context.Context) ([]string, error) { return nil, nil }

// slowResolves gets the context of each request for a node named "slow" or "endless". Both take longer than a caller waits in silence.
var slowResolves = make(chan context.Context, 10)

func (fakeCluster) Resolve(ctx context.Context, target events.Target) (port.Resolved, error) {
	if delay, slow := map[string]time.Duration{"slow": 10 * time.Second, "endless": time.Hour}[target.Name]; slow {
		if slowResolves <- ctx; !pace.Pause(ctx, delay) {
			return port.Resolved{}, ctx.Err()
		}
	}
	return port.Resolved{Target: target, UID: target.Name}, nil
}

func (fakeCluster) Forecast(context.Context, port.Resolved, events.Policy) (wire.Forecast, error) {
	return wire.Forecast{}, nil
}

func (fakeCluster) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	return fakeCluster{name: memory.Opened.Target.Name, sink: sink}, nil, nil
}
func (fakeCluster) Steer(fsm.Work) {}
func (c fakeCluster) FinalRead(context.Context) (events.Check, error) {
	if c.name == "down" {
		return events.Check{}, nil
	}
	return events.Check{Heard: events.SignList}, nil
}
func (c fakeCluster) Observe(ctx context.Context) {
	if c.name == "down" {
		c.sink(port.Host(events.Host{Name: c.name, Unreachable: true}),
			port.Workload(events.Workload{UID: "u", Name: "p", Host: c.name, Phase: events.PhaseStopping}))
	}
	c.sink(port.Target(events.TargetState{Closed: true}), events.Event{Type: events.TypeView, View: &events.View{}})
	<-ctx.Done()
}

type fixture struct {
	*Service
	natsURL, httpURL string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); pace.Pause(t.Context(), 10*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func start(t *testing.T, s *Service) fixture { return startWith(t, s, &server.Options{}) }

func startWith(t *testing.T, s *Service, options *server.Options) fixture {
	t.Helper()
	folder, err := embedded.Open(t.TempDir(), zerolog.Nop())
	must(t, err)
	t.Cleanup(folder.Close)
	options.Host, options.Port = "127.0.0.1", server.RANDOM_PORT
	must(t, folder.Own(options, s.Users))
	s.Conn, err = folder.Connect(remote.Options()...)
	must(t, err)
	t.Cleanup(s.Conn.Close)
	store, err := jetstream.New(s.Conn)
	must(t, err)
	must(t, store.Prepare(t.Context(), 1))
	s.Store = store
	s.Engine = &engine.Engine{Store: store, Publisher: project.Publisher{Store: store}, Cluster: "default", Adapter: func(events.Orchestrator) (port.Cluster, error) { return fakeCluster{}, nil }}
	audit, err := sqlite.Open(t.TempDir()+"/audit", store)
	must(t, err)
	t.Cleanup(audit.Close)
	s.Audit = audit
	s.Orchestrators = []events.Orchestrator{events.Kubernetes}
	s.HTTP, err = net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ended := make(chan error, 1)
	go func() { ended <- s.Run(t.Context()) }()
	t.Cleanup(func() { must(t, <-ended) })
	f := fixture{s, folder.ClientURL(), "http://" + s.HTTP.Addr().String()}
	await(t, "readiness", func() bool { status, _ := f.get(t, "/readyz", ""); return status == http.StatusOK })
	return f
}

// Every test user's password is their name, twice.
func (f fixture) get(t *testing.T, path, user string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, f.httpURL+path, nil)
	must(t, err)
	request.SetBasicAuth(user, user+user)
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(body)
}

func (f fixture) as(t *testing.T, user string, options ...nats.Option) *remote.Caller {
	t.Helper()
	if user != "" {
		options = append(options, nats.UserInfo(user, user+user))
	}
	conn, _, err := remote.Dial(f.natsURL, options...)
	must(t, err)
	t.Cleanup(conn.Close)
	store, err := jetstream.New(conn)
	must(t, err)
	return &remote.Caller{Conn: conn, Store: store, Cluster: "default", User: user}
}

func node(name string) wire.Request {
	return wire.Request{Target: events.Target{Kind: events.KindNode, Name: name}, By: "someone"}
}

// wait runs a drain to its announcement.
func (f fixture) wait(t *testing.T, caller *remote.Caller, name string) events.Verdict {
	t.Helper()
	reply, err := caller.Open(t.Context(), node(name))
	must(t, err)
	verdict, err := journal.Follow(t.Context(), caller.Store, reply.ID, func(*journal.Journal, error) {})
	must(t, err)
	await(t, "the announcement", func() bool {
		holder, err := f.Engine.Store.Holder(t.Context(), events.Opened{Cluster: "default", Target: verdict.Target, UID: name})
		return holder == "" && err == nil
	})
	return verdict
}
