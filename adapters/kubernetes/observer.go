package kubernetes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/fleet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/gates"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubelet"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// The sources of an observer's view, beside the target's.
const (
	podSource       = "pods"
	serverSource    = "server"
	finalReadSource = "final read"
)

// observer implements port.Observer for one drain, by joining the parts that each watch one thing.
type observer struct {
	cluster *watching.Cluster
	// fleet is nil outside a service.
	fleet    *fleet.Cache
	target   targets.Observed
	tracker  *pods.Tracker
	pods     *pods.Watch
	kubelets *kubelet.Monitor
	gates    *gates.Reader
	view     *health.View
	// outages is nil for a workload's drain, which is meant to leave no replica.
	outages *replicas.Outages
	gentle  bool
	sink    port.Sink
	// blamesBudgets is set where another tool evicts, so that no refusal says what holds a pod.
	blamesBudgets bool
	explainer     explainer
	// changed tells the actor that Prepared or Target may have changed.
	changed func()

	work atomic.Pointer[fsm.Work]
	// Each loop has its own signal that the work has changed.
	steered, replicasSteered, outagesSteered pace.Signal
	// prepared is set once the gates have their first facts, and informed once the owners' are reported.
	prepared, informed atomic.Bool

	mu    sync.Mutex
	state events.TargetState
}

func newObserver(a *Adapter, target targets.Target, memory fsm.Memory, sink port.Sink) *observer {
	tracker := pods.NewTracker(memory, sink)
	o := &observer{
		cluster:         a.cluster,
		fleet:           a.fleet.Load(),
		target:          target,
		tracker:         tracker,
		pods:            pods.NewWatch(a.cluster, target, tracker, memory.Position),
		kubelets:        kubelet.NewMonitor(a.kubelets, memory, tracker, sink),
		gates:           gates.NewReader(a.cluster, memory, target, tracker),
		view:            health.NewView(tracker.Stamp, podSource, targets.Source),
		gentle:          fsm.IsGentle(memory.Opened.Policy),
		sink:            sink,
		blamesBudgets:   target.Evicts() && !memory.Opened.Policy.Act,
		explainer:       explainer{sink: sink},
		steered:         pace.NewSignal(),
		replicasSteered: pace.NewSignal(),
		outagesSteered:  pace.NewSignal(),
	}
	o.pods.Introduce = o.kubelets.Introduce
	if target.Evicts() {
		o.outages = &replicas.Outages{Cluster: a.cluster, Tracker: tracker, Gentle: o.gentle, Ready: a.fleet.Load().Ready}
	}
	o.work.Store(&fsm.Work{})
	return o
}

func (o *observer) Steer(work fsm.Work) {
	o.work.Store(&work)
	o.steered.Raise()
	o.replicasSteered.Raise()
	o.outagesSteered.Raise()
	o.kubelets.Steer(work)
	o.gates.Steer(work)
}

func (o *observer) Observe(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	unsubscribe := o.cluster.Probe.Subscribe(o.health(serverSource))
	defer unsubscribe()
	listed := make(chan struct{})
	loops.Go(func() { o.target.Follow(ctx, targets.Reporter{Report: o.ReportTarget, Health: o.health, Pods: o.pods}) })
	loops.Go(func() { o.pods.Run(ctx, o.health(podSource)) })
	loops.Go(func() { o.kubelets.Run(ctx, listed) })
	loops.Go(func() { o.gates.Follow(ctx, o.sink) })
	if o.gentle {
		loops.Go(func() {
			replicas.Follow(ctx, o.cluster, o.fleet, o.tracker, o.work.Load, o.replicasSteered, o.sink, o.markInformed)
		})
	}
	if o.outages != nil {
		loops.Go(func() { o.followOutages(ctx) })
	}
	o.followWork(ctx, listed)
}

func (o *observer) markInformed() {
	already := o.informed.Swap(true)
	if !already {
		o.changed()
	}
}

func (o *observer) followOutages(ctx context.Context) {
	for o.outagesSteered.Await(ctx, time.Minute) {
		o.outages.Report(ctx, o.sink)
		pace.Pause(ctx, 50*time.Millisecond) // evictions come in bursts, which can share a read
	}
}

