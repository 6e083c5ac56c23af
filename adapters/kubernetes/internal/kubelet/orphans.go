package kubelet

import (
	"context"
	"sync"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// findOrphans finds the pods that were force-deleted before the drain began. Only a list that cannot be
// one cached from before then counts as having heard from the node.
func (m *Monitor) findOrphans(ctx context.Context) {
	if !m.whole {
		return
	}
	look := func() (answered bool) {
		answer, err := m.readWary(ctx, m.node, kubeapi.ContactTimeout)
		if err == nil {
			m.reportOrphans(ctx, answer.running, false)
		}
		return err == nil
	}
	if !look() || !pace.Pause(ctx, CacheAge) {
		return
	}
	if look() {
		m.sink(port.Heard(events.SignList))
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
