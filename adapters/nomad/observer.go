package nomad

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	readSource = "read"
	// rereadInterval finds what sends no event, such as a purge.
	rereadInterval = time.Second
	// readSpacing bounds the load from a busy event stream.
	readSpacing        = 20 * time.Millisecond
	visibilityInterval = 30 * time.Second
)

// observer implements port.Observer for one drain.
type observer struct {
	adapter *Adapter
	opened  events.Opened
	scope   scope
	sink    port.Sink
	view    *health.View
	wake    pace.Signal
	work    atomic.Pointer[fsm.Work]
	last    atomic.Pointer[snapshot]
	// jobs are those with an allocation in scope, whose replacements run elsewhere.
	jobs sync.Map

	mu        pace.Mutex // held for a whole read, so that reads report in order
	target    events.TargetState
	known     map[string]events.Workload
	copies    copies
	visibleAt time.Time
	bootedAt  map[string]time.Time
	// watching is set while the last read succeeded, so that the next shows what has changed since.
	watching bool
}

func newObserver(a *Adapter, memory fsm.Memory, sink port.Sink) *observer {
	o := &observer{
		adapter: a, opened: memory.Opened, scope: a.scope(memory.Opened), sink: sink,
		view: health.NewView(sink, readSource), wake: pace.NewSignal(),
		target: memory.Target, known: map[string]events.Workload{},
		copies: copies{adapter: a, live: map[string]bool{}, final: map[string]*events.Copy{}},
	}
	for _, workload := range memory.Workloads {
		o.known[workload.UID] = workload
		o.copies.live[workload.UID] = workload.Phase != events.PhaseStopped
	}
	o.work.Store(&fsm.Work{})
	return o
}

func (o *observer) Steer(work fsm.Work) { o.work.Store(&work) }

func (o *observer) concerns(key string) bool {
	_, inScope := o.jobs.Load(key)
	return inScope || key == o.opened.Target.Name || strings.HasPrefix(key, o.opened.Target.Name+"/")
}

func (o *observer) Observe(ctx context.Context) {
	defer o.adapter.stream.subscribe(o.adapter.client, func(keys []string) {
		if keys == nil || slices.ContainsFunc(keys, o.concerns) {
			o.wake.Raise()
		}
	})()
	for {
		work := o.work.Load()
		gates, err := o.refresh(ctx, false, work.Gated)
		if err == nil && work.Gated {
			o.sink(port.Gates(gates))
		}
		if err == nil && work.Stale {
			o.view.Reassert()
		}
		o.listen(ctx, work)
		if !pace.Pause(ctx, readSpacing) || !o.wake.Await(ctx, rereadInterval) {
			return
		}
	}
}

