package kubernetes

import (
	"context"
	"errors"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/internal/pace"
)

const pulseInterval = 2 * time.Second

// pulse notices an API server that has gone silent, which a watch cannot tell from a quiet cluster.
// All of a cluster's watchers share one.
type pulse struct {
	mu        sync.Mutex
	listeners map[*func(error)]bool
	stop      context.CancelFunc
}

func (p *pulse) subscribe(client clientset.Interface, listener func(error)) (unsubscribe func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.listeners) == 0 {
		var ctx context.Context
		ctx, p.stop = context.WithCancel(context.Background())
		p.listeners = map[*func(error)]bool{}
		go p.run(ctx, client)
	}
	p.listeners[&listener] = true
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if delete(p.listeners, &listener); len(p.listeners) == 0 {
			p.stop()
		}
	}
}

func (p *pulse) run(ctx context.Context, client clientset.Interface) {
	for pause := pulseInterval; pace.Pause(ctx, pause); {
		probe, cancel := context.WithTimeout(ctx, contactTimeout)
		err := client.CoreV1().RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(probe).Error()
		cancel()
		if pause = maxRetryPause / 4; err == nil || errors.As(err, new(*apierrors.StatusError)) {
			pause, err = pulseInterval, nil // even a refusal is an answer
		}
		p.mu.Lock()
		for listener := range p.listeners {
			if ctx.Err() == nil {
				(*listener)(explain(err))
			}
		}
		p.mu.Unlock()
	}
}
