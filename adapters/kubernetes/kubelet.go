package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/source"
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
	steered source.Signal

	// first is the node's first answer, which may come from before the drain began.
	first atomic.Pointer[kubeletAnswer]

	hostMu sync.Mutex
	hosts  map[string]events.Host

	beatMu sync.Mutex
	beats  map[string]heartbeat
}

func newAgents(w *watcher) *agents {
	target := w.memory.Opened.Target
	a := &agents{watcher: w, node: target.Node, steered: source.NewSignal(), beats: map[string]heartbeat{}}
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
type runningPods map[string]metav1.ObjectMeta

type kubeletAnswer struct {
	running runningPods
	at      time.Time
}

// readFresh asks until the list cannot be one that was cached before the drain began, which would
// miss a pod that started and was force-deleted just then.
func (a *agents) readFresh(ctx context.Context, node string, timeout time.Duration) (runningPods, error) {
	for {
		began := time.Now()
		running, err := a.read(ctx, node, timeout)
		if err != nil || !a.whole {
			return running, err
		}
		first := a.first.Load()
		same := maps.EqualFunc(first.running, running, func(_, _ metav1.ObjectMeta) bool { return true })
		if !same || began.Sub(first.at) > kubeletCacheAge {
			return running, nil
		}
		source.Pause(ctx, kubeletPace/2)
	}
}

func (a *agents) read(ctx context.Context, node string, timeout time.Duration) (runningPods, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := a.adapter.client.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").
		Suffix("runningpods/").SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var list corev1.PodList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, err
	}
	if list.Kind != "PodList" { // some other JSON must not read as an empty node
		return nil, errors.New("the kubelet's answer is not a list of pods")
	}
	running := runningPods{}
	for i := range list.Items {
		running[string(list.Items[i].UID)] = list.Items[i].ObjectMeta
	}
	a.first.CompareAndSwap(nil, &kubeletAnswer{running, time.Now()})
	return running, nil
}

// askKubelets polls for as long as a pod is unproven. Kubelets have no watch.
func (a *agents) askKubelets(ctx context.Context) {
	since := map[string]time.Time{} // when each pod was first known to be unproven
	surveyed := !a.whole
	for {
		if !surveyed && a.view.Fault(checkFeed) == nil {
			surveyed = true
			a.survey(ctx)
		}
		byHost := map[string][]events.Workload{}
		for _, w := range a.work.Load().Open {
			if fsm.Unaccounted(w) {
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
		pace := kubeletRest
		if a.askEach(ctx, byHost, since) {
			pace = kubeletPace
		}
		if !source.Pause(ctx, pace) {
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
					a.sink(source.Workload(afterKubeletRead(w, running, err, began.Sub(since[w.UID]))))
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
		w.Phase, w.Recordless, w.Detail = events.PhaseStopping, true, orphanDetail
	case fault != nil && w.Recordless:
		// Last seen running, perhaps past its grace period, so nothing may be presumed.
		w.Phase, w.Detail = events.PhaseLost, "the kubelet still ran it after its record had gone, and no longer answers"
	case fault != nil && !apierrors.IsForbidden(fault):
		w.Detail = "its record shows no stop, and the kubelet does not answer through nodes/proxy"
	case fault == nil && (w.Recordless || after > kubeletCacheAge):
		// Unless it has been listed before, a cached list could be from before its containers started.
		w.Phase, w.Recordless, w.Detail = events.PhaseStopped, false, "the kubelet no longer runs it"
	}
	return w
}

const orphanDetail = "its record is gone, and the kubelet still runs it"

// survey finds the pods that were force-deleted before the drain began.
func (a *agents) survey(ctx context.Context) {
	running, err := a.read(ctx, a.node, contactTimeout)
	if err == nil {
		a.reportOrphans(running)
	}
}

func (a *agents) reportOrphans(running runningPods) {
	if !a.whole {
		return // an orphan has no labels left to select it by
	}
	for uid, pod := range running {
		// The API server's UIDs have dashes. A static pod's is a hash, and its mirror pod is listed in its place.
		if _, known := a.tracker.get(uid); !known && strings.Contains(uid, "-") {
			a.sink(source.Workload(events.Workload{
				UID: uid, Namespace: pod.Namespace, Name: pod.Name, Host: a.node,
				Phase: events.PhaseStopping, Recordless: true, Detail: orphanDetail,
			}))
		}
	}
}

// lastWord asks the nodes once more before a drain completes. Any sign of life voids an attestation,
// and a pod that the kubelet still lists is not presumed.
func (a *agents) lastWord(ctx context.Context) (running runningPods, asked bool) {
	work := a.work.Load()
	timeouts := map[string]time.Duration{}
	if a.node != "" {
		timeouts[a.node] = contactTimeout
	}
	for _, w := range work.Open {
		timeouts[w.Host] = contactTimeout
	}
	for _, host := range work.Heartbeats {
		a.listen(ctx, host)
		timeouts[host] = time.Second // said to be off, so an answer is unlikely
	}
	for host, timeout := range timeouts {
		if !a.sameMachine(ctx, host) {
			continue
		}
		began := time.Now()
		answer, err := a.readFresh(ctx, host, timeout)
		if err != nil {
			continue
		}
		if host == a.node {
			running, asked = answer, true
		}
		for _, w := range work.Open {
			if _, listed := answer[w.UID]; listed && fsm.Unaccounted(w) {
				a.sink(source.Workload(afterKubeletRead(w, answer, nil, 0)))
			}
		}
		if len(work.Open) > 0 {
			a.sink(source.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
	return running, asked
}
