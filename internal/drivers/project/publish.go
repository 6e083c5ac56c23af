package project

import (
	"context"
	"errors"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/projectors"
)

// statusPatience is how long a drain waits for its status to be stored. A catch-up mends what is missed.
const statusPatience = 2 * time.Second

// Store is what the read models of a running drain need.
type Store interface {
	StatusStore
	port.Announcements
}

// Publisher projects one drain as soon as its events are stored, so that nobody waits for a catch-up.
// The announcements' checkpoint is the drain's claim.
type Publisher struct{ Store Store }

// Announce publishes each open state that the events from the index entered.
func (p Publisher) Announce(ctx context.Context, j *journal.Journal, from int) {
	announcements, err := projectors.Progress(j.Log, j.Drain, from)
	for _, announcement := range announcements {
		err = errors.Join(err, p.Store.AnnounceProgress(announcement))
	}
	if err != nil {
		zerolog.Ctx(ctx).Warn().Err(err).Msg("a change of state was not announced")
	}
}

// Refresh stores the drain's status in the background.
func (p Publisher) Refresh(ctx context.Context, j *journal.Journal) {
	p.refresh(ctx, j, j.Drain.Verdict())
}

// refresh returns a channel that closes once it is over.
func (p Publisher) refresh(parent context.Context, j *journal.Journal, verdict events.Verdict) <-chan struct{} {
	opened := j.Drain.Opened()
	first := j.First
	last := j.Last
	over := make(chan struct{})
	go func() {
		defer close(over)
		ctx, cancel := context.WithTimeout(parent, statusPatience)
		defer cancel()
		if err := (Status{p.Store}).put(ctx, opened, verdict, first, last); err != nil && parent.Err() == nil {
			zerolog.Ctx(ctx).Debug().Err(err).Msg("a status was not stored")
		}
	}()
	return over
}

// Publish stores the drain's status and any outcome. It fails only if the outcome may not be stored.
func (p Publisher) Publish(ctx context.Context, j *journal.Journal) (err error) {
	verdict := j.Drain.Verdict()
	over := p.refresh(ctx, j, verdict)
	if verdict.State.Ended() {
		err = p.AnnounceOutcome(pace.Urgent(ctx), j, verdict)
	}
	<-over
	return err
}

// AnnounceOutcome stores the outcome of a drain that has ended, unless it is there.
func (p Publisher) AnnounceOutcome(ctx context.Context, j *journal.Journal, verdict events.Verdict) error {
	if loss := j.Drain.Loss(); loss != nil && loss.Outcome != "" {
		return nil // subscribers have had its outcome
	}
	announcement, err := projectors.Outcome(j.Log, verdict)
	if err != nil {
		return err
	}
	return journal.Retry(ctx, func() error { return p.Store.AnnounceOutcome(ctx, announcement, j.First) })
}