func (o *observer) listen(ctx context.Context, work *fsm.Work) {
	for _, host := range work.Heartbeats {
		if began := time.Now(); o.adapter.ping(ctx, host) == nil {
			o.sink(port.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
}

// hear asks the drained node's client for a sign of life.
func (o *observer) hear(ctx context.Context) (sign events.Sign, unanswered string) {
	err := o.adapter.ping(ctx, o.opened.UID)
	switch {
	case err == nil:
		return events.SignClient, ""
	case forbidden(err):
		return events.SignReadiness, ""
	}
	return "", "its client does not answer"
}

func (o *observer) FinalRead(ctx context.Context) (events.Check, error) {
	work := o.work.Load()
	o.listen(ctx, work)
	var check events.Check
	if work.Listen {
		// The client comes first, so that the read shows whatever it has reported since it came back.
		check.Heard, check.Unanswered = o.hear(ctx)
	}
	gates, err := o.refresh(ctx, true, true)
	if err != nil {
		return check, err
	}
	check.Gates = &gates
	if shot := o.last.Load(); shot.node != nil {
		check.Return = o.adapter.returnOf(ctx, shot.node, shot.allocs)
	}
	isBack := check.Return != nil && !check.Return.At.IsZero()
	if isBack && !work.Listen {
		check.Heard, check.Unanswered = o.hear(ctx) // only a client that has stayed can have ended its tasks
	}
	return check, nil
}

// refresh reads the target, reports what it finds, and returns the gates' facts if they are asked for.
func (o *observer) refresh(parent context.Context, final, withGates bool) (events.Gates, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := pace.Within(parent, requestTimeout)
	defer cancel()
	gates, err := o.read(ctx, final, withGates)
	o.watching = err == nil
	if parent.Err() == nil {
		o.view.Set(readSource, o.adapter.explain(err))
	}
	return gates, err
}

func (o *observer) read(ctx context.Context, final, withGates bool) (gates events.Gates, err error) {
	if o.opened.Target.Kind.IsMachine() && (final || time.Since(o.visibleAt) > visibilityInterval) {
		if err := o.adapter.seesEverything(ctx); err != nil {
			o.visibleAt = time.Time{}
			return gates, err
		}
		o.visibleAt = time.Now()
	}
	if withGates {
		gates, err = o.scope.pending(ctx)
		if err != nil {
			return gates, err
		}
	}
	shot, err := o.scope.read(ctx, o.recall())
	if err != nil {
		return gates, err
	}
	o.bootedAt = o.adapter.bootTimes(ctx, shot.allocs, o.bootedAt)
	shot.bootedAt = o.bootedAt
	o.last.Store(&shot)
	var observations []events.Event
	if !o.watching {
		observations = append(observations, port.Gap()) // Nomad has no history to resume from
	}
	for _, host := range shot.hosts {
		observations = append(observations, port.Host(host))
	}
	seen, err := o.describeAll(ctx, &shot)
	if err != nil {
		return gates, err
	}
	// The target comes last: its closing must not count before the allocations that it closed in on.
	o.target = shot.target
	o.sink(append(append(observations, seen...), port.Target(shot.target))...)
	if withGates {
		err = o.addGateFacts(ctx, &shot, &gates)
	}
	return gates, err
}

func (o *observer) recall() recalled {
	last := recalled{target: o.target}
	if logged := o.work.Load().Target; logged.Tool == toolAllclear && last.target.Tool != toolAllclear {
		last.target = logged // only another observer saw Nomad's drain while it still bore this drain's ID
	}
	for _, workload := range o.known {
		if workload.Phase != events.PhaseStopped {
			last.hosts = append(last.hosts, workload.Host)
		}
	}
	return last
}

func (o *observer) describeAll(ctx context.Context, shot *snapshot) (seen []events.Event, err error) {
	work := o.work.Load()
	logged := slices.Concat(work.Open, work.Proven)
	listed := map[string]events.Workload{}
	inLog := map[string]bool{}
	for _, workload := range logged {
		inLog[workload.UID] = true
	}
	for _, alloc := range shot.allocs {
		workload := describe(alloc, shot)
		if before, joined := o.known[alloc.ID]; joined { // a job's drain reads today's job, which may be purged or changed
			workload.Grace = max(workload.Grace, before.Grace)
			workload.Volumes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(workload.Volumes, before.Volumes))))
		}
		if !o.opened.Policy.SkipData {
			workload.Copy, err = o.copies.of(ctx, alloc, shot)
			if err != nil {
				return nil, err
			}
		}
		// Nomad keeps finished allocations for hours. Those that were over before the drain are not its business.
		if before, joined := o.known[alloc.ID]; joined || inLog[alloc.ID] || workload.Phase != events.PhaseStopped || shot.changedInDrain(alloc) || underWay(workload.Copy) {
			event := port.Workload(workload)
			if o.watching && joined && before.Phase != events.PhaseStopped && workload.Phase == events.PhaseStopped {
				event.Heard = events.SignStop
			}
			listed[alloc.ID] = workload
			seen = append(seen, event)
			if shot.node != nil && before.Phase == events.PhaseRunning && workload.Phase != before.Phase && o.adapter.leftNone(ctx, alloc) {
				seen = append(seen, port.Outage(alloc.ID))
			}
		}
		o.jobs.Store(alloc.JobID, true)
	}
	for _, workload := range logged {
		if _, known := o.known[workload.UID]; !known && workload.Rev <= shot.index {
			o.known[workload.UID] = workload // another watcher's find
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(o.known)) {
		gone := o.known[uid]
		if _, there := listed[uid]; there || gone.Phase == events.PhaseStopped && !underWay(gone.Copy) {
			continue
		}
		gone.Rev = max(gone.Rev, shot.index)
		if gone.Phase != events.PhaseStopped && !gone.Untracked {
			gone.Detail = "it was purged before its client reported a stop"
		}
		if gone.Phase != events.PhaseStopped {
			gone.Phase = events.PhaseVanished
		}
		if underWay(gone.Copy) {
			fact, err := o.copies.read(ctx, gone.Namespace, gone.Copy.Replacement, shot.node)
			gone.Copy = &fact
			if err != nil {
				return nil, err
			}
		}
		listed[uid] = gone
		seen = append(seen, port.Workload(gone))
	}
	maps.Copy(o.known, listed)
	return seen, nil
}

// whileOpen calls close if the last read showed a target that still needs it, and lets no read come between.
func (o *observer) whileOpen(closedBefore bool, close func(scope) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.watching || o.target.Closed || o.target.Abandoned || closedBefore && !o.target.Closing {
		return nil // the log is about to show it
	}
	if err := close(o.scope); err != nil {
		o.view.Set(readSource, o.adapter.explain(err))
		return err
	}
	// Said at once, so that a target which is reopened before the next read still cancels the drain.
	o.target.Closing = true
	o.sink(port.Target(o.target))
	o.wake.Raise()
	return nil
}
