package kubelet

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// sandboxPatience is longer than the kubelet waits for a sandbox.
	sandboxPatience = 5 * time.Minute
	pollInterval    = 200 * time.Millisecond
	retryInterval   = 2 * time.Second
	fanOut          = 16
)

// askKubelets polls for as long as a pod is unproven. Kubelets have no watch.
func (m *Monitor) askKubelets(ctx context.Context) {
	since := map[string]time.Time{} // when each pod was first known to be unproven
	for {
		var unproven []events.Workload
		for _, w := range m.work.Load().Open {
			if fsm.Unaccounted(w) && w.Host != "" {
				since[w.UID] = cmp.Or(since[w.UID], time.Now())
				unproven = append(unproven, w)
			}
		}
		if len(unproven) == 0 {
			if !m.steered.Await(ctx, time.Second) {
				return
			}
			continue
		}
		pause := retryInterval
		if m.askEach(ctx, unproven, since) {
			pause = pollInterval
		}
		if !pace.Pause(ctx, pause) {
			return
		}
	}
}

// askEach reports whether any kubelet answered.
func (m *Monitor) askEach(ctx context.Context, unproven []events.Workload, since map[string]time.Time) bool {
	var anyAnswered atomic.Bool
	onEachHost(unproven, func(host string, own []events.Workload) {
		if m.askAbout(ctx, host, own, since) {
			anyAnswered.Store(true)
		}
	})
	return anyAnswered.Load()
}

// onEachHost calls back with each host's workloads, for several hosts at once, and waits for all.
func onEachHost(workloads []events.Workload, ask func(host string, own []events.Workload)) {
	byHost := map[string][]events.Workload{}
	for _, w := range workloads {
		byHost[w.Host] = append(byHost[w.Host], w)
	}
	var group errgroup.Group
	group.SetLimit(fanOut)
	for host, own := range byHost {
		group.Go(func() error {
			ask(host, own)
			return nil
		})
	}
	_ = group.Wait() // none fails
}

// askAbout reports what one kubelet says of its unproven pods.
func (m *Monitor) askAbout(ctx context.Context, host string, unproven []events.Workload, since map[string]time.Time) (answered bool) {
	if !m.sameMachine(ctx, host) {
		return false
	}
	began := time.Now()
	answer, err := m.read(ctx, host, kubeapi.ContactTimeout)
	if err == nil {
		err = m.identify(host, answer)
	}
	var running runningPods
	if err == nil {
		running = answer.running
	}
	for _, w := range unproven {
		after := began.Sub(since[w.UID])
		mayAwaitSandbox := w.Unstarted && after > CacheAge && after < sandboxPatience
		if mayAwaitSandbox && err == nil && !answer.idle() {
			after = 0 // its absence says nothing yet
		}
		if ctx.Err() == nil {
			m.sink(port.Workload(afterKubeletRead(w, running, err, after)))
		}
	}
	return err == nil
}

// afterKubeletRead is the rule for a pod that its record no longer speaks for. That had been known
// for knownFor when the read began. Only a list that shows a pod makes it Recordless.
func afterKubeletRead(w events.Workload, running runningPods, fault error, knownFor time.Duration) events.Workload {
	_, listed := running[w.UID]
	mayBeStarting := w.Unstarted && !w.Recordless && knownFor <= CacheAge
	// Unless it has been listed before, a cached list could be from before its containers started.
	listedBefore := w.Recordless && !w.Inherited
	absenceCounts := listedBefore || knownFor > CacheAge
	switch {
	case listed:
		w.Phase = events.PhaseStopping
		w.Recordless = true
		w.Unstarted = false // it has its sandbox, so no later list leaves it out for lack of one
		w.Detail = orphanDetail
		if w.Disputed {
			w.Detail = disputedDetail
		}
	case fault != nil && w.Recordless:
		// Last seen running, perhaps past its grace period, so nothing may be presumed.
		w.Phase = events.PhaseLost
		w.Detail = "the kubelet still ran it after its record had gone, and no longer answers"
		if apierrors.IsForbidden(fault) {
			w.Detail = "the kubelet still ran it after its record had gone, and these credentials may not get nodes/pods or nodes/proxy"
		}
	case fault != nil && !apierrors.IsForbidden(fault):
		w.Detail = "its record shows no stop, and " + whyUnanswered(fault)
	case fault == nil && mayBeStarting:
		w.Detail = "its record went before it had started, and the kubelet may still be starting it"
	case fault == nil && absenceCounts:
		w.Phase = events.PhaseStopped
		w.Recordless = false
		w.Detail = "the kubelet no longer runs it"
	}
	return w
}

const (
	orphanDetail   = "its record is gone, and the kubelet still runs it"
	disputedDetail = "the API has it as stopped or gone, and the kubelet still runs it"
)
