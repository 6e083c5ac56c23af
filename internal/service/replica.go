package service

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/service/guard"
	"github.com/allclear-io/allclear/internal/store/archive"
	"github.com/allclear-io/allclear/projectors"
)

const (
	pruneInterval = time.Hour
	undoInterval  = time.Second
	maxUndoPause  = 10 * time.Second
)

// ReplicaStore is what a replica needs besides its engine's store.
type ReplicaStore interface {
	archive.PruneStore
	LeaseCell(cluster string, orchestrator events.Orchestrator) port.Cell
}

// Replica is one process's duty for one orchestrator. While it holds the lease it runs every open
// drain, and notices those of other tools. It needs no transport.
type Replica struct {
	engine       *engine.Engine
	store        ReplicaStore
	orchestrator events.Orchestrator
	noticer      *noticer     // nil unless drains are noticed
	guard        *guard.Guard // nil unless evictions are guarded
	acting       atomic.Bool
	// Ended, if set, is told of each drain that ends here.
	Ended func(events.Verdict)
	// Retain is how long finished drains are kept, and zero keeps them for ever.
	Retain        time.Duration
	beforePruning func()
}

// NewReplica returns one that notices other tools' drains if it is asked to.
func NewReplica(e *engine.Engine, store ReplicaStore, orchestrator events.Orchestrator, notice bool) (*Replica, error) {
	adapter, err := e.Adapter(orchestrator)
	r := &Replica{engine: e, store: store, orchestrator: orchestrator, beforePruning: func() {}}
	if err == nil && notice {
		r.noticer = newNoticer(e, adapter)
	}
	return r, err
}

// Guard has the replica answer the cluster's evictions, under its engine's guard. It comes before Run, and needs a replica that notices.
func (r *Replica) Guard(cluster port.Guardable, gaveWay func(context.Context, projectors.Alert)) {
	r.guard = guard.New(r.engine, r.noticer.fleet, cluster, gaveWay)
	r.noticer.looked = r.guard.Changed
}

// Run works until the context ends, or the cluster refuses for good to be watched.
func (r *Replica) Run(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	if r.noticer != nil {
		group.Go(func() error { return r.noticer.watch(ctx) })
	}
	if r.guard != nil {
		group.Go(func() error { return r.guard.Answer(ctx) })
	}
	whileLeading(ctx, r.store.LeaseCell(r.engine.Cluster, r.orchestrator), r.act)
	return group.Wait()
}

func (r *Replica) act(ctx context.Context) {
	log := zerolog.Ctx(ctx).With().Str("orchestrator", string(r.orchestrator)).Logger()
	log.Info().Msg("acting")
	defer func() { log.Info().Msg("standing by") }()
	r.acting.Store(true)
	defer r.acting.Store(false)

	var loops sync.WaitGroup
	defer loops.Wait()
	if r.noticer != nil {
		loops.Go(func() { r.noticer.act(ctx) })
	}
	if r.guard != nil {
		loops.Go(func() { r.guard.Keep(ctx) })
	}
	if r.engine.MayAct || r.guard != nil && r.engine.Guard.Guard.Gentle {
		loops.Go(func() { r.undoWhatIsDue(ctx) })
	}
	if r.Retain > 0 {
		loops.Go(func() { wait.UntilWithContext(ctx, r.prune, min(pruneInterval, r.Retain)) })
	}
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := supervise(ctx, r.engine, r.orchestrator, r.ended); err != nil {
			log.Warn().Err(err).Msg("cannot follow the log")
		}
	}, time.Second, 0.25, true)
}

func (r *Replica) ended(verdict events.Verdict) {
	if r.Ended != nil {
		r.Ended(verdict)
	}
	if r.noticer != nil && verdict.Target.Kind.IsMachine() {
		r.noticer.ended(verdict.Target.Name)
	}
}

// undoWhatIsDue pays what drains owe, through any outage, until the context ends.
func (r *Replica) undoWhatIsDue(ctx context.Context) {
	log := zerolog.Ctx(ctx)
	var failures int
	var lastFault string
	for pace.Pause(ctx, max(undoInterval, pace.BackOff(failures, maxUndoPause))) {
		paid, unpaid := r.engine.PayOwed(ctx, r.orchestrator)
		undone, abandoned := r.engine.UndoAbandoned(ctx, r.orchestrator)
		for _, note := range append(paid, undone...) {
			log.Info().Msg(note)
		}
		err := errors.Join(unpaid, abandoned)
		if err == nil || ctx.Err() != nil {
			failures = 0
			lastFault = ""
			continue
		}
		if err.Error() != lastFault {
			log.Warn().Err(err).Msg("a drain's change could not be undone, and allclear keeps trying")
		}
		failures++
		lastFault = err.Error()
	}
}

func (r *Replica) prune(ctx context.Context) {
	r.beforePruning()
	pruning := archive.Pruning{Cluster: r.engine.Cluster, Cutoff: time.Now().Add(-r.Retain), Keep: r.engine.StillSpeaks}
	removed, err := archive.Prune(ctx, r.store, pruning)
	isNews := removed > 0 || err != nil
	if isNews && ctx.Err() == nil {
		zerolog.Ctx(ctx).Err(err).Int("drains", removed).Msg("removed finished drains past their retention")
	}
}

// ready fails until the replica could take over. It does not depend on holding the lease.
func (r *Replica) ready() error {
	if r.noticer != nil {
		if synced, _ := r.noticer.health(); !synced {
			return errors.New("the first read of " + string(r.orchestrator) + " has not finished")
		}
	}
	return nil
}
