package kubernetes

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/internal/health"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

// The feeds of a watcher's view.
const (
	podFeed    = "pods"
	targetFeed = "target"
	serverFeed = "server"
	checkFeed  = "check"
)

// replayTime is what a resumed watch gets to deliver its backlog. The protocol does not mark the end.
const replayTime = 300 * time.Millisecond

// replayPatience is how long a pod that only the log knows waits for that backlog to explain it.
const replayPatience = 10 * replayTime

// watcher implements port.Watcher for one drain.
type watcher struct {
	adapter *Adapter
	memory  fsm.Memory
	scope   scope
	sink    port.Sink
	view    *health.View
	tracker *tracker
	agents  *agents
	volumes *volumeGate

	orders   atomic.Pointer[fsm.Work]
	intend   atomic.Pointer[port.Intend]
	steered  pace.Signal
	listedAt atomic.Pointer[time.Time]
	advised  bool

	mu     sync.Mutex
	target events.TargetState // as this watcher last saw it, which the log may not have yet
	// behind is set while the pod watch has a backlog to replay once it connects.
	behind     bool
	caughtUpAt time.Time
}

// Watch implements port.Cluster.
func (a *Adapter) Watch(memory fsm.Memory, sink port.Sink) port.Watcher {
	return port.Watch(a, memory, sink)
}

func (w *watcher) Act(ctx context.Context, intend port.Intend) error {
	w.intend.Store(&intend)
	w.steered.Raise()
	<-ctx.Done()
	return nil
}

// Attach implements port.Cluster.
func (a *Adapter) Attach(memory fsm.Memory, sink port.Sink) (port.Observer, port.Actor, error) {
	var err error
	w := &watcher{adapter: a, memory: memory, sink: sink, tracker: newTracker(memory, sink), steered: pace.NewSignal()}
	w.scope, err = a.scope(memory)
	w.view = health.NewView(w.tracker.stamp, podFeed, targetFeed)
	w.agents, w.behind = newAgents(w), memory.Position > 0
	w.volumes = &volumeGate{watcher: w, volumes: map[string]string{}}
	w.orders.Store(&fsm.Work{})
	return w, w, err
}

func (w *watcher) Steer(orders fsm.Work) {
	w.orders.Store(&orders)
	w.steered.Raise()
	w.agents.steered.Raise()
}

func (w *watcher) Observe(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	defer w.adapter.pulse.subscribe(w.adapter.client, w.health(serverFeed))()
	loops.Go(func() { w.scope.follow(ctx, w) })
	loops.Go(func() {
		feed[*corev1.Pod]{
			lister: w.pods(), from: w.memory.Position, list: w.listPods, health: w.health(podFeed),
			changed: func(pod *corev1.Pod, deleted bool) error { return w.seePod(ctx, pod, deleted, true) },
		}.run(ctx)
	})
	loops.Go(func() { w.agents.survey(ctx) })
	loops.Go(func() { w.agents.askKubelets(ctx) })
	loops.Go(func() { w.agents.listenForHeartbeats(ctx) })
	loops.Go(func() { w.agents.lookAtHosts(ctx) })
	w.act(ctx)
}

func (w *watcher) health(feed string) func(error) {
	return func(fault error) {
		if feed == podFeed {
			w.mu.Lock()
			if w.behind && fault == nil {
				w.caughtUpAt = time.Now().Add(replayTime)
			}
			w.behind = fault != nil
			w.mu.Unlock()
		}
		w.view.Set(feed, fault)
		w.steered.Raise()
	}
}

func (w *watcher) reportTarget(observations ...events.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, event := range observations {
		if event.Target != nil && event.Target.Rev >= w.target.Rev {
			w.target = *event.Target
		}
	}
	w.sink(observations...)
}

func (w *watcher) closed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.target.Closed && !w.target.Abandoned
}

func (w *watcher) pods() lister[*corev1.Pod] {
	namespace, fieldSelector := w.scope.pods()
	return listerOf[*corev1.Pod](w.adapter.client.CoreV1().Pods(namespace), fieldSelector)
}

func (w *watcher) seePod(ctx context.Context, pod *corev1.Pod, deleted, watched bool) error {
	if _, joined := w.tracker.get(string(pod.UID)); !joined {
		if admitted, err := w.scope.admits(ctx, pod); !admitted {
			return err
		}
	}
	w.tracker.see(pod, deleted, watched)
	return nil
}

func (w *watcher) listPods(ctx context.Context, gap bool) (uint64, error) {
	listed := map[string]bool{}
	rev, err := w.pods().each(ctx, func(pod *corev1.Pod) error {
		listed[string(pod.UID)] = true
		return w.seePod(ctx, pod, false, false)
	})
	if pods, fixes := w.scope.(*podScope); fixes && err == nil {
		pods.listed()
	}
	if err == nil {
		w.listedAt.Store(new(time.Now()))
		w.tracker.listed(listed, rev, gap)
	}
	return rev, err
}

