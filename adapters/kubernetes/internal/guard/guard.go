// Package guard is the guard's footing in a cluster: the webhook that is asked about each eviction, and the pods that
// hold other tools' drains. It decides nothing about a drain.
package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// postingPatience is how long readiness waits for every node's record. A large cluster's are made meanwhile.
const postingPatience = 20 * time.Second

// Guard implements port.Guardable.
type Guard struct {
	port.GuardSetup
	// Roster must be fed by the service's watch of the whole cluster.
	Roster *Roster

	cluster *watching.Cluster
	began   time.Time
	// hook is the webhook configuration as it was last seen to trust this replica, or nil.
	hook        atomic.Pointer[hook]
	certificate atomic.Pointer[tls.Certificate]
	// reached is set once the API server has called, and posted once every node has had its record.
	reached, posted atomic.Bool

	mu sync.Mutex
	// hookFault is why there is no hook.
	hookFault error
}

// New makes no request.
func New(cluster *watching.Cluster, setup port.GuardSetup) (*Guard, error) {
	nodes, err := labels.Parse(setup.Nodes)
	if err != nil {
		return nil, fmt.Errorf("--guard-nodes: %w", err)
	}
	if setup.URL != "" && !isPlainHTTPS(setup.URL) {
		return nil, fmt.Errorf("--guard-url %q is not of the form https://HOST:PORT", setup.URL)
	}
	return &Guard{GuardSetup: setup, Roster: newRoster(nodes), cluster: cluster, began: time.Now(), hookFault: errNotRegistered}, nil
}

func isPlainHTTPS(address string) bool {
	parsed, err := url.Parse(address)
	return err == nil && parsed.Scheme == "https" && parsed.Hostname() != "" && parsed.User == nil && parsed.RawQuery == "" && parsed.Fragment == ""
}

// Intercept implements port.Guardable.
func (g *Guard) Intercept(ctx context.Context, judge port.Judge) error {
	if err := kubeapi.Require(ctx, g.cluster.Client, g.rights(g.Guard)); err != nil {
		return fmt.Errorf("--guard: %w", kubeapi.Explain(err))
	}
	if err := g.register(ctx); err != nil {
		return fmt.Errorf("--guard: %w", kubeapi.Explain(err))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return g.keepTrusted(ctx) })
	group.Go(func() error { return g.serve(ctx, judge) })
	group.Go(func() error { return g.probe(ctx) })
	return group.Wait()
}

func (g *Guard) rights(guard events.Guard) (rights []kubeapi.Right) {
	for _, verb := range []string{"list", "watch", "update"} {
		rights = append(rights, kubeapi.Right{Verb: verb, Group: "admissionregistration.k8s.io", Resource: "validatingwebhookconfigurations", Name: pods.GuardName})
	}
	if guard.Gentle {
		rights = append(rights, kubeapi.Right{Verb: "patch", Resource: "pods"})
	}
	if guard.Hold {
		rights = append(rights,
			kubeapi.Right{Verb: "create", Resource: "pods", Namespace: g.Namespace},
			kubeapi.Right{Verb: "delete", Resource: "pods", Namespace: g.Namespace},
			kubeapi.Right{Verb: "patch", Resource: "pods/status", Namespace: g.Namespace},
			kubeapi.Right{Verb: "create", Resource: "pods/binding", Namespace: g.Namespace})
	}
	return rights
}

func (g *Guard) serve(ctx context.Context, judge port.Judge) error {
	server := &http.Server{
		Handler:     admission{g, judge},
		ReadTimeout: callTimeout,
		IdleTimeout: 5 * time.Minute,
		ErrorLog:    log.New(io.Discard, "", 0), // anyone who reaches the port can fail a handshake
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.certificate.Load(), nil },
		},
		BaseContext: func(net.Listener) context.Context { return ctx },
	}
	failed := make(chan error, 1)
	go func() { failed <- server.ServeTLS(g.Listener, "", "") }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// A call that is cut off counts as a yes, so those under way get their answer.
	ending, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = server.Shutdown(ending)
	return nil
}

// Ready implements port.Guardable.
func (g *Guard) Ready() error {
	g.mu.Lock()
	fault := g.hookFault
	g.mu.Unlock()
	switch {
	case fault != nil:
		return fault
	case !g.Roster.isListed():
		return errors.New("the guard has yet to read the cluster")
	case g.URL != "" && !g.reached.Load():
		return fmt.Errorf("the API server has not reached the guard at %s", g.URL)
	case !g.hasPosted():
		return errors.New("the guard is making its pods")
	}
	return nil
}

func (g *Guard) hasPosted() bool {
	if !g.posted.Load() {
		g.posted.Store(!g.Guard.Hold || time.Since(g.began) > postingPatience || g.Roster.openNodesHaveRecords())
	}
	return g.posted.Load()
}
