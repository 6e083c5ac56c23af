package watching

import (
	"context"
	"sync"
	"time"

	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// probeInterval is how long the server may go without answering any request before it is sent one.
const probeInterval = 3 * time.Second

// Probe notices an API server that has gone silent, which a watch cannot tell from a quiet cluster.
// All of a cluster's observers share one.
type Probe struct {
	client clientset.Interface
	quiet  func() time.Duration

	mu        sync.Mutex
	listeners map[*func(error)]bool
	stop      context.CancelFunc
}

// Subscribe has the listener told the result of each probe.
func (p *Probe) Subscribe(listener func(error)) (unsubscribe func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.listeners) == 0 {
		var ctx context.Context
		ctx, p.stop = context.WithCancel(context.Background())
		p.listeners = map[*func(error)]bool{}
		go p.run(ctx)
	}
	p.listeners[&listener] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.listeners, &listener)
		if len(p.listeners) == 0 {
			p.stop()
		}
	}
}

func (p *Probe) run(ctx context.Context) {
	pause := probeInterval
	var fault error
	for pace.Pause(ctx, pause) {
		pause = probeInterval - p.quiet()
		if pause > 0 && fault == nil {
			continue
		}
		fault = p.ask(ctx)
		pause = probeInterval
		if fault != nil {
			pause = MaxRetryPause / 4
		}
		p.report(ctx, fault)
	}
}

func (p *Probe) ask(ctx context.Context) error {
	began := time.Now()
	ctx, cancel := pace.Within(pace.Urgent(ctx), kubeapi.ContactTimeout)
	defer cancel()
	err := p.client.CoreV1().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if p.quiet() < time.Since(began) { // even a refusal, or another request's, is an answer
		return nil
	}
	return kubeapi.Explain(err)
}

func (p *Probe) report(ctx context.Context, fault error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for listener := range p.listeners {
		if ctx.Err() == nil {
			(*listener)(fault)
		}
	}
}
