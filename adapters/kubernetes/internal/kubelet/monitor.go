package kubelet

import (
	"context"
	"sync"
	"sync/atomic"

	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Monitor asks nodes about the pods that the API server can no longer speak for, and listens for
// signs of life. It serves one drain.
type Monitor struct {
	client  clientset.Interface
	api     *Client
	tracker *pods.Tracker
	sink    port.Sink
	// node is set when the scope is one node's pods, and whole when it is all of them.
	node  string
	whole bool

	work    atomic.Pointer[fsm.Work]
	steered pace.Signal
	// first is the node's first answer, which may come from before the drain began.
	first atomic.Pointer[kubeletAnswer]

	hostMu sync.Mutex
	hosts  map[string]events.Host

	beatMu pace.Mutex
	beats  map[string]heartbeat
}

// NewMonitor carries on from what the log holds.
func NewMonitor(api *Client, memory fsm.Memory, tracker *pods.Tracker, sink port.Sink) *Monitor {
	target := memory.Opened.Target
	m := &Monitor{
		client: api.client, api: api, tracker: tracker, sink: sink, node: target.Node,
		steered: pace.NewSignal(), hosts: map[string]events.Host{}, beats: map[string]heartbeat{},
	}
	m.work.Store(&fsm.Work{})
	for _, host := range memory.Hosts {
		if host.UID != "" {
			m.hosts[host.Name] = host
		}
	}
	if target.Kind == events.KindNode {
		m.node = target.Name
		m.whole = true
	}
	return m
}

// Steer says what the drain needs now.
func (m *Monitor) Steer(work fsm.Work) {
	m.work.Store(&work)
	m.steered.Raise()
}

// Run works until the context ends. It looks for orphans once the pods have been listed, which closes the channel.
func (m *Monitor) Run(ctx context.Context, listed <-chan struct{}) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { m.askKubelets(ctx) })
	loops.Go(func() { m.listenForHeartbeats(ctx) })
	loops.Go(func() { m.lookAtHosts(ctx) })
	select {
	case <-listed:
		m.findOrphans(ctx)
	case <-ctx.Done():
	}
}
