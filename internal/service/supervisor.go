// Package service is allclear serve: it runs every open drain of its clusters, and answers requests.
package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/client-go/util/workqueue"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/drivers/engine"
)

// supervisor keeps a runner going for each claimed drain of one orchestrator.
type supervisor struct {
	engine *engine.Engine
	ended  func(events.Verdict)
	queue  workqueue.TypedRateLimitingInterface[string]
	// taken holds the IDs that are queued, running or backing off.
	taken sync.Map
	// finished holds those of them that a list of claims which is under way may still show.
	finished sync.Map
	// unopened holds when each claim was first found to have no log.
	unopened     sync.Map
	orchestrator events.Orchestrator
}

func supervise(ctx context.Context, e *engine.Engine, orchestrator events.Orchestrator, ended func(events.Verdict)) error {
	s := &supervisor{engine: e, ended: ended, orchestrator: orchestrator}
	wake := pace.NewSignal()
	stop, err := e.Store.Notify("", func(id string, _ uint64) {
		if _, taken := s.taken.Load(id); !taken {
			wake.Raise()
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	s.queue = workqueue.NewTypedRateLimitingQueue[string](pace.NewRetries(2 * time.Second))
	context.AfterFunc(ctx, s.queue.ShutDown)
	var runners sync.WaitGroup
	defer runners.Wait()
	runners.Go(func() { // a drain lasts, so each gets a worker of its own
		for {
			id, shutDown := s.queue.Get()
			if shutDown {
				return
			}
			runners.Go(func() { s.run(ctx, id) })
		}
	})
	for {
		pause := s.queueClaimed(ctx)
		if !pace.Pause(ctx, pause) || !wake.Await(ctx, journal.Recheck) {
			return nil
		}
	}
}

// queueClaimed queues the drains that it has not taken yet. The pause that it returns bounds the cost of a long list,
// and of other clusters' writes, which also wake the supervisor.
func (s *supervisor) queueClaimed(ctx context.Context) (pause time.Duration) {
	for id := range s.finished.Range {
		s.finished.Delete(id)
		s.taken.Delete(id)
	}
	began := time.Now()
	ids, err := s.engine.Store.Claimed(ctx, s.engine.Cluster, s.orchestrator)
	if err != nil && ctx.Err() == nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot list the open drains")
	}
	for _, id := range ids {
		_, taken := s.taken.LoadOrStore(id, true)
		if !taken {
			s.queue.Add(id)
		}
	}
	byLength := time.Duration(len(ids)) * time.Millisecond / 2
	byCost := 10 * time.Since(began)
	return max(20*time.Millisecond, min(byLength, byCost))
}

func (s *supervisor) run(ctx context.Context, id string) {
	defer s.queue.Done(id)
	log := zerolog.Ctx(ctx).With().Str("drain", id).Logger()
	verdict, err := s.engine.Run(ctx, id)
	switch {
	case ctx.Err() != nil:
		s.drop(id)
	case err == nil, errors.Is(err, engine.ErrOwed): // the replica keeps trying that
		log.Info().Stringer("target", verdict.Target).Str("state", string(verdict.State)).Msg("drain ended")
		s.unopened.Delete(id)
		s.ended(verdict)
		s.queue.Forget(id)
		s.finished.Store(id, true)
	case errors.Is(err, journal.ErrUnknown):
		s.awaitOpening(ctx, id)
		s.drop(id)
	default:
		log.Warn().Err(err).Msg("drain interrupted; it will be resumed")
		s.queue.AddRateLimited(id)
	}
}

// drop leaves the drain for the next list of claims to find.
func (s *supervisor) drop(id string) {
	s.queue.Forget(id)
	s.taken.Delete(id)
}

// awaitOpening gives whoever made a claim time to write its log, and then frees the target.
func (s *supervisor) awaitOpening(ctx context.Context, id string) {
	const patience = 30 * time.Second
	since, _ := s.unopened.LoadOrStore(id, time.Now())
	if time.Since(since.(time.Time)) < patience {
		return
	}
	s.unopened.Delete(id)
	err := s.engine.Store.Abandon(ctx, s.engine.Cluster, s.orchestrator, id)
	zerolog.Ctx(ctx).Warn().Err(err).Str("drain", id).Msg("freeing a target whose drain has no log: its command died as it began")
}
