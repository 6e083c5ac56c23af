package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/embedded"
)

// emptyNode is a cluster whose one node is closed and runs nothing.
type emptyNode struct {
	port.Cluster
	name string
	sink port.Sink
	off  bool
}

func (n emptyNode) Endpoint() string                           { return n.name }
func (n emptyNode) Identity(context.Context) ([]string, error) { return []string{n.name}, nil }
func (emptyNode) Caller(context.Context) string                { return "" }
func (n emptyNode) Resolve(_ context.Context, target events.Target) (port.Resolved, error) {
	return port.Resolved{Target: target, UID: n.name}, nil
}

func (emptyNode) Forecast(context.Context, port.Resolved, events.Policy) (wire.Forecast, error) {
	return wire.Forecast{}, nil
}
func (emptyNode) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	n := emptyNode{sink: sink, off: slices.ContainsFunc(memory.Hosts, func(h events.Host) bool { return h.Unreachable })}
	return n, n, nil
}

func (emptyNode) Act(ctx context.Context, _ port.Intend) error {
	<-ctx.Done()
	return nil
}
func (emptyNode) Steer(fsm.Work) {}
func (n emptyNode) FinalRead(context.Context) (events.Check, error) {
	if n.off {
		return events.Check{}, nil
	}
	return events.Check{Heard: events.SignList}, nil
}
func (n emptyNode) Observe(ctx context.Context) {
	n.sink(port.Target(events.TargetState{Closed: true}), events.Event{Type: events.TypeView, View: &events.View{}})
	<-ctx.Done()
}

type process struct {
	*Engine
	store *jetstream.Store
	conn  *nats.Conn
	exit  func()
}

