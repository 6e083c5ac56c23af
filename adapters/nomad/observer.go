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
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

const (
	readFeed = "read"
	// rereadInterval finds what sends no event, such as a purge.
	rereadInterval = time.Second
	// readSpacing bounds the load from a busy event stream.
	readSpacing        = 20 * time.Millisecond
	visibilityInterval = 30 * time.Second
)

// observer implements port.Observer for one drain.
type observer struct {
	*Adapter
	opened events.Opened
	scope  scope
	sink   port.Sink
	view   *health.View
	wake   pace.Signal
	work   atomic.Pointer[fsm.Work]
	// jobs are those with an allocation in scope, whose replacements run elsewhere.
	jobs sync.Map

	mu        pace.Mutex // held for a whole read, so that reads report in order
	target    events.TargetState
	known     map[string]events.Workload
	data      dataGate
	holds     []events.Blocker
	visibleAt time.Time
	bootedAt  map[string]time.Time
	// watching is set while the last read succeeded, so that the next shows what has changed since.
	watching bool
}

func newObserver(a *Adapter, memory fsm.Memory, sink port.Sink) *observer {
	o := &observer{
		Adapter: a, opened: memory.Opened, scope: a.scope(memory.Opened), sink: sink,
		view: health.NewView(sink, readFeed), wake: pace.NewSignal(),
		target: memory.Target, known: map[string]events.Workload{},
		data: dataGate{Adapter: a, live: map[string]bool{}, moved: map[string]bool{}},
	}
	for _, workload := range memory.Workloads {
		o.known[workload.UID], o.data.live[workload.UID] = workload, workload.Phase != events.PhaseStopped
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
	defer o.hub.subscribe(o.client, func(keys []string) {
		if keys == nil || slices.ContainsFunc(keys, o.concerns) {
			o.wake.Raise()
		}
	})()
	for {
		_, err := o.refresh(ctx, false)
		work := o.work.Load()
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
		if began := time.Now(); o.ping(ctx, host) == nil {
			o.sink(port.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
}

// hear asks the drained node's client, unless the drain has heard from it.
func (o *observer) hear(ctx context.Context) (sign events.Sign, unanswered string) {
	if !o.work.Load().Listen {
		return "", ""
	}
	switch err := o.ping(ctx, o.opened.UID); {
	case err == nil:
		return events.SignClient, ""
	case forbidden(err):
		return events.SignReadiness, ""
	}
	return "", "its client does not answer"
}

func (o *observer) FinalRead(ctx context.Context) (events.Check, error) {
	o.listen(ctx, o.work.Load())
	// The client comes first, so that the read shows whatever it has reported since it came back.
	heard, unanswered := o.hear(ctx)
	holds, err := o.refresh(ctx, true)
	return events.Check{Holds: holds, Heard: heard, Unanswered: unanswered}, err
}

// refresh reads the target, reports what it finds, and returns the gates that hold.
func (o *observer) refresh(parent context.Context, final bool) ([]events.Blocker, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := context.WithTimeout(parent, requestTimeout)
	defer cancel()
	holds, err := o.read(ctx, final)
	if o.watching = err == nil; parent.Err() == nil {
		o.view.Set(readFeed, o.explain(err))
	}
	return holds, err
}

func (o *observer) read(ctx context.Context, final bool) (holds []events.Blocker, err error) {
	if o.opened.Target.Kind.IsMachine() && (final || time.Since(o.visibleAt) > visibilityInterval) {
		if err := o.seesEverything(ctx); err != nil {
			o.visibleAt = time.Time{}
			return nil, err
		}
		o.visibleAt = time.Now()
	}
	if final {
		if holds, err = o.scope.holds(ctx); err != nil {
			return nil, err
		}
	}
	shot, err := o.scope.read(ctx, o.target)
	if err != nil {
		return nil, err
	}
	if err := o.addHostsOfPurged(ctx, &shot); err != nil {
		return nil, err
	}
	o.bootedAt = o.bootTimes(ctx, shot.allocs, o.bootedAt)
	shot.bootedAt = o.bootedAt
	var observations []events.Event
	if !o.watching {
		observations = append(observations, port.Gap()) // Nomad has no history to resume from
	}
	for _, host := range shot.hosts {
		observations = append(observations, port.Host(host))
	}
	seen, dataHolds, err := o.describeAll(ctx, &shot)
	if err != nil {
		return nil, err
	}
	// The target comes last: its closing must not count before the allocations that it closed in on.
	o.target = shot.target
	o.sink(append(append(observations, seen...), port.Target(shot.target))...)
	if !slices.Equal(dataHolds, o.holds) {
		o.holds = dataHolds
		o.sink()
	}
	var gateHolds []events.Blocker
	if final {
		gateHolds, err = o.gateHolds(ctx, shot.allocs)
	}
	return slices.Concat(holds, dataHolds, gateHolds), err
}

// addHostsOfPurged keeps a job's drain following the nodes of unproven allocations that have no record left.
func (o *observer) addHostsOfPurged(ctx context.Context, shot *snapshot) error {
	job, isJob := o.scope.(*jobScope)
	if !isJob {
		return nil
	}
	wanted := map[string]bool{}
	for _, workload := range o.known {
		if workload.Phase == events.PhaseVanished && !slices.ContainsFunc(shot.hosts, func(h events.Host) bool { return h.Name == workload.Host }) {
			wanted[workload.Host] = true
		}
	}
	hosts, err := job.hosts(ctx, wanted)
	shot.hosts = append(shot.hosts, hosts...)
	return err
}

func (o *observer) describeAll(ctx context.Context, shot *snapshot) (seen []events.Event, holds []events.Blocker, err error) {
	open := o.work.Load().Open
	var stalls []events.Event
	listed, inLog := map[string]events.Workload{}, map[string]bool{}
	for _, workload := range open {
		inLog[workload.UID] = true
	}
	for _, alloc := range shot.allocs {
		workload := describe(alloc, shot)
		if !o.opened.Policy.SkipData {
			var hold events.Blocker
			if hold, workload.Failure, err = o.data.judge(ctx, alloc, shot); err != nil {
				return nil, nil, err
			} else if hold.Reason != "" {
				holds = append(holds, hold)
			}
			if ended(alloc) && migratesData(alloc) {
				stalls = append(stalls, port.Stall(alloc.ID, hold))
			}
		}
		// Nomad keeps finished allocations for hours. Those that were over before the drain are not its business.
		if before, joined := o.known[alloc.ID]; joined || inLog[alloc.ID] || workload.Phase != events.PhaseStopped || shot.changedInDrain(alloc) {
			event := port.Workload(workload)
			if o.watching && joined && before.Phase != events.PhaseStopped && workload.Phase == events.PhaseStopped {
				event.Heard = events.SignStop
			}
			listed[alloc.ID], seen = workload, append(seen, event)
		}
		o.jobs.Store(alloc.JobID, true)
	}
	for _, workload := range open {
		if _, known := o.known[workload.UID]; !known && workload.Rev <= shot.index {
			o.known[workload.UID] = workload // another watcher's find
		}
	}
	for _, uid := range slices.Sorted(maps.Keys(o.known)) {
		if _, there := listed[uid]; !there && o.known[uid].Phase != events.PhaseStopped {
			gone := o.known[uid]
			gone.Rev, gone.Phase, gone.Detail = max(gone.Rev, shot.index), events.PhaseVanished, "it was purged before its client reported a stop"
			listed[uid], seen = gone, append(seen, port.Workload(gone))
		}
	}
	maps.Copy(o.known, listed)
	slices.SortFunc(holds, func(a, b events.Blocker) int { return strings.Compare(a.Workload, b.Workload) })
	return append(seen, stalls...), holds, nil
}

// whileOpen calls close if the last read showed a target that still needs it, and lets no read come between.
func (o *observer) whileOpen(closedBefore bool, close func(scope) error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.watching || o.target.Closed || o.target.Abandoned || closedBefore && !o.target.Closing {
		return nil // the log is about to show it
	}
	if err := close(o.scope); err != nil {
		o.view.Set(readFeed, o.explain(err))
		return err
	}
	// Said at once, so that a target which is reopened before the next read still cancels the drain.
	o.target.Closing = true
	o.sink(port.Target(o.target))
	o.wake.Raise()
	return nil
}
