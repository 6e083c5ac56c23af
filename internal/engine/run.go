package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
)

const (
	// checkShelfLife is how long a finished check may wait to be stored. One that sat out a frozen
	// process or an outage of the store is no longer fresh.
	checkShelfLife = 2 * time.Second
	maxCheckPause  = time.Second
	statusInterval = 2 * time.Second
	// largeDrain is the size from which the watcher's own pass over the work is worth spacing out.
	largeDrain = 500
)

// Run works on a drain until its outcome has been announced, the context ends, or the store or the
// cluster refuses for good. Running it again carries on.
func (e *Engine) Run(ctx context.Context, id string) error {
	j, err := e.Current(ctx, id)
	if err != nil {
		return err
	}
	// A watcher applies one policy, so a takeover needs a new one.
	for {
		if err := e.project(ctx, j, len(j.Log)); err != nil || j.Drain.State().Ended() {
			return err
		}
		adapter, err := e.adapterFor(ctx, j.Drain.Opened())
		if err != nil {
			return err
		}
		r := &runner{engine: e, journal: j, wake: source.NewSignal(), pending: []events.Event{currentRules()}}
		r.watcher = adapter.Watch(j.Drain.Memory(), r.observe)
		if err := r.run(ctx); err != nil {
			return err
		}
	}
}

// currentRules moves a drain that an earlier release opened to this one's rules.
func currentRules() events.Event { return events.Event{Type: events.TypeTick, Rules: fsm.Rules} }

// runner is one watcher's turn at one drain.
type runner struct {
	engine  *Engine
	journal *journal.Journal
	watcher source.Watcher
	wake    source.Signal
	timers  timers
	orders  freshness

	mu      sync.Mutex
	pending []events.Event // a check's At is when its read ended
	// checking is set from the start of a check until its result is pending.
	checking  bool
	held      int // checks in a row that did not end the drain
	nextCheck time.Time
}

func (r *runner) observe(observations ...events.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending = append(r.pending, observations...); len(observations) == 0 {
		r.held, r.nextCheck = 0, time.Time{}
	}
	r.wake.Raise()
}

func (r *runner) run(parent context.Context) error {
	ctx, stop := context.WithCancelCause(parent)
	defer stop(nil)
	j := r.journal
	tail, err := j.Tail(r.wake)
	if err != nil {
		return err
	}
	defer tail.Stop()
	go func() { stop(r.watcher.Run(ctx)) }()

	policy := j.Drain.Opened().Policy
	var syncedAt time.Time
	projectedAt := time.Now()
	projected, steered := j.Last, -1
	var work fsm.Work
	for {
		if began := time.Now(); r.orders.wanted.Swap(false) || tail.Behind(j) || began.Sub(syncedAt) >= journal.Recheck {
			if err := journal.Retry(parent, func() error { return j.Sync(parent) }); err != nil {
				return err
			}
			syncedAt, steered = began, -1
		}
		if !work.WakeAt.IsZero() && !time.Now().Before(work.WakeAt) {
			r.observe(events.Event{Type: events.TypeTick})
		}
		if err := r.commit(parent); err != nil {
			return err
		}
		if j.Drain.State().Ended() || j.Drain.Opened().Policy != policy {
			return nil
		}
		if began := time.Now(); steered != len(j.Log) {
			if steered, work = len(j.Log), j.Drain.Work(); !r.engine.MayAct {
				work.Close, work.Stop = false, nil
			}
			r.timers.start(work.Pauses)
			r.watcher.Steer(source.Orders{Work: work, Confirm: r.confirm})
			if r.orders.readAt.Store(new(syncedAt)); len(work.Open) > largeDrain {
				source.Yield(ctx, began.Add(-2*time.Millisecond))
			}
		}
		pause := r.check(ctx, work.CheckAfter)
		if projected != j.Last && time.Since(projectedAt) >= statusInterval {
			// The next turn, or the outcome, makes up for a failure.
			if r.engine.Store.PutStatus(parent, j.Drain.Verdict(), j.Last) == nil {
				projected = j.Last
			}
			projectedAt = time.Now()
		}
		if projected != j.Last {
			pause = min(pause, statusInterval)
		}
		if !work.WakeAt.IsZero() {
			pause = min(pause, time.Until(work.WakeAt))
		}
		if tail.Behind(j) {
			pause = min(pause, 10*time.Millisecond)
		}
		if !r.wake.Await(ctx, pause) {
			return context.Cause(ctx)
		}
	}
}

// commit stores what is pending. Each try takes up what has arrived since, so a check is never
// stored ahead of an observation that was already known to contradict it.
func (r *runner) commit(ctx context.Context) error {
	var batch []events.Event
	j, retrying := r.journal, false
	return journal.Retry(ctx, func() error {
		if retrying {
			if err := j.Sync(ctx); err != nil {
				return err
			}
		}
		r.mu.Lock()
		batch, r.pending, retrying = append(batch, r.pending...), nil, true
		r.mu.Unlock()
		batch = checksLast(slices.DeleteFunc(batch, r.timers.premature))
		own := len(j.Log)
		done, err := j.Append(ctx, batch, time.Now())
		batch = batch[done:]
		r.engine.announceProgress(ctx, j, own)
		return err
	})
}

// checksLast moves a check behind the other observations, and drops one that has aged.
func checksLast(batch []events.Event) []events.Event {
	var check events.Event
	batch = slices.DeleteFunc(batch, func(event events.Event) bool {
		if event.Type == events.TypeCheck {
			check = event
		}
		return event.Type == events.TypeCheck
	})
	if check.Check != nil && age(check.At) < checkShelfLife {
		batch = append(batch, check)
	}
	return batch
}

// check starts the final read if one is due, and returns how long the loop may rest.
func (r *runner) check(ctx context.Context, after int) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if after == 0 {
		r.held, r.nextCheck = 0, time.Time{}
	}
	if after == 0 || r.checking || len(r.pending) > 0 {
		return journal.Recheck
	}
	if rest := time.Until(r.nextCheck); rest > 0 {
		return rest
	}
	if rest := r.timers.beforeCheck(); rest > 0 {
		if r.nextCheck = time.Now().Add(rest); rest > maxCheckPause {
			r.pending = append(r.pending, pauseAsCheck(after, rest))
			r.wake.Raise()
		}
		return rest
	}
	r.checking = true
	go func() {
		check, heard, err := r.watcher.Check(ctx)
		check.After = after
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.checking = false; err == nil {
			r.pending = append(r.pending, events.Event{Type: events.TypeCheck, At: time.Now(), Check: &check, Heard: heard})
		}
		r.nextCheck = time.Now().Add(source.BackOff(r.held, maxCheckPause))
		r.held++
		r.wake.Raise()
	}()
	return journal.Recheck
}
