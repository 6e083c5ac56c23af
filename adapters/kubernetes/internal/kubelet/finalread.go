package kubelet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Answer is what the drained node's kubelet said at a final read.
type Answer struct {
	kubeletAnswer
	fault error
}

// Throttled returns the API server's refusal to pass the question on, which is no silence of the kubelet's.
func (a Answer) Throttled() error {
	fault := a.fault
	if fault == nil && a.report != nil {
		_, fault = a.report()
	}
	if apierrors.IsTooManyRequests(fault) {
		return fault
	}
	return nil
}

// readFresh asks until the list is too young to mislead. One cached before the drain began would
// miss a pod that started and was force-deleted just then, and one cached before a stop still shows that pod.
func (m *Monitor) readFresh(ctx context.Context, node string, timeout time.Duration, open []events.Workload) (kubeletAnswer, error) {
	for {
		began := time.Now()
		answer, err := m.readWary(ctx, node, timeout)
		if err != nil {
			return *cmp.Or(answer, &kubeletAnswer{}), err
		}
		disputed, undecided := m.dispute(answer.running, open, began.Add(-CacheAge))
		first := m.first.Load()
		if !undecided && (!m.whole || newerThan(first, answer, began)) {
			for _, w := range disputed {
				m.sink(port.Workload(w))
			}
			return *answer, nil
		}
		pause := pollInterval / 2
		if !undecided && !m.listsStopped(answer.running) {
			pause = max(pause, CacheAge-time.Since(first.at)) // a newer list would look the same
		}
		pace.Pause(ctx, pause)
	}
}

// newerThan reports whether an answer, which was asked for at that time, cannot be a cached copy of the first.
func newerThan(first, answer *kubeletAnswer, askedAt time.Time) bool {
	return !maps.Equal(first.running, answer.running) || askedAt.Sub(first.at) > CacheAge
}

// listsStopped reports whether a list holds a pod that the next one should lack.
func (m *Monitor) listsStopped(running runningPods) bool {
	for uid := range running {
		if pod, known := m.tracker.Get(uid); known && pod.Ignored == "" {
			return true
		}
	}
	return false
}

// Ask asks the nodes once more before a drain completes. Any sign of life voids an attestation,
// and a pod that the kubelet still lists is not presumed.
func (m *Monitor) Ask(ctx context.Context) (drained Answer) {
	work := m.work.Load()
	timeouts := map[string]time.Duration{}
	if m.node != "" {
		timeouts[m.node] = kubeapi.ContactTimeout
	}
	for _, w := range work.Open {
		if w.Host != "" {
			timeouts[w.Host] = kubeapi.ContactTimeout
		}
	}
	for _, host := range work.Heartbeats {
		m.listen(ctx, host)
		timeouts[host] = time.Second // said to be off, so an answer is unlikely
	}
	for host, timeout := range timeouts {
		if !m.sameMachine(ctx, host) {
			continue
		}
		began := time.Now()
		answer, err := m.readFresh(ctx, host, timeout, work.Open)
		if host == m.node {
			drained = Answer{answer, err}
		}
		if err == nil && len(work.Open) > 0 {
			m.reportStillRunning(answer.running, work.Open)
			m.sink(port.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
	return drained
}

func (m *Monitor) reportStillRunning(running runningPods, open []events.Workload) {
	for _, w := range open {
		if _, listed := running[w.UID]; listed && fsm.Unaccounted(w) {
			m.sink(port.Workload(afterKubeletRead(w, running, nil, 0)))
		}
	}
}

// Describe adds to a check what the drained node's kubelet said, or why it did not.
func (m *Monitor) Describe(ctx context.Context, answer Answer, check *events.Check) events.Sign {
	if !m.whole {
		return ""
	}
	if answer.fault == nil {
		report, _ := answer.report()
		check.NodeChecked = true
		check.Unlisted = report.orphans
		check.Uncounted = !report.counted
		return events.SignList
	}
	work := m.work.Load()
	check.Unanswered = whyUnanswered(answer.fault)
	denied := apierrors.IsForbidden(answer.fault)
	if !denied && !work.Off && m.answersWithoutRuntime(ctx, answer, check) {
		return events.SignLease
	}
	if !work.Listen {
		return ""
	}
	mayReadLease := m.listen(ctx, m.node)
	switch {
	case mayReadLease && denied:
		check.Unasked = true
		check.Unanswered = "it has yet to renew its lease"
	case mayReadLease:
		check.Unanswered += ", and it has yet to renew its lease"
	case denied:
		return events.SignReadiness
	default:
		check.Unanswered += ", and its lease cannot be read without the right to get leases in " + corev1.NamespaceNodeLease
	}
	return ""
}

// answersWithoutRuntime asks a kubelet that gave no list for what needs no container runtime.
func (m *Monitor) answersWithoutRuntime(ctx context.Context, answer Answer, check *events.Check) bool {
	const timeout = 2 * time.Second
	if _, err := m.api.pods(ctx, m.node, knownPodsPath, timeout); err != nil {
		return false
	}
	_, err := m.api.report(ctx, m.node, timeout)
	check.RuntimeDown = answer.running == nil && !errors.Is(err, errOtherNode)
	return err == nil
}

// dispute returns the pods that count as stopped, and whose containers a kubelet's list shows. The list
// may be as old as the cutoff, so for a later report it is undecided, unless that report was a full one.
func (m *Monitor) dispute(running runningPods, open []events.Workload, cutoff time.Time) (disputed []events.Workload, undecided bool) {
	for uid, listed := range running {
		pod, known := m.tracker.Get(uid)
		if !known || !listed.containers || !countsAsStopped(pod, open) {
			continue
		}
		if pod.ReportedAt.After(cutoff) {
			undecided = undecided || !pod.InFull
			continue
		}
		w := pod.Workload
		w.Phase = events.PhaseStopping
		w.Recordless = true
		w.Disputed = true
		w.Detail = disputedDetail
		w.Exit = events.Exit{}
		disputed = append(disputed, w)
	}
	return disputed, undecided
}

// countsAsStopped takes the workloads that the drain still waited for when its work was given.
func countsAsStopped(pod pods.Tracked, open []events.Workload) bool {
	if pod.Ignored != "" || slices.ContainsFunc(open, func(w events.Workload) bool { return w.UID == pod.UID }) {
		return false
	}
	stoppingOnRecord := pod.Phase == events.PhaseStopping && !pod.Recordless
	arrivedSince := pod.Phase == events.PhaseRunning || stoppingOnRecord
	return !arrivedSince
}