// followWork keeps the observer in step with the log, while its view is fresh. It closes listed the first time.
func (o *observer) followWork(ctx context.Context, listed chan<- struct{}) {
	budgets := o.cluster.BudgetCaches.View(func(*pods.Budget, bool) { o.steered.Raise() })
	defer budgets.Close()
	advised := false
	for o.steered.Await(ctx, time.Second) {
		work := o.work.Load()
		if work.CheckAfter == 0 {
			o.view.Set(finalReadSource, nil)
		}
		if o.view.Fault(finalReadSource) != nil {
			continue
		}
		if !o.prepared.Load() {
			close(listed)
			o.gates.Prepare(ctx)
			o.prepared.Store(true)
			o.changed()
		}
		if work.Stale {
			o.view.Reassert()
		}
		o.tracker.Adopt(work)
		if advice := o.target.Advice(); advice != "" || advised {
			advised = advice != ""
			o.advise(work, advice)
		}
		o.blameBudgets(ctx, work, budgets)
	}
}

func (o *observer) health(source string) func(error) {
	return func(fault error) {
		o.view.Set(source, fault)
		o.steered.Raise()
		o.changed()
	}
}

func (o *observer) Prepared() bool { return o.prepared.Load() && o.view.Fault(finalReadSource) == nil }

func (o *observer) Informed() bool { return !o.gentle || o.informed.Load() }

func (o *observer) Target() events.TargetState {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.state
}

func (o *observer) ReportTarget(observations ...events.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, event := range observations {
		if event.Target != nil && event.Target.Rev >= o.state.Rev {
			o.state = *event.Target
		}
	}
	o.sink(observations...)
	o.changed()
}

// advise explains the running pods, or with no advice takes that back.
func (o *observer) advise(work *fsm.Work, advice string) {
	var blocker events.Blocker
	if advice != "" {
		blocker = events.Blocker{Reason: events.ReasonRunning, Message: advice}
	}
	for _, workload := range work.Open {
		o.explainer.explain(workload.UID, blocker)
	}
}

func (o *observer) blameBudgets(ctx context.Context, work *fsm.Work, view *watching.View[*pods.Budget]) {
	state := o.Target()
	if !o.blamesBudgets || !state.Closed || state.Abandoned {
		return
	}
	for _, w := range work.Open {
		if w.Phase != events.PhaseRunning {
			continue
		}
		budgets, err := view.List(watching.Scope{Namespace: w.Namespace})
		if err != nil {
			continue
		}
		pod, _ := o.tracker.Get(w.UID)
		o.explainer.explain(w.UID, pods.BudgetBlocker(budgets, pod, replicas.Inquiry(ctx, o.cluster, o.gentle)))
	}
}

func (o *observer) FinalRead(ctx context.Context) (events.Check, error) {
	if err := o.view.Fault(finalReadSource); err != nil {
		return events.Check{}, err
	}
	check, err := o.finalRead(ctx)
	if ctx.Err() == nil {
		o.view.Set(finalReadSource, kubeapi.Explain(err))
	}
	return check, err
}

// finalRead goes in an order that lets nothing slip between two of its reads.
func (o *observer) finalRead(ctx context.Context) (check events.Check, err error) {
	// The kubelet comes first, so that the list can tell its orphans from pods that are merely new.
	answer := o.kubelets.Ask(ctx)
	if err := answer.Throttled(); err != nil {
		return check, err
	}
	check.Heard = o.kubelets.Describe(ctx, answer, &check)
	if err := o.pods.AwaitBacklog(ctx); err != nil {
		return check, err
	}
	o.tracker.Adopt(o.work.Load())
	if o.outages != nil {
		o.outages.Report(ctx, o.sink)
	}
	facts, err := o.gates.Read(ctx)
	check.Gates = &facts
	if err != nil {
		return check, err
	}
	// The target comes before the pods, so that the list holds every pod made while it was open.
	observations, err := o.target.Read(ctx)
	if err != nil {
		return check, err
	}
	o.ReportTarget(observations...)
	if err := o.pods.List(ctx); err != nil {
		return check, err
	}
	o.kubelets.ReportOrphans(ctx, answer)
	return check, nil
}
