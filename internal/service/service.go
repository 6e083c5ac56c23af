package service

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"
	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/service/access"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/archive"
)

// catchUpInterval keeps the catch-up before each query short.
const catchUpInterval = 10 * time.Second

// Store is what the parts of a service need, together.
type Store interface {
	ReplicaStore
	deliveryStore
	archive.VerifyStore
	project.StatusStore
	port.Alerts
	Claimed(ctx context.Context, cluster string, orchestrator events.Orchestrator) ([]string, error)
	BindingCell(cluster string, orchestrator events.Orchestrator) port.Cell
	// These make durable consumers of outcomes, of alerts and of rolls' announcements.
	Consumer(ctx context.Context, config natsjs.ConsumerConfig) (natsjs.Consumer, error)
	AlertConsumer(ctx context.Context, config natsjs.ConsumerConfig) (natsjs.Consumer, error)
	RollConsumer(ctx context.Context, config natsjs.ConsumerConfig) (natsjs.Consumer, error)
	LatestAlert(ctx context.Context, subject string) (sequence uint64, _ error)
	// WriteFault returns why writes are being refused, if they are.
	WriteFault() error
}

// deliveryStore keeps how far each webhook has got.
type deliveryStore interface {
	DeliveredCell(consumer string) port.Cell
}

// Audit is the read model that answers queries.
type Audit interface {
	wire.Auditor
	CatchUp(ctx context.Context) error
}

// Service is one process of allclear serve.
type Service struct {
	Conn          *nats.Conn
	Engine        *engine.Engine
	Orchestrators []events.Orchestrator
	HTTP          net.Listener
	Store         Store
	Audit         Audit
	// DiskFault, if set, says why the embedded server takes no writes.
	DiskFault func() error
	// DefuseDisk, if set, comes before anything goes through the whole store.
	DefuseDisk func() error
	// Users guard HTTP, unless there are none.
	Users                   []access.User
	Webhooks, AlertWebhooks Webhooks
	// Slack may be nil.
	Slack *Slack
	// StuckAfter is how long a drain is open before it gets an alert, and zero is never.
	StuckAfter time.Duration
	// Retain is how long finished drains are kept, and zero keeps them for ever.
	Retain time.Duration
	// Notice finds drains that other tools run.
	Notice bool
	// NoticeCordons takes every closing for a drain.
	NoticeCordons bool
	// Guarded, if set, is the Kubernetes cluster whose evictions are answered under the engine's guard.
	Guarded port.Guardable
	// Rebind lets the cluster's name pass to another real cluster.
	Rebind bool

	rolls      *journal.Rolls
	alerts     *alerter
	rollAlerts *rollAlerter
	replicas   []*Replica
	metrics    *metrics
	deliveries []*delivery
	// faults is nil until the store has been checked once, and recheck has it checked again.
	faults  atomic.Pointer[[]archive.Fault]
	recheck pace.Signal
	// auditedAt is when the audit's last catch-up began that succeeded.
	auditedAt atomic.Pointer[time.Time]
	// awaitStart comes before work that grows with the history.
	awaitStart func()
}

// Run serves until the context ends.
func (s *Service) Run(parent context.Context) error {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	s.prepare(ctx)
	if err := s.addReplicas(ctx); err != nil {
		return err
	}
	if err := s.makeConsumers(ctx); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	if err := s.startWebhooks(ctx, group); err != nil {
		return err
	}
	if err := s.respond(ctx); err != nil {
		return err
	}
	s.startLoops(ctx, group)
	err := group.Wait()
	if parent.Err() != nil {
		return nil
	}
	return err
}

func (s *Service) prepare(ctx context.Context) {
	s.Engine.Machine = s.machine
	s.metrics = newMetrics(s)
	s.recheck = pace.NewSignal()
	s.rolls = journal.NewRolls(s.Store, s.Engine.Cluster)
	s.alerts = newAlerter(s, false)
	s.rollAlerts = &rollAlerter{alerter: newAlerter(s, true)}
	s.awaitStart = sync.OnceFunc(func() { s.settleIn(ctx) })
}

func (s *Service) addReplicas(ctx context.Context) error {
	for i, orchestrator := range s.Orchestrators {
		replica, err := NewReplica(s.Engine, s.Store, orchestrator, s.Notice)
		if err != nil {
			return err
		}
		if err := s.bind(ctx, orchestrator); err != nil {
			return err
		}
		replica.Ended = s.ended
		if i == 0 { // one prunes for the whole cluster
			replica.Retain = s.Retain
			replica.beforePruning = s.awaitStart
		}
		if replica.noticer != nil {
			replica.noticer.everyClosing = s.NoticeCordons
		}
		if s.Guarded != nil && orchestrator == events.Kubernetes {
			replica.Guard(s.Guarded, s.alertOnce)
		}
		s.replicas = append(s.replicas, replica)
	}
	return nil
}

// respond subscribes to the requests that come over NATS.
func (s *Service) respond(ctx context.Context) error {
	cluster := s.Engine.Cluster
	for _, replica := range s.replicas {
		if err := remote.Respond(ctx, s.Conn, cluster, replica.orchestrator, writable{s.Engine, s.writeFault}); err != nil {
			return err
		}
	}
	if err := remote.RespondToAudits(ctx, s.Conn, s.Audit, s.rollsOf); err != nil {
		return err
	}
	return remote.RespondToRolls(ctx, s.Conn, cluster, s.rolls, s.refusesRolls)
}

