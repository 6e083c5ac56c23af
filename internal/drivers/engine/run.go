package engine

import (
	"context"
	"slices"
	"sync"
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
	// catchUpPause is the rest while a record is known to be stored, and has yet to be read.
	catchUpPause = 10 * time.Millisecond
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
	err = e.runToEnd(ctx, j)
	if ctx.Err() != nil && !j.Drain.State().Ended() {
		// The status is what shows it, if the end of the log is lost before the drain is resumed.
		_ = e.Publisher.Publish(context.WithoutCancel(ctx), j)
	}
	return j.Drain.Verdict(), err
}

// runToEnd starts a new runner after each takeover, because an observer and an actor apply one policy.
func (e *Engine) runToEnd(ctx context.Context, j *journal.Journal) error {
	var own []events.Change
	noting, stopNoting := context.WithCancel(ctx)
	defer stopNoting()
	var notes *noter
	for {
		err := e.publish(ctx, j, len(j.Log), own...)
		if notes != nil && j.Drain.State().Ended() {
			notes.finish(noting, stopNoting, j.Drain)
		}
		if err != nil || j.Drain.State().Ended() {
			return err
		}
		r := &runner{engine: e, journal: j, inbox: newInbox(e.Clock), timers: timers{clock: e.Clock}, noting: noting}
		if err := r.run(ctx); err != nil {
			return err
		}
		own = r.ownDetachments()
		notes = r.notes
	}
}

// runner drives one drain under one policy. Each pass stores what has arrived, and hands out the work that follows.
type runner struct {
	engine   *Engine
	journal  *journal.Journal
	inbox    *inbox
	observer port.Observer
	// actor and notes are nil if the engine may not act. Notes are left under a context that outlasts the runner.
	actor  port.Actor
	notes  *noter
	noting context.Context
	timers timers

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
	j := r.journal
	if err := r.attach(parent); err != nil {
		return err
	}
	tail, err := j.Tail(r.inbox.wake)
	if err != nil {
		return err
	}
	defer tail.Stop()
	ctx, stop := context.WithCancelCause(pace.For(parent, j.ID()))
	defer stop(nil)
	r.inbox.observe(port.CurrentRules())
	go r.observer.Observe(ctx)
	var acting sync.WaitGroup
	if r.actor != nil {
		acting.Go(func() { stop(r.act(ctx)) })
	}
	if err := r.loop(ctx, parent, tail); err != nil || !j.Drain.State().Ended() {
		return err
	}
	if len(r.ownDetachments()) > 0 { // none may land after its undo
		stop(nil)
		acting.Wait()
	}
	return nil
}

func (r *runner) attach(ctx context.Context) error {
	opened := r.journal.Drain.Opened()
	cluster, err := r.engine.adapterFor(ctx, opened)
	if err != nil {
		return err
	}
	observer, actor, err := cluster.Attach(r.journal.Drain.Memory(), r.inbox.observe)
	r.observer = observer
	changesCluster := opened.Policy.Act || opened.Policy.Guard.Gentle
	if changesCluster && r.engine.mayActFor(opened.Policy) {
		r.actor = actor
		r.notes = newNoter(cluster)
	}
	return err
}

// act has each request that waited in the limiter checked against the log again.
func (r *runner) act(ctx context.Context) error {
	rechecking := pace.Rechecking(ctx, func() error { return r.inbox.vouch(ctx) })
	return r.actor.Act(rechecking, r.inbox.intend)
}

// ownDetachments returns those that this runner's actor has set out to make, of pods that still run. If the
// drain has ended, another engine may have undone one while it was under way here.
func (r *runner) ownDetachments() (own []events.Change) {
	for _, w := range r.journal.Drain.Leftovers() {
		change := events.Change{Kind: events.ActionDetach, UID: w.UID}
		if w.Phase == events.PhaseRunning && r.inbox.hasIntended(change) {
			own = append(own, change)
		}
	}
	return own
}

// loop returns nil once the drain has ended, or has another policy. Writes outlast an actor's fault, so they have their own context.
func (r *runner) loop(ctx, writing context.Context, tail *journal.Tail) error {
	j := r.journal
	policy := j.Drain.Opened().Policy
	r.refreshed = j.Last
	r.refreshedAt = r.engine.Clock.Now()
	for {
		stored, err := r.store(writing, tail.Behind(j))
		if err != nil || j.Drain.State().Ended() || j.Drain.Opened().Policy != policy {
			return err
		}
		r.steer(ctx)
		r.inbox.passed(stored, r.readAt)
		r.refresh(ctx)
		if r.notes != nil {
			r.notes.keepUp(r.noting, j.Drain)
		}
		rest := min(r.finalRead(ctx), journal.Recheck)
		if !r.work.WakeAt.IsZero() {
			rest = min(rest, r.work.WakeAt.Sub(r.engine.Clock.Now()))
		}
		if tail.Behind(j) {
			rest = min(rest, catchUpPause)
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
	clock := r.engine.Clock
	if !r.work.WakeAt.IsZero() && !clock.Now().Before(r.work.WakeAt) {
		r.inbox.observe(port.TimePassed())
	}
	wanted := r.inbox.rereadWanted.Swap(false)
	rereads := wanted || behind || r.rereadIsDue()
	var batch []events.Event
	err = journal.Retry(ctx, func() (err error) {
		began := clock.Now()
		if rereads {
			if err := r.reread(ctx, began); err != nil {
				return err
			}
		}
		rereads = true // if this try fails
		batch, arrivals = r.inbox.take(batch)
		batch = slices.DeleteFunc(batch, r.timers.premature)
		batch, err = r.write(ctx, finalReadLast(batch, clock), began)
		return err
	})
	return arrivals, err
}

// rereadIsDue allows for a notice that was lost.
func (r *runner) rereadIsDue() bool {
	share := time.Duration(r.engine.running.Load()) * recheckSpacing
	return r.engine.Clock.Since(r.readAt) >= max(journal.Recheck, share)
}

func (r *runner) reread(ctx context.Context, began time.Time) error {
	if err := r.journal.Sync(ctx); err != nil {
		return err
	}
	r.readAt = began
	r.steered = -1
	return nil
}

// write returns what is left of the batch.
func (r *runner) write(ctx context.Context, batch []events.Event, began time.Time) ([]events.Event, error) {
	j := r.journal
	before := len(j.Log)
	writing, cancel := hurryIfFinal(ctx, batch)
	defer cancel()
	done, err := j.Append(writing, batch, r.engine.Clock.Now())
	if len(j.Log) > before {
		r.readAt = began // the guard has shown that nothing was missed
		r.engine.Publisher.Announce(ctx, j, before)
	}
	return batch[done:], err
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
