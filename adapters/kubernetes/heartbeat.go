package kubernetes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/source"
)

// heartbeat is a node's last sign of life. Only a change in it counts: its own value is by the
// node's clock, which may be wrong.
type heartbeat struct {
	value  time.Time
	leased bool
	readAt time.Time
}

func (a *agents) listenForHeartbeats(ctx context.Context) {
	for source.Pause(ctx, time.Second) {
		for _, host := range a.work.Load().Heartbeats {
			a.listen(ctx, host)
		}
	}
}

func (a *agents) listen(ctx context.Context, host string) {
	if !a.sameMachine(ctx, host) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	a.beatMu.Lock()
	defer a.beatMu.Unlock()
	beat := heartbeat{readAt: time.Now().UTC()}
	client := a.adapter.client
	if lease, err := client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, host, metav1.GetOptions{}); err == nil && lease.Spec.RenewTime != nil {
		beat.value, beat.leased = lease.Spec.RenewTime.Time, true
	} else if node, err := client.CoreV1().Nodes().Get(ctx, host, metav1.GetOptions{}); err == nil {
		beat.value = readiness(node).LastHeartbeatTime.Time // renewed only every five minutes
	} else {
		return
	}
	if last, heard := a.beats[host]; heard && last.leased == beat.leased && !last.value.Equal(beat.value) {
		a.sink(source.Host(events.Host{Name: host, AliveAfter: last.readAt}))
	}
	a.beats[host] = beat
}
