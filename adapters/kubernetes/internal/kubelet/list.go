package kubelet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// CacheAge is a little more than the 3 s for which the kubelet reuses its list of running pods.
	CacheAge = 3200 * time.Millisecond
	// sandboxPatience is longer than the kubelet waits for a sandbox.
	sandboxPatience = 5 * time.Minute
	pollInterval    = 200 * time.Millisecond
	retryInterval   = 2 * time.Second
	fanOut          = 16
)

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
	// report reads the metrics, once.
	report func() (selfReport, error)
}

// read returns a list, which may be another node's until identify has passed.
func (m *Monitor) read(ctx context.Context, node string, timeout time.Duration) (*kubeletAnswer, error) {
	items, err := m.api.pods(ctx, node, runningPodsPath, timeout)
	if err != nil {
		return nil, err
	}
	answer := &kubeletAnswer{runningPods{}, time.Now(), sync.OnceValues(func() (selfReport, error) { return m.api.report(ctx, node, timeout) })}
	for i := range items {
		answer.running[string(items[i].UID)] = runningPod{items[i].Namespace, items[i].Name, len(items[i].Spec.Containers) > 0}
	}
	return answer, nil
}

// identify fails unless the list is the node's own, as far as the credentials can tell. One that
// holds a pod of that node needs no metrics.
func (m *Monitor) identify(node string, answer *kubeletAnswer) (err error) {
	own := false
	for uid := range answer.running {
		known, _ := m.tracker.Get(uid)
		own = own || known.Rev > 0 && known.Host == node
	}
	if !own {
		_, err = answer.report()
	}
	if err == nil {
		m.first.CompareAndSwap(nil, answer)
	}
	return err
}

// readWary is for a list that can hold the drain. Metrics that fail must not hide a pod in it.
func (m *Monitor) readWary(ctx context.Context, node string, timeout time.Duration) (*kubeletAnswer, error) {
	answer, err := m.read(ctx, node, timeout)
	if err != nil {
		return nil, err
	}
	err = m.identify(node, answer)
	if err != nil && m.whole && !errors.Is(err, errOtherNode) && slices.ContainsFunc(slices.Collect(maps.Keys(answer.running)), fromAPIServer) {
		m.first.CompareAndSwap(nil, answer)
		return answer, nil
	}
	return answer, err
}

// Running returns the API server's pods that a kubelet runs.
func (k *Client) Running(ctx context.Context, node string) (running []events.Workload, _ error) {
	items, err := k.pods(ctx, node, runningPodsPath, kubeapi.ContactTimeout)
	if err == nil {
		_, err = k.report(ctx, node, kubeapi.ContactTimeout)
		if errors.Is(err, errOtherNode) {
			return nil, err
		}
	}
	for i := range items {
		if uid := string(items[i].UID); fromAPIServer(uid) {
			running = append(running, events.Workload{UID: uid, Namespace: items[i].Namespace, Name: items[i].Name, Host: node, Phase: events.PhaseStopping})
		}
	}
	return running, err
}

// fromAPIServer goes by the dashes in its UIDs. A static pod's is a hash, unless its file gives one.
func fromAPIServer(uid string) bool { return strings.Contains(uid, "-") }

// askKubelets polls for as long as a pod is unproven. Kubelets have no watch.
func (m *Monitor) askKubelets(ctx context.Context) {
	since := map[string]time.Time{} // when each pod was first known to be unproven
	for {
		byHost := map[string][]events.Workload{}
		for _, w := range m.work.Load().Open {
			if fsm.Unaccounted(w) && w.Host != "" {
				since[w.UID] = cmp.Or(since[w.UID], time.Now())
				byHost[w.Host] = append(byHost[w.Host], w)
			}
		}
		if len(byHost) == 0 {
			if !m.steered.Await(ctx, time.Second) {
				return
			}
			continue
		}
		pause := retryInterval
		if m.askEach(ctx, byHost, since) {
			pause = pollInterval
		}
		if !pace.Pause(ctx, pause) {
			return
		}
	}
}

// askEach reports whether any kubelet answered.
func (m *Monitor) askEach(ctx context.Context, byHost map[string][]events.Workload, since map[string]time.Time) bool {
	var group sync.WaitGroup
	slots := make(chan struct{}, fanOut)
	answers := make(chan struct{}, len(byHost))
	for host, unproven := range byHost {
		slots <- struct{}{}
		group.Go(func() {
			defer func() { <-slots }()
			if !m.sameMachine(ctx, host) {
				return
			}
			began := time.Now()
			var running runningPods
			answer, err := m.read(ctx, host, kubeapi.ContactTimeout)
			if err == nil {
				err = m.identify(host, answer)
			}
			if err == nil {
				running = answer.running
				answers <- struct{}{}
			}
			idle := func() bool {
				report, _ := answer.report()
				return report.counted && report.orphans == 0
			}
			for _, w := range unproven {
				after := began.Sub(since[w.UID])
				if w.Unstarted && err == nil && after > CacheAge && after < sandboxPatience && !idle() {
					after = 0 // its absence says nothing yet
				}
				if ctx.Err() == nil {
					m.sink(port.Workload(afterKubeletRead(w, running, err, after)))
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
		w.Phase = events.PhaseStopping
		w.Recordless = true
		w.Detail = orphanDetail
		if w.Disputed {
			w.Detail = disputedDetail
		}
	case fault != nil && w.Recordless:
		// Last seen running, perhaps past its grace period, so nothing may be presumed.
		w.Phase = events.PhaseLost
		w.Detail = "the kubelet still ran it after its record had gone, and no longer answers"
	case fault != nil && !apierrors.IsForbidden(fault):
		w.Detail = "its record shows no stop, and " + whyUnanswered(fault)
	case fault == nil && w.Unstarted && !w.Recordless && after <= CacheAge:
		w.Detail = "its record went before it had started, and the kubelet may still be starting it"
	case fault == nil && (w.Recordless && !w.Inherited || after > CacheAge):
		// Unless it has been listed before, a cached list could be from before its containers started.
		w.Phase = events.PhaseStopped
		w.Recordless = false
		w.Detail = "the kubelet no longer runs it"
	}
	return w
}

const (
	orphanDetail   = "its record is gone, and the kubelet still runs it"
	disputedDetail = "it was recorded as stopped, and the kubelet still runs it"
)
