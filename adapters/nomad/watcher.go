package nomad

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/source"
)

const (
	readFeed = "read"
	// rereadInterval finds what sends no event, such as a purge.
	rereadInterval = time.Second
	// readSpacing bounds the load from a busy event stream.
	readSpacing        = 20 * time.Millisecond
	visibilityInterval = 30 * time.Second
)

// watcher implements source.Watcher for one drain.
type watcher struct {
	*Adapter
	opened events.Opened
	scope  scope
	sink   source.Sink
	view   *source.View
	wake   source.Signal
	orders atomic.Pointer[source.Orders]
	// jobs are those with an allocation in scope, whose replacements run elsewhere.
	jobs sync.Map

	mu        sync.Mutex // held for a whole read, so that reads report in order
	target    events.TargetState
	known     map[string]events.Workload
	data      dataGate
	holds     []events.Blocker
	visibleAt time.Time
	bootedAt  map[string]time.Time
	closedIt  bool
	// watching is set while the last read succeeded, so that the next shows what has changed since.
	watching bool
}

func newWatcher(a *Adapter, memory fsm.Memory, sink source.Sink) *watcher {
	w := &watcher{
		Adapter: a, opened: memory.Opened, scope: a.scope(memory.Opened), sink: sink,
		view: source.NewView(sink, readFeed), wake: source.NewSignal(),
		target: memory.Target, known: map[string]events.Workload{},
		data: dataGate{Adapter: a, live: map[string]bool{}, moved: map[string]bool{}},
	}
	for _, workload := range memory.Workloads {
		w.known[workload.UID], w.data.live[workload.UID] = workload, workload.Phase != events.PhaseStopped
	}
	w.orders.Store(&source.Orders{})
	return w
}

func (w *watcher) Steer(orders source.Orders) {
	if w.orders.Store(&orders); orders.Close {
		w.wake.Raise()
	}
}

func (w *watcher) concerns(key string) bool {
	_, inScope := w.jobs.Load(key)
	return inScope || key == w.opened.Target.Name || strings.HasPrefix(key, w.opened.Target.Name+"/")
}

func (w *watcher) Run(ctx context.Context) error {
	defer w.hub.subscribe(w.client, func(keys []string) {
		if keys == nil || slices.ContainsFunc(keys, w.concerns) {
			w.wake.Raise()
		}
	})()
	for {
		_, err := w.refresh(ctx, false)
		work := w.orders.Load()
		if err == nil && work.Close {
			if err := w.close(ctx); forbidden(err) {
				return w.explain(err)
			}
		}
		if err == nil && work.Stale {
			w.view.Reassert()
		}
		w.listen(ctx, work)
		if !source.Pause(ctx, readSpacing) || !w.wake.Await(ctx, rereadInterval) {
			return nil
		}
	}
}

func (w *watcher) close(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.target.Closed || w.target.Abandoned || w.closedIt && !w.target.Closing {
		return nil // the log is about to show it
	}
	if w.target, err = w.scope.close(ctx, w.target, w.orders.Load().Confirm); err != nil {
		w.sink(source.Target(w.target)) // it may hold the receipt for the part that was done
		w.view.Set(readFeed, w.explain(err))
		return err
	}
	// Said at once, so that a target which is reopened before the next read still cancels the drain.
	w.closedIt, w.target.Closing = true, true
	w.sink(source.Target(w.target))
	w.wake.Raise()
	return nil
}

