package kubelet

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// beatMemory is how long a heartbeat is worth comparing with. A change since an older one may be old too.
const beatMemory = 30 * time.Second

// heartbeat is a node's last sign of life. Only a change in it counts: its own value is by the
// node's clock, which may be wrong.
type heartbeat struct {
	value  time.Time
	leased bool
	readAt time.Time
}

// follows reports whether the node has given a sign of life since the earlier one was read.
func (h heartbeat) follows(earlier heartbeat) bool {
	sameSource := h.leased == earlier.leased
	return sameSource && !h.value.Equal(earlier.value) && time.Since(earlier.readAt) < beatMemory
}

func (m *Monitor) listenForHeartbeats(ctx context.Context) {
	var listenedAt time.Time
	began := time.Now()
	for pause := 50 * time.Millisecond; pace.Pause(ctx, pause); pause = time.Second {
		work := m.work.Load()
		for _, host := range work.Heartbeats {
			m.listen(ctx, host)
		}
		if first := m.first.Load(); first != nil && time.Since(first.at) < CacheAge+time.Second {
			continue // the kubelet answers, and its second list is the sooner sign
		}
		// A node that stays silent is asked less often, since a whole zone may be.
		due := time.Since(listenedAt) >= min(time.Since(began)/20, beatMemory/3)
		if due && work.Listen && !slices.Contains(work.Heartbeats, m.node) {
			listenedAt = time.Now()
			m.listen(ctx, m.node)
		}
	}
}

// listen reports any change in the node's heartbeat, and returns false if its lease may not be read.
func (m *Monitor) listen(ctx context.Context, host string) (mayReadLease bool) {
	if !m.sameMachine(ctx, host) {
		return true
	}
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	m.beatMu.Lock()
	defer m.beatMu.Unlock()
	beat, mayReadLease, err := m.readHeartbeat(ctx, host)
	if err != nil {
		return mayReadLease
	}
	if last, heard := m.beats[host]; heard && beat.follows(last) {
		if slices.Contains(m.work.Load().Heartbeats, host) {
			m.sink(port.Host(events.Host{Name: host, AliveAfter: last.readAt.UTC()}))
		}
		if m.whole {
			m.sink(port.Heard(events.SignLease))
		}
	}
	m.beats[host] = beat
	return mayReadLease
}

// readHeartbeat prefers the node's lease to its status, which is renewed only every five minutes.
func (m *Monitor) readHeartbeat(ctx context.Context, host string) (beat heartbeat, mayReadLease bool, _ error) {
	began := time.Now()
	lease, err := m.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, host, metav1.GetOptions{})
	if err == nil && lease.Spec.RenewTime != nil {
		return heartbeat{value: lease.Spec.RenewTime.Time, leased: true, readAt: began}, true, nil
	}
	mayReadLease = !apierrors.IsForbidden(err)
	node, err := m.client.CoreV1().Nodes().Get(ctx, host, metav1.GetOptions{})
	if err != nil {
		return heartbeat{}, mayReadLease, err
	}
	return heartbeat{value: targets.Readiness(node).LastHeartbeatTime.Time, readAt: began}, mayReadLease, nil
}
