package service

import (
	"context"
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/allclear-io/allclear/internal/service/access"
	"github.com/allclear-io/allclear/internal/service/web"
)

func (s *Service) serveHTTP(ctx context.Context) error {
	guarded := web.Routes(s.Conn, s.Store, s.Audit, s.ownRolls())
	guarded.Handle("GET /metrics", promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	routes := http.NewServeMux()
	routes.Handle("/", s.authenticate(guarded))
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if s.Conn.IsClosed() { // for good: only a restart helps
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if err := s.writeFault(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := s.ready(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	return web.Serve(ctx, s.HTTP, routes)
}

func (s *Service) authenticate(next http.Handler) http.Handler {
	if len(s.Users) == 0 {
		return web.LoopbackOnly(next)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, password, _ := r.BasicAuth(); !access.Accepts(s.Users, name, password) {
			w.Header().Set("WWW-Authenticate", `Basic realm="allclear"`)
			http.Error(w, "this needs a user with the right to read", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