func (w *watcher) listen(ctx context.Context, work *source.Orders) {
	for _, host := range work.Heartbeats {
		if began := time.Now(); w.ping(ctx, host) == nil {
			w.sink(source.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
}

// hear asks the drained node's client, unless the drain has heard from it.
func (w *watcher) hear(ctx context.Context) (sign events.Sign, unanswered string) {
	if !w.orders.Load().Listen {
		return "", ""
	}
	switch err := w.ping(ctx, w.opened.UID); {
	case err == nil:
		return events.SignClient, ""
	case forbidden(err):
		return events.SignReadiness, ""
	}
	return "", "its client does not answer"
}

func (w *watcher) Check(ctx context.Context) (events.Check, events.Sign, error) {
	w.listen(ctx, w.orders.Load())
	// The client comes first, so that the read shows whatever it has reported since it came back.
	heard, unanswered := w.hear(ctx)
	holds, err := w.refresh(ctx, true)
	return events.Check{Holds: holds, Unanswered: unanswered}, heard, err
}

// refresh reads the target, reports what it finds, and returns the gates that hold.
func (w *watcher) refresh(parent context.Context, final bool) ([]events.Blocker, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ctx, cancel := context.WithTimeout(parent, requestTimeout)
	defer cancel()
	holds, err := w.read(ctx, final)
	if w.watching = err == nil; parent.Err() == nil {
		w.view.Set(readFeed, w.explain(err))
	}
	return holds, err
}

func (w *watcher) read(ctx context.Context, final bool) (holds []events.Blocker, err error) {
	if w.opened.Target.Kind.IsMachine() && (final || time.Since(w.visibleAt) > visibilityInterval) {
		if err := w.seesEverything(ctx); err != nil {
			w.visibleAt = time.Time{}
			return nil, err
		}
		w.visibleAt = time.Now()
	}
	if final {
		if holds, err = w.scope.holds(ctx); err != nil {
			return nil, err
		}
	}
	shot, err := w.scope.read(ctx, w.target)
	if err != nil {
		return nil, err
	}
	w.bootedAt = w.bootTimes(ctx, shot.allocs, w.bootedAt)
	shot.bootedAt = w.bootedAt
	var observations []events.Event
	if !w.watching {
		observations = append(observations, source.Gap()) // Nomad has no history to resume from
	}
	for _, host := range shot.hosts {
		observations = append(observations, source.Host(host))
	}
	seen, dataHolds, err := w.describeAll(ctx, &shot)
	if err != nil {
		return nil, err
	}
	// The target comes last: its closing must not count before the allocations that it closed in on.
	w.target = shot.target
	w.sink(append(append(observations, seen...), source.Target(shot.target))...)
	if !slices.Equal(dataHolds, w.holds) {
		w.holds = dataHolds
		w.sink()
	}
	var gateHolds []events.Blocker
	if final {
		gateHolds, err = w.gateHolds(ctx, shot.allocs)
	}
	return slices.Concat(holds, dataHolds, gateHolds), err
}

func (w *watcher) describeAll(ctx context.Context, shot *snapshot) (seen []events.Event, holds []events.Blocker, err error) {
	open := w.orders.Load().Open
	var stalls []events.Event
	listed, inLog := map[string]events.Workload{}, map[string]bool{}
	for _, workload := range open {
		inLog[workload.UID] = true
	}
	for _, alloc := range shot.allocs {
		workload := describe(alloc, shot)
		if !w.opened.Policy.SkipData {
			var hold events.Blocker
			if hold, workload.Failure, err = w.data.judge(ctx, alloc, shot); err != nil {
				return nil, nil, err
			} else if hold.Reason != "" {
				holds = append(holds, hold)
			}
			if ended(alloc) && migratesData(alloc) {
				stalls = append(stalls, source.Stall(alloc.ID, hold))
			}
		}
		// Nomad keeps finished allocations for hours. Those that were over before the drain are not its business.
		if before, joined := w.known[alloc.ID]; joined || inLog[alloc.ID] || workload.Phase != events.PhaseStopped || shot.changedInDrain(alloc) {
			event := source.Workload(workload)
			if w.watching && joined && before.Phase != events.PhaseStopped && workload.Phase == events.PhaseStopped {
				event.Heard = events.SignStop
			}
			listed[alloc.ID], seen = workload, append(seen, event)
		}
		w.jobs.Store(alloc.JobID, true)
	}
	for _, workload := range open {
		if _, known := w.known[workload.UID]; !known && workload.Rev <= shot.index {
			w.known[workload.UID] = workload // another watcher's find
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(w.known)) {
		if _, there := listed[uid]; !there && w.known[uid].Phase != events.PhaseStopped {
			gone := w.known[uid]
			gone.Rev, gone.Phase, gone.Detail = max(gone.Rev, shot.index), events.PhaseVanished, "it was purged before its client reported a stop"
			listed[uid], seen = gone, append(seen, source.Workload(gone))
		}
	}
	maps.Copy(w.known, listed)
	slices.SortFunc(holds, func(a, b events.Blocker) int { return strings.Compare(a.Workload, b.Workload) })
	return append(seen, stalls...), holds, nil
}
