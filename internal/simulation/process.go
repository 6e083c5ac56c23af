package simulation

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/nomad/api"
	"k8s.io/client-go/rest"

	"github.com/allclear-io/allclear/adapters/kubernetes"
	"github.com/allclear-io/allclear/adapters/nomad"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// address is never dialled.
const address = "http://cluster.invalid"

var errCrashed = port.Permanent(errors.New("the process has crashed"))

// host is the machine that a process runs on.
type host struct {
	// skew is how far its clock is ahead, and latency how long a request takes to reach the cluster.
	skew, latency time.Duration
	// maxRequests, unless zero, is its ceiling.
	maxRequests int
}

// process is one allclear process. It meets its faults where it meets the world: in requests to the
// store and to the cluster.
type process struct {
	host
	name   string
	world  *World
	engine *engine.Engine
	store  port.Store
	serves bool
	// ctx ends when the process does.
	ctx   context.Context
	crash context.CancelFunc

	mu                       sync.Mutex
	frozenUntil, cutOffUntil time.Time
	// storeLostAt and storeBackAt bound its latest outage of the store.
	storeLostAt, storeBackAt time.Time
	// link ends when the process is cut off from the cluster, which breaks its streams.
	link    context.Context
	cutLink context.CancelFunc
	// writeFaults strike its next writes to the store, in order.
	writeFaults []writeFault
}

func (w *World) spawn(role string, on host, mayAct bool) *process {
	p := &process{host: on, name: fmt.Sprint(role, "#", len(w.processes)+1), world: w}
	p.ctx, p.crash = context.WithCancel(w.ctx)
	p.link, p.cutLink = context.WithCancel(p.ctx)
	p.store = faultyStore{w.store, p}
	p.engine = &engine.Engine{
		Store: p.store, Publisher: project.Publisher{Store: p.store}, Cluster: "default", MayAct: mayAct,
		Clock: func() time.Time { return time.Now().Add(p.skew) },
	}
	connect := sync.OnceValues(p.connect)
	p.engine.Adapter = func(events.Orchestrator) (port.Cluster, error) { return connect() }
	w.processes = append(w.processes, p)
	return p
}

func (p *process) connect() (port.Cluster, error) {
	if p.world.nomad != nil {
		adapter, err := nomad.New(&api.Config{Address: address, HttpClient: &http.Client{Transport: p}})
		if err == nil && p.maxRequests > 0 {
			adapter.LimitRequests(p.maxRequests)
		}
		return watchedCluster{port.WithoutExtras(adapter), p}, err
	}
	adapter, err := kubernetes.New(&rest.Config{Host: address, Transport: p})
	if err == nil {
		adapter.NodeConditions = true
		if p.maxRequests > 0 {
			adapter.LimitRequests(p.maxRequests)
		}
	}
	return watchedCluster{adapter, p}, err
}

func (p *process) alive() bool { return p.ctx.Err() == nil }

func (p *process) freeze(pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.frozenUntil = time.Now().Add(pause)
}

func (p *process) cutOff(pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cutLink()
	p.cutOffUntil = time.Now().Add(pause)
	p.link, p.cutLink = context.WithCancel(p.ctx)
}

// awake waits out a freeze.
func (p *process) awake() error {
	for {
		p.mu.Lock()
		rest := time.Until(p.frozenUntil)
		p.mu.Unlock()
		if !model.Sleep(p.ctx, rest) {
			return errCrashed
		} else if rest <= 0 {
			return nil
		}
	}
}
