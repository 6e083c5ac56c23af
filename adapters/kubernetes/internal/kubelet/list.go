package kubelet

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
)

// CacheAge is a little more than the 3 s for which the kubelet reuses its list of running pods.
const CacheAge = 3200 * time.Millisecond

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

// idle reports whether the kubelet says that it works on no pod that has lost its record.
func (a *kubeletAnswer) idle() bool {
	report, _ := a.report()
	return report.counted && report.orphans == 0
}

// read returns a list, which may be another node's until identify has passed.
func (m *Monitor) read(ctx context.Context, node string, timeout time.Duration) (*kubeletAnswer, error) {
	items, err := m.api.pods(ctx, node, runningPodsPath, timeout)
	if err != nil {
		return nil, err
	}
	report := sync.OnceValues(func() (selfReport, error) { return m.api.report(ctx, node, timeout) })
	answer := &kubeletAnswer{running: runningPods{}, at: time.Now(), report: report}
	for i := range items {
		answer.running[string(items[i].UID)] = runningPod{items[i].Namespace, items[i].Name, len(items[i].Spec.Containers) > 0}
	}
	return answer, nil
}

// identify fails unless the list is the node's own, as far as the credentials can tell. One that
// holds a pod of that node needs no metrics.
func (m *Monitor) identify(node string, answer *kubeletAnswer) error {
	if !m.listsPodOf(node, answer.running) {
		if _, err := answer.report(); err != nil {
			return err
		}
	}
	m.first.CompareAndSwap(nil, answer)
	return nil
}

func (m *Monitor) listsPodOf(node string, running runningPods) bool {
	for uid := range running {
		if known, _ := m.tracker.Get(uid); known.Rev > 0 && known.Host == node {
			return true
		}
	}
	return false
}

// readWary is for a list that can hold the drain. Metrics that fail must not hide a pod in it.
func (m *Monitor) readWary(ctx context.Context, node string, timeout time.Duration) (*kubeletAnswer, error) {
	answer, err := m.read(ctx, node, timeout)
	if err != nil {
		return nil, err
	}
	err = m.identify(node, answer)
	metricsFailed := err != nil && !errors.Is(err, errOtherNode)
	if metricsFailed && m.whole && slices.ContainsFunc(slices.Collect(maps.Keys(answer.running)), fromAPIServer) {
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
