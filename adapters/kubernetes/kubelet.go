package kubernetes

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

const (
	// kubeletCacheAge is a little more than the 3 s for which the kubelet reuses its list of running pods.
	kubeletCacheAge = 3200 * time.Millisecond
	kubeletPace     = 200 * time.Millisecond
	kubeletRest     = 2 * time.Second
	kubeletFanOut   = 16
)

// agents asks nodes themselves about pods that the API server can no longer speak for.
type agents struct {
	*watcher
	// node is set when the scope is one node's pods, and whole when it is all of them.
	node    string
	whole   bool
	steered pace.Signal
	api     kubeletAPI

	// first is the node's first answer, which may come from before the drain began.
	first atomic.Pointer[kubeletAnswer]

	hostMu sync.Mutex
	hosts  map[string]events.Host

	beatMu pace.Mutex
	beats  map[string]heartbeat
}

func newAgents(w *watcher) *agents {
	target := w.memory.Opened.Target
	a := &agents{watcher: w, node: target.Node, steered: pace.NewSignal(), beats: map[string]heartbeat{}}
	a.api.adapter, a.api.routes = w.adapter, map[string]directRoute{}
	a.hosts = map[string]events.Host{}
	for _, host := range w.memory.Hosts {
		if host.UID != "" {
			a.hosts[host.Name] = host
		}
	}
	if target.Kind == events.KindNode {
		a.node, a.whole = target.Name, true
	}
	return a
}

// runningPods is what a kubelet runs, by UID.
type runningPods map[string]runningPod

type runningPod struct {
	namespace, name string
	// containers is false while only its sandbox is there.
	containers bool
}

type kubeletAnswer struct {
	running runningPods
	at      time.Time
}

func (a *agents) read(ctx context.Context, node string, timeout time.Duration) (runningPods, error) {
	pods, err := a.api.pods(ctx, node, runningPodsPath, timeout)
	if err != nil {
		return nil, err
	}
	running := runningPods{}
	for i := range pods {
		running[string(pods[i].UID)] = runningPod{pods[i].Namespace, pods[i].Name, len(pods[i].Spec.Containers) > 0}
	}
	a.first.CompareAndSwap(nil, &kubeletAnswer{running, time.Now()})
	return running, nil
}

// askKubelets polls for as long as a pod is unproven. Kubelets have no watch.
func (a *agents) askKubelets(ctx context.Context) {
	since := map[string]time.Time{} // when each pod was first known to be unproven
	for {
		byHost := map[string][]events.Workload{}
		for _, w := range a.orders.Load().Open {
			if fsm.Unaccounted(w) && w.Host != "" {
				since[w.UID] = cmp.Or(since[w.UID], time.Now())
				byHost[w.Host] = append(byHost[w.Host], w)
			}
		}
		if len(byHost) == 0 {
			if !a.steered.Await(ctx, time.Second) {
				return
			}
			continue
		}
		pause := kubeletRest
		if a.askEach(ctx, byHost, since) {
			pause = kubeletPace
		}
		if !pace.Pause(ctx, pause) {
			return
		}
	}
}

// askEach reports whether any kubelet answered.
func (a *agents) askEach(ctx context.Context, byHost map[string][]events.Workload, since map[string]time.Time) bool {
	var group sync.WaitGroup
	slots, answers := make(chan struct{}, kubeletFanOut), make(chan struct{}, len(byHost))
	for host, pods := range byHost {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			if !a.sameMachine(ctx, host) {
				return
			}
			began := time.Now()
			running, err := a.read(ctx, host, contactTimeout)
			if err == nil {
				answers <- struct{}{}
			}
			for _, w := range pods {
				if ctx.Err() == nil {
					a.sink(port.Workload(afterKubeletRead(w, running, err, began.Sub(since[w.UID]))))
				}
			}
		})
	}
	group.Wait()
	return len(answers) > 0
}

// afterKubeletRead is the rule for a pod that its record no longer speaks for. The read began so long
// after that became known.
func afterKubeletRead(w events.Workload, running runningPods, fault error, after time.Duration) events.Workload {
	_, listed := running[w.UID]
	switch {
	case listed:
		if w.Phase, w.Recordless, w.Detail = events.PhaseStopping, true, orphanDetail; w.Disputed {
			w.Detail = disputedDetail
		}
	case fault != nil && w.Recordless:
		// Last seen running, perhaps past its grace period, so nothing may be presumed.
		w.Phase, w.Detail = events.PhaseLost, "the kubelet still ran it after its record had gone, and no longer answers"
	case fault != nil && !apierrors.IsForbidden(fault):
		w.Detail = "its record shows no stop, and " + whyUnanswered(fault)
	case fault == nil && (w.Recordless && !w.Inherited || after > kubeletCacheAge):
		// Unless it has been listed before, a cached list could be from before its containers started.
		w.Phase, w.Recordless, w.Detail = events.PhaseStopped, false, "the kubelet no longer runs it"
	}
	return w
}

const (
	orphanDetail   = "its record is gone, and the kubelet still runs it"
	disputedDetail = "it was recorded as stopped, and the kubelet still runs it"
)
