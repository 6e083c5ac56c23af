package nomad

import (
	"context"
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

	// mu guards the rest. It is held for a whole read, so that reads report in order.
	mu     pace.Mutex
	target events.TargetState
	// known holds the workloads of the drain, by UID, as they were last reported.
	known  map[string]events.Workload
	copies copies
	causes causes
	// visibleAt is when the token was last found to see every namespace.
	visibleAt time.Time
	bootedAt  map[string]time.Time
	// watching is set while the last read succeeded, so that the next shows what has changed since.
	watching bool
}

func newObserver(a *Adapter, memory fsm.Memory, sink port.Sink) *observer {
	o := &observer{
		adapter: a,
		opened:  memory.Opened,
		scope:   a.scope(memory.Opened),
		sink:    sink,
		view:    health.NewView(sink, readSource),
		wake:    pace.NewSignal(),
		target:  memory.Target,
		known:   map[string]events.Workload{},
		causes:  causes{},
		copies:  copies{adapter: a, live: map[string]bool{}, final: map[string]*events.Copy{}},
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
	unsubscribe := o.adapter.stream.subscribe(o.adapter.client, o.wakeFor)
	defer unsubscribe()
	for {
		o.poll(ctx)
		if !pace.Pause(ctx, readSpacing) || !o.wake.Await(ctx, rereadInterval) {
			return
		}
	}
}

func (o *observer) wakeFor(keys []string) {
	if keys == nil || slices.ContainsFunc(keys, o.concerns) {
		o.wake.Raise()
	}
}

func (o *observer) poll(ctx context.Context) {
	work := o.work.Load()
	gates, err := o.refresh(ctx, purpose{withGates: work.Gated})
	if err == nil && work.Gated {
		o.sink(port.Gates(gates))
	}
	if err == nil && work.Stale {
		o.view.Reassert()
	}
	o.reportHeartbeats(ctx, work.Heartbeats)
}

func (o *observer) reportHeartbeats(ctx context.Context, hosts []string) {
	for _, host := range hosts {
		began := time.Now()
		if err := o.adapter.ping(ctx, host); err == nil {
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
	o.reportHeartbeats(ctx, work.Heartbeats)
	var check events.Check
	if work.Listen {
		// The client comes first, so that the read shows whatever it has reported since it came back.
		check.Heard, check.Unanswered = o.hear(ctx)
	}
	gates, err := o.refresh(ctx, purpose{final: true, withGates: true})
	if err != nil {
		return check, err
	}
	check.Gates = &gates
	if shot := o.last.Load(); shot.node != nil {
		check.Return = o.adapter.returnOf(ctx, shot.node, shot.allocs)
		check.HistoryCut = check.Return == nil && o.adapter.mayHideAbsence(shot.node)
	}
	isBack := check.Return != nil && !check.Return.At.IsZero()
	if isBack && !work.Listen {
		check.Heard, check.Unanswered = o.hear(ctx) // only a client that has stayed can have ended its tasks
	}
	return check, nil
}

// purpose is what a read is for.
type purpose struct{ final, withGates bool }

// refresh reads the target, reports what it finds, and returns the gates' facts if they are asked for.
func (o *observer) refresh(parent context.Context, purpose purpose) (events.Gates, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := pace.Within(parent, requestTimeout)
	defer cancel()
	gates, err := o.read(ctx, purpose)
	o.watching = err == nil
	if parent.Err() == nil {
		o.view.Set(readSource, o.adapter.explain(err))
	}
	return gates, err
}

func (o *observer) read(ctx context.Context, purpose purpose) (gates events.Gates, err error) {
	if err := o.checkVisibility(ctx, purpose); err != nil {
		return gates, err
	}
	if purpose.withGates {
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
	if err := o.report(ctx, &shot); err != nil {
		return gates, err
	}
	if purpose.withGates {
		err = o.addGateFacts(ctx, &shot, &gates)
	}
	return gates, err
}

// checkVisibility fails if the token could hide some of a node's allocations.
func (o *observer) checkVisibility(ctx context.Context, purpose purpose) error {
	due := purpose.final || time.Since(o.visibleAt) > visibilityInterval
	if !due || !o.opened.Target.Kind.IsMachine() {
		return nil
	}
	if err := o.adapter.seesEverything(ctx); err != nil {
		o.visibleAt = time.Time{}
		return err
	}
	o.visibleAt = time.Now()
	return nil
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

func (o *observer) report(ctx context.Context, shot *snapshot) error {
	workloads, err := o.describeAll(ctx, shot)
	if err != nil {
		return err
	}
	var observations []events.Event
	if !o.watching {
		observations = append(observations, port.Gap()) // Nomad has no history to resume from
	}
	for _, host := range shot.hosts {
		observations = append(observations, port.Host(host))
	}
	observations = append(observations, workloads...)
	// The target comes last: its closing must not count before the allocations that it closed in on.
	observations = append(observations, port.Target(shot.target))
	o.target = shot.target
	o.sink(observations...)
	return nil
}

// whileOpen calls close if the last read showed a target that still needs it, and lets no read come between.
func (o *observer) whileOpen(closedBefore bool, close func() error) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	reopened := closedBefore && !o.target.Closing
	needsClosing := !o.target.Closed && !o.target.Abandoned && !reopened
	if !o.watching || !needsClosing {
		return nil // the log is about to show it
	}
	if err := close(); err != nil {
		o.view.Set(readSource, o.adapter.explain(err))
		return err
	}
	// Said at once, so that a target which is reopened before the next read still cancels the drain.
	o.target.Closing = true
	o.sink(port.Target(o.target))
	o.wake.Raise()
	return nil
}
