package kubelet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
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

// findOrphans finds the pods that were force-deleted before the drain began. Only a list that cannot be
// one cached from before then counts as having heard from the node.
func (m *Monitor) findOrphans(ctx context.Context) {
	for round := 0; m.whole && round < 2; round++ {
		answer, err := m.readWary(ctx, m.node, kubeapi.ContactTimeout)
		if err != nil {
			return
		}
		m.reportOrphans(ctx, answer.running, false)
		if round > 0 {
			m.sink(port.Heard(events.SignList))
		} else if !pace.Pause(ctx, CacheAge) {
			return
		}
	}
}

// ReportOrphans reports the pods in the answer that have no record, once the records have been read after it.
func (m *Monitor) ReportOrphans(ctx context.Context, answer Answer) {
	if answer.fault == nil {
		m.reportOrphans(ctx, answer.running, true)
	}
}

// reportOrphans reports the listed pods that have no record. With certain set, the records were read after the list.
func (m *Monitor) reportOrphans(ctx context.Context, running runningPods, certain bool) {
	if !m.whole {
		return // an orphan has no labels left to select it by
	}
	static := sync.OnceValue(func() map[string]bool { return m.staticPods(ctx) })
	for uid, pod := range running {
		known, tracked := m.tracker.Get(uid)
		if known.Rev > 0 || known.Ignored != "" || !fromAPIServer(uid) {
			continue
		}
		orphan := events.Workload{
			UID: uid, Namespace: pod.namespace, Name: pod.name, Host: m.node,
			Phase: events.PhaseStopping, Recordless: true, Disputed: certain && pod.containers, Detail: orphanDetail,
		}
		if m.tracker.Mirrors(uid) || static()[uid] {
			orphan.Ignored = pods.IgnoredStatic
			orphan.Disputed = false
			if !tracked {
				continue // its mirror pod is listed in its place
			}
		}
		m.sink(port.Workload(orphan))
	}
}

// staticPods finds those that have no mirror pod. If the kubelet does not say, they hold the drain.
func (m *Monitor) staticPods(ctx context.Context) map[string]bool {
	static := map[string]bool{}
	known, _ := m.api.pods(ctx, m.node, knownPodsPath, kubeapi.ContactTimeout)
	for i := range known {
		origin := known[i].Annotations["kubernetes.io/config.source"]
		static[string(known[i].UID)] = origin == "file" || origin == "http"
	}
	return static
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
		if !undecided && (!m.whole || !maps.Equal(first.running, answer.running) || began.Sub(first.at) > CacheAge) {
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
		if err != nil {
			continue
		}
		for _, w := range work.Open {
			if _, listed := answer.running[w.UID]; listed && fsm.Unaccounted(w) {
				m.sink(port.Workload(afterKubeletRead(w, answer.running, nil, 0)))
			}
		}
		if len(work.Open) > 0 {
			m.sink(port.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
	return drained
}

// Describe adds to a check what the drained node's kubelet said, or why it did not.
func (m *Monitor) Describe(ctx context.Context, answer Answer, check *events.Check) events.Sign {
	work := m.work.Load()
	switch {
	case !m.whole:
		return ""
	case answer.fault == nil:
		report, _ := answer.report()
		check.NodeChecked = true
		check.Unlisted = report.orphans
		check.Uncounted = !report.counted
		return events.SignList
	}
	check.Unanswered = whyUnanswered(answer.fault)
	if !apierrors.IsForbidden(answer.fault) && !work.Off {
		_, err := m.api.pods(ctx, m.node, knownPodsPath, 2*time.Second)
		if err == nil {
			_, err = m.api.report(ctx, m.node, 2*time.Second)
			check.RuntimeDown = answer.running == nil && !errors.Is(err, errOtherNode)
		}
		if err == nil {
			return events.SignLease
		}
	}
	if !work.Listen {
		return ""
	}
	switch mayReadLease := m.listen(ctx, m.node); {
	case mayReadLease && apierrors.IsForbidden(answer.fault):
		check.Unanswered = "it has yet to renew its lease"
	case mayReadLease:
		check.Unanswered += ", and it has yet to renew its lease"
	case apierrors.IsForbidden(answer.fault):
		return events.SignReadiness
	default:
		check.Unanswered += ", and its lease cannot be read without the right to get leases in " + corev1.NamespaceNodeLease
	}
	return ""
}

// dispute returns the pods that count as stopped, and whose containers a kubelet's list shows. The list
// may be as old as the cutoff, so for a later report it is undecided, unless that report was a full one.
func (m *Monitor) dispute(running runningPods, open []events.Workload, cutoff time.Time) (disputed []events.Workload, undecided bool) {
	for uid, listed := range running {
		switch pod, known := m.tracker.Get(uid); {
		case !known || !listed.containers || pod.Ignored != "" || slices.ContainsFunc(open, func(w events.Workload) bool { return w.UID == uid }):
		case pod.Phase == events.PhaseRunning || pod.Phase == events.PhaseStopping && !pod.Recordless:
			// It has arrived since the work was given.
		case pod.ReportedAt.After(cutoff):
			undecided = undecided || !pod.InFull
		default:
			w := pod.Workload
			w.Phase = events.PhaseStopping
			w.Recordless = true
			w.Disputed = true
			w.Detail = disputedDetail
			w.Exit = events.Exit{}
			disputed = append(disputed, w)
		}
	}
	return disputed, undecided
}
