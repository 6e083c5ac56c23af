package kubelet

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	hostInterval  = 2 * time.Second
	hostsPerRound = 50
)

// lookAtHosts reports on the nodes of a workload's unproven pods, where the credentials allow. A
// node target has a watch for that. A watch of every node would cost more than these few reads.
func (m *Monitor) lookAtHosts(ctx context.Context) {
	for m.node == "" && pace.Pause(ctx, hostInterval) {
		hosts := map[string]bool{}
		for _, w := range m.work.Load().Open {
			if w.Host != "" && w.Phase != events.PhaseRunning {
				hosts[w.Host] = true
			}
		}
		looked := 0
		for host := range hosts { // in random order, so that none is always left out
			looked++
			if looked <= hostsPerRound {
				m.sameMachine(ctx, host)
			}
		}
	}
}

// sameMachine reports the node's state, and whether it is still the machine that was first seen
// under its name. Another's kubelet and heartbeats say nothing about the first one's pods.
func (m *Monitor) sameMachine(ctx context.Context, name string) bool {
	if m.node != "" {
		return true // a replaced node ends its own drain
	}
	same, err := m.reportHost(ctx, name)
	return same || apierrors.IsForbidden(err)
}

// Introduce reports a node that has yet to be, where the credentials allow. A node target has a watch for that.
func (m *Monitor) Introduce(ctx context.Context, name string) error {
	m.hostMu.Lock()
	_, seen := m.hosts[name]
	m.hostMu.Unlock()
	if seen || m.node != "" {
		return nil
	}
	_, err := m.reportHost(ctx, name)
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}

func (m *Monitor) reportHost(ctx context.Context, name string) (same bool, _ error) {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	node, err := m.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return false, err
	}
	m.hostMu.Lock()
	defer m.hostMu.Unlock()
	host, seen := m.hosts[name]
	same = err == nil && (!seen || host.UID == string(node.UID))
	if same {
		host = targets.DescribeHost(node)
	} else {
		host.Name = name
		host.Unreachable = true
	}
	m.hosts[name] = host
	m.sink(port.Host(host))
	return same, nil
}
