package engine

import (
	"context"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	statusInterval = 2 * time.Second
	// largeDrain is the size from which an adapter's own pass over the work is worth spacing out.
	largeDrain = 500
	// recheckSpacing bounds how often all drains together read their logs unprompted.
	recheckSpacing = 20 * time.Millisecond
)

// Run works on a drain until its outcome has been announced, the context ends, or the store or the
// cluster refuses for good. Running it again carries on. It returns the latest verdict.
func (e *Engine) Run(ctx context.Context, id string) (events.Verdict, error) {
	j, err := e.current(ctx, id, func(*events.Loss) bool { return true })
	if err != nil {
		return events.Verdict{}, err
	}
	e.running.Add(1)
	defer e.running.Add(-1)
	// An observer and an actor apply one policy, so a takeover needs new ones.
	for err == nil {
		err = e.publish(ctx, j, len(j.Log))
		if err != nil || j.Drain.State().Ended() {
			break
		}
		err = (&runner{engine: e, journal: j, inbox: newInbox(e.Clock), timers: timers{clock: e.Clock}}).run(ctx)
	}
	if ctx.Err() != nil && !j.Drain.State().Ended() {
		// The status is what shows it, if the end of the log is lost before the drain is resumed.
		_ = e.Publisher.Publish(context.WithoutCancel(ctx), j)
	}
	return j.Drain.Verdict(), err
}

// currentRules moves a drain that an earlier release opened to this one's rules.
func currentRules() events.Event { return events.Event{Type: events.TypeTick, Rules: fsm.Rules} }

// runner drives one drain under one policy. Each pass stores what has arrived, and hands out the work that follows.
type runner struct {
	engine   *Engine
	journal  *journal.Journal
	inbox    *inbox
	observer port.Observer
	actor    port.Actor // nil if the engine may not act
	timers   timers

	// readAt is when the last read of the log, or write to it, began.
	readAt time.Time
	work   fsm.Work
	// steered is the length of the log that the work follows from.
	steered int

	// refreshed is the last record that the status was asked to show.
	refreshed   uint64
	refreshedAt time.Time
}

func (r *runner) run(parent context.Context) error {
	e := r.engine
	j := r.journal
	adapter, err := e.adapterFor(parent, j.Drain.Opened())
	if err != nil {
		return err
	}
	r.observer, r.actor, err = adapter.Attach(j.Drain.Memory(), r.inbox.observe)
	if err != nil {
		return err
	}
	tail, err := j.Tail(r.inbox.wake)
	if err != nil {
		return err
	}
	defer tail.Stop()
	ctx, stop := context.WithCancelCause(pace.For(parent, j.ID()))
	defer stop(nil)
	policy := j.Drain.Opened().Policy
	r.inbox.observe(currentRules())
	go r.observer.Observe(ctx)
	if e.MayAct && policy.Act {
		acting := pace.Rechecking(ctx, func() error { return r.inbox.vouch(ctx) })
		go func() { stop(r.actor.Act(acting, r.inbox.intend)) }()
	} else {
		r.actor = nil
	}
	r.refreshed = j.Last
	r.refreshedAt = e.Clock.Now()
	for {
		stored, err := r.store(parent, tail.Behind(j))
		if err != nil || j.Drain.State().Ended() || j.Drain.Opened().Policy != policy {
			return err
		}
		r.steer(ctx)
		r.inbox.passed(stored, r.readAt)
		r.refresh(ctx)
		rest := min(r.finalRead(ctx), journal.Recheck)
		if !r.work.WakeAt.IsZero() {
			rest = min(rest, r.work.WakeAt.Sub(e.Clock.Now()))
		}
		if tail.Behind(j) {
			rest = min(rest, 10*time.Millisecond)
		}
		if !r.inbox.wake.Await(ctx, rest) {
			return context.Cause(ctx)
		}
	}
}

// store reads what others have stored, and appends what has arrived. It returns how many arrivals that
// makes. Each try takes up those that have come since, so a final read is never stored ahead of an
// observation that was already known to contradict it.
func (r *runner) store(ctx context.Context, behind bool) (arrivals uint64, err error) {
	j := r.journal
	clock := r.engine.Clock
	if !r.work.WakeAt.IsZero() && !clock.Now().Before(r.work.WakeAt) {
		r.inbox.observe(events.Event{Type: events.TypeTick})
	}
	var batch []events.Event
	stale := r.inbox.rereadWanted.Swap(false) || behind || clock.Since(r.readAt) >= max(journal.Recheck, time.Duration(r.engine.running.Load())*recheckSpacing)
	err = journal.Retry(ctx, func() error {
		began := clock.Now()
		if stale {
			if err := j.Sync(ctx); err != nil {
				return err
			}
			r.readAt = began
			r.steered = -1
		}
		batch, arrivals = r.inbox.take(batch)
		batch = finalReadLast(slices.DeleteFunc(batch, r.timers.premature), clock)
		stale = true
		own := len(j.Log)
		writing, cancel := hurryIfFinal(ctx, batch)
		defer cancel()
		done, err := j.Append(writing, batch, clock.Now())
		batch = batch[done:]
		if len(j.Log) > own {
			r.readAt = began // the guard has shown that nothing was missed
			r.engine.Publisher.Announce(ctx, j, own)
		}
		return err
	})
	return arrivals, err
}

func (r *runner) steer(ctx context.Context) {
	if r.steered == len(r.journal.Log) {
		return
	}
	began := time.Now()
	r.steered = len(r.journal.Log)
	r.work = r.journal.Drain.Work()
	r.timers.start(r.work.Pauses)
	r.observer.Steer(r.work)
	if r.actor != nil {
		r.actor.Steer(r.work)
	}
	if len(r.work.Open) > largeDrain {
		pace.Yield(ctx, began.Add(-2*time.Millisecond))
	}
}

// refresh keeps the status current.
func (r *runner) refresh(ctx context.Context) {
	if r.refreshed != r.journal.Last && r.engine.Clock.Since(r.refreshedAt) >= statusInterval {
		r.refreshed = r.journal.Last
		r.refreshedAt = r.engine.Clock.Now()
		r.engine.Publisher.Refresh(ctx, r.journal)
	}
}