func start(t *testing.T, dir, cluster string) process {
	t.Helper()
	folder, err := embedded.Open(dir, zerolog.Nop())
	must(t, err)
	conn, err := folder.Connect(remote.Options()...)
	must(t, err)
	exit := func() { conn.Close(); folder.Close() }
	t.Cleanup(exit)
	store, err := jetstream.New(conn)
	must(t, err)
	must(t, store.Prepare(t.Context(), 1))
	adapter := func(events.Orchestrator) (port.Cluster, error) { return emptyNode{name: cluster}, nil }
	return process{&Engine{Store: store, Publisher: project.Publisher{Store: store}, Cluster: "default", Adapter: adapter, MayAct: true}, store, conn, exit}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var node = wire.Request{Target: events.Target{Kind: events.KindNode, Name: "n"}}

func (p process) open(t *testing.T, request wire.Request) wire.Reply {
	t.Helper()
	reply, err := p.Open(t.Context(), request)
	must(t, err)
	return reply
}

func (p process) run(ctx context.Context, id string) error {
	_, err := p.Run(ctx, id)
	return err
}

func (p process) outcomes(t *testing.T) uint64 {
	t.Helper()
	js, err := natsjs.New(p.conn)
	must(t, err)
	stream, err := js.Stream(t.Context(), events.OutcomeStream)
	must(t, err)
	return stream.CachedInfo().State.Msgs
}

func TestCompetingEnginesShareOneDrainAndOneOutcome(t *testing.T) {
	dir := t.TempDir()
	processes := []process{start(t, dir, "a"), start(t, dir, "a"), start(t, dir, "a"), start(t, dir, "a")}
	for round := range uint64(10) {
		ids, errs := make([]wire.Reply, len(processes)), make([]error, 2*len(processes))
		var group sync.WaitGroup
		for i, p := range processes {
			group.Go(func() { ids[i], errs[i] = p.Open(t.Context(), node) })
		}
		group.Wait()
		for i, p := range processes {
			if ids[i].ID != ids[0].ID {
				t.Fatalf("two drains of one target: %v", ids)
			}
			group.Go(func() { errs[len(processes)+i] = p.run(t.Context(), ids[i].ID) })
		}
		group.Wait()
		must(t, errors.Join(errs...))
		if got := processes[0].outcomes(t); got != round+1 {
			t.Fatalf("%d outcomes for %d drains", got, round+1)
		}
	}
}

func TestAnOvertakenEngineDoesNotAnnounceAgain(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	first := p.open(t, node).ID
	must(t, p.run(t.Context(), first))
	second := p.open(t, node).ID
	must(t, p.run(t.Context(), second))
	must(t, p.run(t.Context(), first))
	pointers, err := p.store.Pointers(t.Context(), "default", node.Target)
	if must(t, err); p.outcomes(t) != 2 || pointers[0].ID != second {
		t.Fatalf("%d outcomes, and the latest drain is %v", p.outcomes(t), pointers)
	}
}

func TestAnOutcomeStoredBeforeACrashIsAnnouncedByTheNextOpen(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	j, err := journal.Load(t.Context(), p.Store, p.open(t, node).ID)
	must(t, err)
	_, err = j.Append(t.Context(), []events.Event{{Type: events.TypeCancel, Cancel: &events.Statement{}}}, time.Now())
	must(t, err)
	if next := p.open(t, node); next.Joined || p.outcomes(t) != 1 {
		t.Fatalf("got %+v and %d outcomes", next, p.outcomes(t))
	}
}

func TestTheFolderPassesToTheNextProcess(t *testing.T) {
	dir := t.TempDir() + "/" + strings.Repeat("too-long-for-a-socket-", 5)
	owner, guest := start(t, dir, "a"), start(t, dir, "a")
	id := guest.open(t, node).ID
	owner.exit()
	if must(t, guest.run(t.Context(), id)); guest.outcomes(t) != 1 {
		t.Fatal("no outcome")
	}
}

func TestJoining(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	id := p.open(t, node).ID
	drain := node
	drain.Policy = events.Policy{Act: true, Force: true}
	if reply := p.open(t, drain); reply.ID != id || reply.Joined {
		t.Fatalf("drain did not take over: %+v", reply)
	}
	drain.Policy.Force = false
	if reply := p.open(t, drain); !reply.Joined {
		t.Fatalf("a command that names no policy did not join: %+v", reply)
	}
	drain.Named = []string{"force"}
	if _, err := p.Open(t.Context(), drain); !errors.As(err, new(*wire.UsageError)) || !strings.Contains(err.Error(), "--force=true where you gave false") {
		t.Fatalf("got %v", err)
	}
}

func TestAnotherClustersCredentialsNeverRunADrain(t *testing.T) {
	dir := t.TempDir()
	here, there := start(t, dir, "a"), start(t, dir, "b")
	id := here.open(t, node).ID
	if err := there.run(t.Context(), id); err == nil || there.open(t, node).ID == id {
		t.Fatalf("the other cluster shared the drain: %v", err)
	}
}

func TestGarbageInALogIsSetAside(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	id := p.open(t, node).ID
	for _, garbage := range []string{"\x00", `{"v":1,"n":7,"at":"2026-01-01T00:00:00Z","type":"tick"}`} {
		_, err := p.conn.Request("allclear.log."+id, []byte(garbage), time.Minute)
		must(t, err)
	}
	must(t, p.run(t.Context(), id))
	j, err := journal.Load(t.Context(), p.Store, id)
	must(t, err)
	if verdict, err := fsm.Replay(j.Log); err != nil || verdict.State != events.Complete {
		t.Fatalf("got %s, %v", verdict.State, err)
	}
}

func TestACheckThatHasAgedIsDropped(t *testing.T) {
	aged := events.Event{Type: events.TypeCheck, At: time.Now().Add(-time.Minute), Check: &events.Check{}}
	fresh := events.Event{Type: events.TypeCheck, At: time.Now().Add(time.Minute), Check: &events.Check{}}
	tick := events.Event{Type: events.TypeTick}
	if got := finalReadLast([]events.Event{aged, tick}, nil); len(got) != 1 {
		t.Errorf("kept %v", got)
	}
	if got := finalReadLast([]events.Event{fresh, tick}, nil); len(got) != 2 || got[1].Check == nil {
		t.Errorf("got %v", got)
	}
}

func TestARetryInheritsWhatTheLastDrainCouldNotProve(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	for range 2 {
		j, err := journal.Load(t.Context(), p.Store, p.open(t, node).ID)
		must(t, err)
		if len(j.Log) == 1 {
			_, err = j.Append(t.Context(), []events.Event{port.Workload(events.Workload{UID: "u", Phase: events.PhaseVanished})}, time.Now())
			must(t, err)
		}
		_, err = p.Tell(t.Context(), wire.Instruction{ID: j.Drain.Opened().ID, Cancel: &events.Statement{}})
		must(t, err)
	}
	j, err := journal.Load(t.Context(), p.Store, p.open(t, node).ID)
	if must(t, err); j.Drain.Verdict().Counts.Unverified != 1 {
		t.Fatalf("the third drain holds %+v", j.Drain.Verdict().Counts)
	}
}

func TestAPlainReadOutlastsTheFoldersOwner(t *testing.T) {
	dir := t.TempDir()
	owner, guest := start(t, dir, "a"), start(t, dir, "a")
	want, err := guest.store.Epoch(t.Context())
	must(t, err)
	owner.exit()
	if got, err := guest.store.Epoch(t.Context()); got != want {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestInheritanceNeedsNoReadModel(t *testing.T) {
	p := start(t, t.TempDir(), "a")
	j, err := journal.Load(t.Context(), p.Store, p.open(t, node).ID)
	must(t, err)
	_, err = j.Append(t.Context(), []events.Event{port.Workload(events.Workload{UID: "u", Phase: events.PhaseVanished})}, time.Now())
	must(t, err)
	_, err = p.Tell(t.Context(), wire.Instruction{ID: j.Drain.Opened().ID, Cancel: &events.Statement{}})
	must(t, err)

	js, err := natsjs.New(p.conn)
	must(t, errors.Join(err, js.DeleteKeyValue(t.Context(), "ALLCLEAR_STATUS"), p.store.Prepare(t.Context(), 1)))
	j, err = journal.Load(t.Context(), p.Store, p.open(t, node).ID)
	if must(t, err); j.Drain.Verdict().Counts.Unverified != 1 {
		t.Fatalf("the retry holds %+v", j.Drain.Verdict().Counts)
	}
}
