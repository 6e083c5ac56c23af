// Package web is the read-only HTTP API.
package web

import (
	"context"
	_ "embed"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/text/render"
	"github.com/allclear-io/allclear/projectors"
)

//go:embed openapi.yaml
var openAPI []byte

type api struct {
	conn    *nats.Conn
	store   project.StatusStore
	auditor wire.Auditor
}

// Routes returns the API's routes.
func Routes(conn *nats.Conn, store project.StatusStore, auditor wire.Auditor, rolls roll.Rolls) *http.ServeMux {
	a := &api{conn, store, auditor}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = w.Write(openAPI)
	})
	routes.HandleFunc("GET /v1/drains", func(w http.ResponseWriter, r *http.Request) {
		verdicts, err := a.listDrains(r)
		respond(w, verdicts, err)
	})
	routes.HandleFunc("GET /v1/drains/{id}", a.withDrain(func(w http.ResponseWriter, j *journal.Journal) {
		respond(w, j.Drain.Verdict(), nil)
	}))
	routes.HandleFunc("GET /v1/drains/{id}/history", a.withDrain(func(w http.ResponseWriter, j *journal.Journal) {
		timeline, err := projectors.NewTimeline(j.Log, time.Now())
		respond(w, timeline, err)
	}))
	routes.HandleFunc("GET /v1/drains/{id}/log", a.withDrain(func(w http.ResponseWriter, j *journal.Journal) {
		w.Header().Set("Content-Type", "application/jsonl")
		w.Header().Set("Content-Disposition", `attachment; filename="`+j.Drain.Opened().ID+`.jsonl"`)
		_ = events.WriteLog(w, j.Log) // the client has gone
	}))
	routes.HandleFunc("GET /v1/rolls", func(w http.ResponseWriter, r *http.Request) {
		statuses, err := a.listRolls(r, rolls)
		respond(w, statuses, err)
	})
	routes.HandleFunc("GET /v1/reasons", func(w http.ResponseWriter, _ *http.Request) { respond(w, projectors.Guides, nil) })
	routes.HandleFunc("GET /v1/events", a.stream)
	addPage(routes)
	return routes
}

func (a *api) listRolls(r *http.Request, rolls roll.Rolls) ([]projectors.RollStatus, error) {
	values := r.URL.Query()
	if id := values.Get("id"); id != "" {
		return oneRoll(r.Context(), rolls, id)
	}
	if id := values.Get("drain"); id != "" {
		return a.rollsOfDrain(r.Context(), rolls, id)
	}
	query, err := wire.ParseQuery(url.Values{"limit": values["limit"], "before": values["before"]}, time.Now())
	if err != nil {
		return nil, err
	}
	statuses, _, err := rolls.List(r.Context(), query.Before, query.Limit)
	return statuses, err
}

func oneRoll(ctx context.Context, rolls roll.Rolls, id string) ([]projectors.RollStatus, error) {
	found, err := rolls.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	return rolls.Statuses(ctx, found)
}

func (a *api) rollsOfDrain(ctx context.Context, rolls roll.Rolls, id string) ([]projectors.RollStatus, error) {
	j, err := a.loadDrain(ctx, id)
	if err != nil {
		return nil, err
	}
	found, err := rolls.OfDrain(ctx, j.Drain.Verdict())
	if err != nil {
		return nil, err
	}
	return rolls.Statuses(ctx, found...)
}

func (a *api) listDrains(r *http.Request) ([]events.Verdict, error) {
	values := r.URL.Query()
	for name := range values {
		if !slices.Contains(wire.Parameters, name) {
			return nil, wire.Usagef("unknown parameter %q: use %s", name, strings.Join(wire.Parameters, ", "))
		}
	}
	query, err := wire.ParseQuery(values, time.Now())
	if err != nil {
		return nil, err
	}
	ids, err := a.auditor.Find(r.Context(), query)
	if err != nil {
		return nil, err
	}
	return project.Status{Store: a.store}.Verdicts(r.Context(), ids)
}

func (a *api) loadDrain(ctx context.Context, id string) (*journal.Journal, error) {
	if !journal.IsID(id) {
		return nil, journal.ErrUnknown
	}
	return journal.Load(ctx, a.store, id)
}

func (a *api) withDrain(show func(http.ResponseWriter, *journal.Journal)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		j, err := a.loadDrain(r.Context(), r.PathValue("id"))
		if err != nil {
			fail(w, err)
			return
		}
		show(w, j)
	}
}

func respond[T any](w http.ResponseWriter, value T, err error) {
	if err != nil {
		fail(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = render.JSON(w, value) // the client has gone
}

func fail(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusFor(err))
	_ = render.JSON(w, struct {
		Error string `json:"error"`
	}{err.Error()})
}

func statusFor(err error) int {
	switch {
	case errors.Is(err, journal.ErrUnknown), errors.Is(err, wire.ErrUnknownRoll):
		return http.StatusNotFound
	case errors.As(err, new(*wire.UsageError)):
		return http.StatusBadRequest
	}
	return http.StatusServiceUnavailable
}

// Serve answers on the listener until the context ends.
func Serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 32 << 10,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Content-Type-Options", "nosniff")
			w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
			routes.ServeHTTP(w, r)
		}),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	err := server.Serve(listener)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// IsLoopback reports whether a host name or address is this machine's alone.
func IsLoopback(host string) bool {
	return host == "localhost" || net.ParseIP(strings.Trim(host, "[]")).IsLoopback()
}

// LoopbackOnly keeps a web page from reading an open API by pointing its own name at loopback.
func LoopbackOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, err := net.SplitHostPort(r.Host)
		if err != nil {
			host = r.Host
		}
		if !IsLoopback(host) {
			http.Error(w, "without --users, only localhost and loopback addresses are served", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
