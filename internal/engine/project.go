package engine

import (
	"context"
	"slices"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/projectors"
)

// project brings the read models up to the journal, whose events from the given index are this
// engine's own. Every step is safe to repeat, and the claim goes last, so a crash loses none.
func (e *Engine) project(ctx context.Context, j *journal.Journal, from int) error {
	e.announceProgress(ctx, j, from)
	opened, verdict := j.Drain.Opened(), j.Drain.Verdict()
	steps := []func() error{
		func() error { return e.Store.Point(ctx, opened, j.First) },
		func() error { return e.Store.PutStatus(ctx, verdict, j.Last) },
	}
	if verdict.State.Ended() {
		steps = slices.Concat([]func() error{
			func() error { return e.announceOutcome(ctx, j, verdict) },
			func() error { return e.halt(ctx, opened, verdict.State) },
		}, steps, []func() error{
			func() error { return e.Store.Release(ctx, opened) },
		})
	}
	for _, step := range steps {
		if err := journal.Retry(ctx, step); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) announceOutcome(ctx context.Context, j *journal.Journal, verdict events.Verdict) error {
	last := len(j.Log) - 1
	for j.Log[last].Type != events.TypeDecision {
		last--
	}
	announcement, err := projectors.Announce(verdict, j.Log[last].N)
	if err != nil {
		return journal.Permanent(err)
	}
	return e.Store.AnnounceOutcome(ctx, announcement, j.First)
}

// announceProgress publishes each open state that the events from the index entered.
func (e *Engine) announceProgress(ctx context.Context, j *journal.Journal, from int) {
	for i := from; i < len(j.Log); i++ {
		event := &j.Log[i]
		if event.Type != events.TypeOpened && (event.Type != events.TypeDecision || event.Decision.State.Ended()) {
			continue
		}
		drain := j.Drain
		var err error
		if i < len(j.Log)-1 {
			drain, err = fsm.Fold(j.Log[:i+1])
		}
		var announcement projectors.Announcement
		if err == nil {
			announcement, err = projectors.Announce(drain.Verdict(), event.N)
		}
		if err == nil {
			err = e.Store.AnnounceProgress(announcement)
		}
		if err != nil {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("a change of state was not announced")
		}
	}
}

// halt stops the orchestrator's side of a drain that allclear began and did not finish.
func (e *Engine) halt(ctx context.Context, opened events.Opened, state events.State) error {
	if !e.MayAct || !opened.Policy.Act || state == events.Complete || opened.Target.Kind != events.KindNomadNode {
		return nil
	}
	adapter, err := e.adapterFor(ctx, opened)
	if err != nil {
		return journal.Permanent(err)
	}
	return adapter.Halt(ctx, opened)
}
