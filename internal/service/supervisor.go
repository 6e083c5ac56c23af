// Package service is allclear serve: it runs every open drain of its clusters, and answers requests.
package service

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/engine"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
)

// supervisor keeps a runner going for each claimed drain of one orchestrator.
type supervisor struct {
	engine *engine.Engine
	ended  func(events.Verdict)

	mu      sync.Mutex
	running map[string]bool
}

func (s *supervisor) isRunning(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running[id]
}

func (s *supervisor) setRunning(id string, running bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running[id] = true; !running {
		delete(s.running, id)
	}
}

func supervise(ctx context.Context, e *engine.Engine, orchestrator events.Orchestrator, ended func(events.Verdict)) error {
	s := &supervisor{engine: e, ended: ended, running: map[string]bool{}}
	wake := source.NewSignal()
	stop, err := e.Store.Notify("", func(id string, _ uint64) {
		if !s.isRunning(id) {
			wake.Raise()
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	var runners sync.WaitGroup
	defer runners.Wait()
	for {
		ids, err := e.Store.Claimed(ctx, e.Cluster, orchestrator)
		if err != nil && ctx.Err() == nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("cannot list the open drains")
		}
		for _, id := range ids {
			if !s.isRunning(id) {
				s.setRunning(id, true)
				runners.Go(func() { s.run(ctx, id) })
			}
		}
		// The pause bounds the cost of other clusters' writes, which also raise the signal.
		if !source.Pause(ctx, 20*time.Millisecond) || !wake.Await(ctx, journal.Recheck) {
			return nil
		}
	}
}

func (s *supervisor) run(ctx context.Context, id string) {
	defer s.setRunning(id, false)
	log := zerolog.Ctx(ctx).With().Str("drain", id).Logger()
	err := s.engine.Run(ctx, id)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		if verdict, _, err := s.engine.Store.Status(ctx, id); err == nil && verdict.State.Ended() {
			log.Info().Stringer("target", verdict.Target).Str("state", string(verdict.State)).Msg("drain ended")
			s.ended(verdict)
		}
	case errors.Is(err, journal.ErrUnknown): // claimed, and about to be opened
	default:
		log.Warn().Err(err).Msg("drain interrupted; it will be resumed")
		source.Pause(ctx, time.Second)
	}
}