// startLoops starts all that runs for as long as the service. Only a replica or the HTTP server can end it.
func (s *Service) startLoops(ctx context.Context, group *errgroup.Group) {
	cached := journal.WithCache(ctx)
	start := func(ctx context.Context, loop func(context.Context)) {
		group.Go(func() error {
			loop(ctx)
			return nil
		})
	}
	s.auditedAt.Store(new(time.Now()))
	for _, replica := range s.replicas {
		group.Go(func() error { return replica.Run(cached) })
	}
	start(cached, s.keepAuditCurrent)
	start(cached, func(ctx context.Context) { keepUp(ctx, "status", project.Status{Store: s.Store}.CatchUp) })
	start(ctx, func(ctx context.Context) { keepUp(ctx, "rolls", s.tendRolls) })
	if s.StuckAfter > 0 {
		start(ctx, s.alerts.run)
		start(ctx, s.rollAlerts.run)
	}
	start(ctx, s.keepVerifying)
	start(ctx, s.tellOfWriteFaults)
	group.Go(func() error { return s.serveHTTP(ctx) })
}

func (s *Service) refusesRolls() error {
	if !s.Engine.MayAct {
		return engine.ErrObserveOnly
	}
	return s.writeFault()
}

func (s *Service) tendRolls(ctx context.Context) error {
	if err := s.rolls.CatchUp(ctx); err != nil || s.Retain == 0 {
		return err
	}
	_, err := s.rolls.Prune(ctx, time.Now().Add(-s.Retain))
	return err
}

// rollsOf reads for every cluster, since they share the store.
func (s *Service) rollsOf(cluster string) *journal.Rolls {
	if cluster == s.Engine.Cluster {
		return s.rolls
	}
	return journal.NewRolls(s.Store, cluster)
}

func (s *Service) ownRolls() roll.Rolls { return roll.Rolls{Log: s.rolls, Cluster: s.Engine.Cluster} }

func (s *Service) makeConsumers(ctx context.Context) error {
	for _, user := range s.Users {
		for name, consumer := range user.Consumers {
			config := remote.SubscriberConfig(name, consumer.Subject)
			if !consumer.FromOldest {
				// A new subscriber must not act on last year's all-clears.
				config.DeliverPolicy = natsjs.DeliverNewPolicy
			}
			err := journal.Retry(ctx, func() error {
				_, err := s.Store.Consumer(ctx, config)
				return err
			})
			if err != nil {
				return fmt.Errorf("the consumer %s: %w", name, err)
			}
		}
	}
	return nil
}

func (s *Service) machine(ctx context.Context, target events.Target) (port.MachineState, error) {
	for _, replica := range s.replicas {
		if replica.orchestrator == target.Kind.Orchestrator() && replica.noticer != nil {
			if err := replica.ready(); err != nil {
				return port.MachineState{}, err
			}
			return replica.noticer.fleet.Machine(ctx, target.Name)
		}
	}
	return port.MachineState{}, nil
}

// bind keeps two real clusters from announcing under one name, where their nodes' names could collide.
func (s *Service) bind(ctx context.Context, orchestrator events.Orchestrator) error {
	adapter, err := s.Engine.Adapter(orchestrator)
	if err != nil {
		return err
	}
	here, err := engine.Site(ctx, adapter)
	if err != nil {
		return err
	}
	value, err := json.Marshal(here)
	if err != nil {
		return err
	}
	cell := s.Store.BindingCell(s.Engine.Cluster, orchestrator)
	return journal.Retry(ctx, func() error {
		stored, revision, err := cell.Get(ctx)
		if err != nil || string(stored) == string(value) {
			return err
		}
		if revision > 0 && !s.Rebind && !isSite(stored, here) {
			return port.Permanent(fmt.Errorf("the name %q is bound to another %s cluster: give this one its own --cluster, "+
				"or --rebind if it replaces that one", s.Engine.Cluster, orchestrator))
		}
		_, err = cell.Swap(ctx, revision, value)
		return err
	})
}

func isSite(stored []byte, site events.Site) bool {
	var bound events.Site
	err := json.Unmarshal(stored, &bound)
	return err == nil && bound.Same(site)
}

// keepUp runs one read model's catch-ups.
func keepUp(ctx context.Context, model string, catchUp func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := catchUp(ctx); err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Str("projector", model).Msg("a read model is falling behind")
		}
	}, catchUpInterval)
}

func (s *Service) keepAuditCurrent(ctx context.Context) {
	s.awaitStart()
	keepUp(ctx, "audit", func(ctx context.Context) error {
		began := time.Now()
		if err := s.Audit.CatchUp(ctx); err != nil {
			return err
		}
		s.auditedAt.Store(&began)
		return nil
	})
}

func (s *Service) ready(ctx context.Context) error {
	for _, replica := range s.replicas {
		if err := replica.ready(); err != nil {
			return err
		}
	}
	if s.Guarded != nil {
		if err := s.Guarded.Ready(); err != nil {
			return err
		}
	}
	_, _, err := s.Store.Generation(ctx)
	return cmp.Or(err, s.writeFault())
}

func (s *Service) ended(verdict events.Verdict) {
	s.metrics.ended(verdict)
	if verdict.Damage != "" {
		s.recheck.Raise()
	}
}
