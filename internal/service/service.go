package service

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/remote"
)

// Service is one replica.
type Service struct {
	Conn          *nats.Conn
	Engine        *engine.Engine
	Orchestrators []events.Orchestrator
	HTTP          net.Listener
}

// Run serves until the context ends.
func (s *Service) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, orchestrator := range s.Orchestrators {
		if err := remote.Respond(ctx, s.Conn, s.Engine.Cluster, orchestrator, s.Engine); err != nil {
			return err
		}
		group.Go(func() error { return supervise(ctx, s.Engine, orchestrator) })
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if _, err := s.Engine.Store.AllClaimed(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: routes, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { server.Close() })
	group.Go(func() error {
		if err := server.Serve(s.HTTP); ctx.Err() == nil {
			return err
		}
		return nil
	})
	return group.Wait()
}
