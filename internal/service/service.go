package service

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/adapters/sqlite"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/access"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/remote"
	"github.com/allclear-io/allclear/internal/source"
)

const (
	pruneInterval = time.Hour
	auditInterval = 10 * time.Second
)

// Service is one replica.
type Service struct {
	Conn          *nats.Conn
	Engine        *engine.Engine
	Orchestrators []events.Orchestrator
	HTTP          net.Listener
	Audit         *sqlite.Audit
	// Users guard HTTP, unless there are none.
	Users    []access.User
	Webhooks Webhooks
	// Retain is how long finished drains are kept, and zero keeps them for ever.
	Retain time.Duration
	// Notice finds drains that other tools run.
	Notice bool
	// Rebind lets the cluster's name pass to another real cluster.
	Rebind bool

	posts     []*post
	metrics   *metrics
	auditedAt atomic.Pointer[time.Time]
}

// post is the replica's duty for one orchestrator.
type post struct {
	orchestrator events.Orchestrator
	noticer      *noticer // nil unless drains are noticed
	acting       atomic.Bool
}

// Run serves until the context ends.
func (s *Service) Run(parent context.Context) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	for _, orchestrator := range s.Orchestrators {
		adapter, err := s.Engine.Adapter(orchestrator)
		if err == nil {
			err = s.bind(ctx, orchestrator, adapter)
		}
		if err != nil {
			return err
		}
		p := &post{orchestrator: orchestrator}
		if fleet, ok := adapter.(source.Fleet); ok && s.Notice {
			p.noticer = newNoticer(s.Engine, fleet)
		}
		s.posts = append(s.posts, p)
	}
	if err := s.makeConsumers(ctx); err != nil {
		return err
	}
	s.metrics, s.Engine.Sight = newMetrics(s), s.sight
	group, ctx := errgroup.WithContext(ctx)
	if err := s.Webhooks.start(ctx, group, s.Engine); err != nil {
		return err
	}
	for _, p := range s.posts {
		if err := remote.Respond(ctx, s.Conn, s.Engine.Cluster, p.orchestrator, s.Engine); err != nil {
			return err
		}
		if p.noticer != nil {
			group.Go(func() error { return p.noticer.survey(ctx) })
		}
		group.Go(func() error {
			whileLeading(ctx, s.Engine.Store.Lease(s.Engine.Cluster, p.orchestrator), func(term context.Context) { s.act(term, p) })
			return nil
		})
	}
	if err := remote.RespondToAudits(ctx, s.Conn, s.Audit); err != nil {
		return err
	}
	s.auditedAt.Store(new(time.Now()))
	group.Go(func() error { s.keepAudit(ctx); return nil })
	group.Go(func() error { return s.serveHTTP(ctx) })
	if err := group.Wait(); parent.Err() == nil {
		return err
	}
	return nil
}

func (s *Service) makeConsumers(ctx context.Context) error {
	for _, user := range s.Users {
		for name, consumer := range user.Consumers {
			config := jetstream.SubscriberConfig(name, consumer.Subject)
			if !consumer.FromOldest {
				// A new subscriber must not act on last year's all-clears.
				config.DeliverPolicy = natsjs.DeliverNewPolicy
			}
			if err := journal.Retry(ctx, func() error {
				_, err := s.Engine.Store.Consumer(ctx, config)
				return err
			}); err != nil {
				return fmt.Errorf("the consumer %s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *Service) act(ctx context.Context, p *post) {
	log := zerolog.Ctx(ctx).With().Str("orchestrator", string(p.orchestrator)).Logger()
	log.Info().Msg("acting")
	defer func() { log.Info().Msg("standing by") }()
	p.acting.Store(true)
	defer p.acting.Store(false)
	var loops sync.WaitGroup
	defer loops.Wait()
	if p.noticer != nil {
		loops.Go(func() { p.noticer.act(ctx) })
	}
	if s.Retain > 0 && p == s.posts[0] {
		loops.Go(func() { s.prune(ctx) })
	}
	for ctx.Err() == nil {
		if err := supervise(ctx, s.Engine, p.orchestrator, func(verdict events.Verdict) {
			if s.metrics.ended(verdict); p.noticer != nil && verdict.Target.Kind.IsMachine() {
				p.noticer.ended(verdict.Target.Name)
			}
		}); err != nil {
			log.Warn().Err(err).Msg("cannot follow the log")
			source.Pause(ctx, time.Second)
		}
	}
}

func (s *Service) sight(ctx context.Context, target events.Target) (source.Sighting, error) {
	for _, p := range s.posts {
		if p.orchestrator == target.Kind.Orchestrator() && p.noticer != nil {
			if surveyed, _ := p.noticer.health(); !surveyed {
				return source.Sighting{}, errors.New("the first read has not finished")
			}
			return p.noticer.fleet.Sight(ctx, target.Name)
		}
	}
	return source.Sighting{}, nil
}

// keepAudit keeps the catch-up before each query short.
func (s *Service) keepAudit(ctx context.Context) {
	for ; ctx.Err() == nil; source.Pause(ctx, auditInterval) {
		if began, err := time.Now(), s.Audit.CatchUp(ctx); err == nil {
			s.auditedAt.Store(&began)
		} else if ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("the audit database is falling behind")
		}
	}
}

func (s *Service) prune(ctx context.Context) {
	for ; ctx.Err() == nil; source.Pause(ctx, min(pruneInterval, s.Retain)) {
		if removed, err := s.Engine.Prune(ctx, time.Now().Add(-s.Retain)); ctx.Err() == nil && (removed > 0 || err != nil) {
			zerolog.Ctx(ctx).Err(err).Int("drains", removed).Msg("removed finished drains past their retention")
		}
	}
}

// bind keeps two real clusters from announcing under one name, where their nodes' names could collide.
func (s *Service) bind(ctx context.Context, orchestrator events.Orchestrator, adapter source.Adapter) error {
	here, err := engine.Site(ctx, adapter)
	if err != nil {
		return err
	}
	value, err := json.Marshal(here)
	if err != nil {
		return err
	}
	cell := s.Engine.Store.Binding(s.Engine.Cluster, orchestrator)
	return journal.Retry(ctx, func() error {
		stored, revision, err := cell.Get(ctx)
		if err != nil || string(stored) == string(value) {
			return err
		}
		var bound events.Site
		if revision > 0 && !s.Rebind && (json.Unmarshal(stored, &bound) != nil || !bound.Same(here)) {
			return journal.Permanent(fmt.Errorf("the name %q is bound to another %s cluster: give this one its own --cluster, "+
				"or --rebind if it replaces that one", s.Engine.Cluster, orchestrator))
		}
		_, err = cell.Swap(ctx, revision, value)
		return err
	})
}

// ready fails until the replica could take over. It does not depend on holding the lease.
func (s *Service) ready(ctx context.Context) error {
	for _, p := range s.posts {
		if p.noticer != nil {
			if surveyed, _ := p.noticer.health(); !surveyed {
				return errors.New("the first read of " + string(p.orchestrator) + " has not finished")
			}
		}
	}
	_, err := s.Engine.Store.Epoch(ctx)
	return err
}