// awaitPodWatch returns once the pod watch has shown all that happened before now. Tools delete a node
// right after its last pod, and the two watches are not ordered.
func (w *watcher) awaitPodWatch(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute) // a watch that has died without a word
	defer cancel()
	for _, err := w.listPods(ctx, false); err != nil && pace.Pause(ctx, maxRetryPause); {
		_, err = w.listPods(ctx, false)
	}
	for began := time.Now(); w.tracker.awaitsWatch() && pace.Pause(ctx, 20*time.Millisecond); {
		if time.Since(began) > replayPatience {
			w.tracker.giveUp()
		}
	}
}

// act carries out the drain's work, and only on a target that this watcher itself sees as closed.
func (w *watcher) act(ctx context.Context) {
	evictor := newEvictor(w)
	defer evictor.stop()
	for closedIt, claimsRead, peersCounted := false, false, false; ; {
		work := w.orders.Load()
		fresh := w.view.Fault(checkFeed) == nil
		if work.CheckAfter == 0 {
			w.view.Set(checkFeed, nil)
		}
		if fresh && work.Stale {
			w.view.Reassert()
		}
		if fresh {
			w.tracker.adopt(work.Open)
			if time.Since(*w.listedAt.Load()) > replayPatience {
				w.tracker.giveUp()
			}
		}
		if fresh && work.Close && !closedIt && w.intend.Load() != nil {
			closedIt = w.close(ctx)
		}
		if fresh && !w.tracker.rules.SkipVolumes && !claimsRead && len(work.Open) > 0 {
			claimsRead = true
			patience, cancel := context.WithTimeout(ctx, contactTimeout)
			_ = w.volumes.resolve(patience, work.Open) // the gate tries again, and reports the fault
			cancel()
		}
		if fresh && w.tracker.rules.WaitReplacements && !peersCounted && len(work.Open) > 0 {
			peersCounted = true
			w.countPeers(ctx)
		}
		if workload, ok := w.scope.(*workloadScope); ok {
			w.advise(work, workload.advice())
		} else {
			evictor.steer(ctx, work, fresh && w.closed())
		}
		if !w.steered.Await(ctx, time.Second) {
			return
		}
	}
}

func (w *watcher) advise(work *fsm.Work, advice string) {
	if advice == "" && !w.advised {
		return
	}
	var blocker events.Blocker
	if w.advised = advice != ""; w.advised {
		blocker = events.Blocker{Reason: events.ReasonRunning, Message: advice}
	}
	for _, workload := range work.Open {
		w.sink(port.Stall(workload.UID, blocker))
	}
}

func (w *watcher) close(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	observations, err := w.scope.close(ctx, func(ctx context.Context) error {
		return (*w.intend.Load())(ctx, events.Action{Kind: events.ActionClose})
	})
	if err != nil {
		w.mu.Lock()
		state := w.target
		w.mu.Unlock()
		state.Detail = explain(err).Error()
		observations = []events.Event{port.Target(state)}
	}
	w.reportTarget(observations...)
	return err == nil
}

func (w *watcher) FinalRead(ctx context.Context) (events.Check, error) {
	if err := w.view.Fault(checkFeed); err != nil {
		return events.Check{}, err
	}
	w.mu.Lock()
	caughtUpAt := w.caughtUpAt
	w.mu.Unlock()
	pace.Pause(ctx, time.Until(caughtUpAt))
	check, heard, err := w.check(ctx)
	if ctx.Err() == nil {
		w.view.Set(checkFeed, explain(err))
	}
	check.Heard = heard
	return check, err
}

func (w *watcher) gates(ctx context.Context) (check events.Check, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if !w.tracker.rules.SkipVolumes {
		if check.Holds, err = w.volumes.holds(ctx); err != nil {
			return check, err
		}
	}
	if w.tracker.rules.WaitReplacements {
		holds, err := w.replacementHolds(ctx)
		check.Holds = append(check.Holds, holds...)
		return check, err
	}
	return check, nil
}

func (w *watcher) check(ctx context.Context) (events.Check, events.Sign, error) {
	check, err := w.gates(ctx)
	if err != nil || len(check.Holds) > 0 {
		return check, "", err
	}
	// The kubelet comes first, so that the list can tell its orphans from pods that are merely new.
	answer := w.agents.lastWord(ctx)
	heard := w.agents.describeAnswer(ctx, answer, &check)
	// The target comes before the pods, so that the list holds every pod made while it was open.
	observations, err := w.scope.read(ctx)
	if err != nil {
		return check, "", err
	}
	w.reportTarget(observations...)
	if _, err := w.listPods(ctx, false); err != nil {
		return check, "", err
	}
	w.agents.reportOrphans(ctx, answer.running, true)
	if workload, ok := w.scope.(*workloadScope); ok {
		check.Holds = append(check.Holds, workload.holds()...)
	}
	return check, heard, nil
}
