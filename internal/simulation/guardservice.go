package simulation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/service"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/projectors"
)

// guardService is the guard's replicas, and the Service through which the API server reaches those that are ready.
type guardService struct {
	*World
	policy events.Guard
	judge  *guardOracle

	mu       sync.Mutex
	dice     *rand.Rand
	replicas []*guardReplica
	// failing is the percentage of calls that are lost.
	failing int
}

// guardReplica is a serve process with the real webhook, on a listener in memory.
type guardReplica struct {
	*process
	cluster  port.Guardable
	accepted chan net.Conn
	calls    *http.Transport
}

func (w *World) installGuard(policy events.Guard, seed uint64) *guardService {
	g := &guardService{World: w, policy: policy, dice: rand.New(rand.NewPCG(seed, 1))}
	g.judge = &guardOracle{oracle: w.oracle, policy: policy, stoppedBy: map[string]yes{}}
	w.oracle.note("the guard is installed: %+v", policy)
	w.kube.GuardPodDeleted = g.judge.guardPodDeleted
	w.kube.InstallGuard()
	return g
}

func (g *guardService) addReplica(on host) {
	r := &guardReplica{process: g.spawn("serve", on, false), accepted: make(chan net.Conn)}
	r.serves = true
	r.engine.Guard.Guard = g.policy
	r.calls = &http.Transport{DialTLSContext: r.dial}
	g.oracle.note("%s starts on %+v", r.name, on)
	replica, err := r.prepare(g.policy)
	if err != nil {
		panic(err) // nothing has made a request yet
	}
	g.running.Go(func() {
		defer r.crash()
		g.oracle.note("%s exits: error %v", r.name, replica.Run(r.ctx))
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.replicas = append(g.replicas, r)
}

func (r *guardReplica) prepare(policy events.Guard) (*service.Replica, error) {
	adapter, err := r.engine.Adapter(events.Kubernetes)
	if err != nil {
		return nil, err
	}
	setup := port.GuardSetup{Guard: policy, Listener: newPipeListener(r.accepted), Namespace: kubemodel.GuardNamespace}
	r.cluster, err = adapter.(watchedCluster).Cluster.(*kubernetes.Adapter).Guard(setup)
	if err != nil {
		return nil, err
	}
	replica, err := service.NewReplica(r.engine, r.store, events.Kubernetes, true)
	if err == nil {
		replica.Guard(r.cluster, func(context.Context, projectors.Alert) {})
	}
	return replica, err
}

// dial trusts what the webhook configuration does. The connection breaks when the process ends.
func (r *guardReplica) dial(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	context.AfterFunc(r.ctx, func() { _ = near.Close() })
	select {
	case r.accepted <- far:
	case <-r.ctx.Done():
		return nil, errCrashed
	}
	authorities := x509.NewCertPool()
	authorities.AppendCertsFromPEM(r.world.kube.GuardAuthorities())
	conn := tls.Client(near, &tls.Config{ServerName: kubemodel.GuardHost, RootCAs: authorities, MinVersion: tls.VersionTLS13})
	return conn, conn.HandshakeContext(ctx)
}

func (g *guardService) setFailing(percent int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.failing = percent
}

func (g *guardService) living() []*guardReplica {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(g.replicas), func(r *guardReplica) bool { return !r.alive() })
}

// route returns the replica that gets a call, or nil. Lost is set if the call fails, before it or after it.
func (g *guardService) route() (to *guardReplica, lost bool) {
	ready := slices.DeleteFunc(g.living(), func(r *guardReplica) bool { return r.cluster.Ready() != nil })
	g.mu.Lock()
	defer g.mu.Unlock()
	lost = g.dice.IntN(100) < g.failing
	if len(ready) == 0 || lost && g.dice.IntN(2) == 0 {
		return nil, true
	}
	return ready[g.dice.IntN(len(ready))], lost
}

var errCallLost = errors.New("the call was lost")

// evict is the Eviction API under failurePolicy: Ignore. It reports whether the tool need not ask again.
func (g *guardService) evict(ctx context.Context, run *toolRun, pod kubemodel.Record, toGo []string) bool {
	replica, lost := g.route()
	call := webhookCall{run: run, pod: pod, madeAt: time.Now()}
	g.judge.asked()
	if replica != nil {
		call.by = replica.process
		call.refusal, call.fault = g.kube.AskGuard(ctx, replica.calls, run.user, pod)
		call.broken = call.fault != nil && replica.alive()
	}
	if ctx.Err() != nil {
		return false
	}
	if lost {
		call.fault = errCallLost
	}
	if call.fault == nil && call.refusal != "" {
		g.judge.refused(call)
		return false
	}
	if run.isRerun { // what the earlier run did not get to ask for counts as spared, and so has no place in the order
		toGo = nil
	}
	eviction := g.kube.Evict(pod, toGo)
	g.judge.allowed(call, eviction)
	return !eviction.Refused
}

// uidOf returns that of the pod which now has the name.
func (g *guardService) uidOf(named kubemodel.Record) string {
	for _, pod := range g.kube.Records() {
		if pod.Name == named.Name {
			return pod.UID
		}
	}
	return ""
}

// pipeListener needs no socket, which would keep simulated time from passing.
type pipeListener struct {
	accepted <-chan net.Conn
	closed   chan struct{}
	once     sync.Once
}

func newPipeListener(accepted <-chan net.Conn) *pipeListener {
	return &pipeListener{accepted: accepted, closed: make(chan struct{})}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.accepted:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *pipeListener) Addr() net.Addr { return &net.UnixAddr{Name: kubemodel.GuardHost, Net: "pipe"} }
