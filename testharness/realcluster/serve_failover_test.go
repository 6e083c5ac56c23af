//go:build realcluster

package realcluster

import (
	"syscall"
	"testing"
	"time"
)

// replicaPair is two replicas on three NATS servers, and the drains that they have completed.
type replicaPair struct {
	cluster
	nats     *natsTrio
	replicas [2]*replica
	ended    map[string][]noticed
}

func startReplicaPair(t *testing.T, k cluster) *replicaPair {
	t.Helper()
	p := &replicaPair{cluster: k, nats: startNATSTrio(t), ended: map[string][]noticed{}}
	for i := range p.replicas {
		p.replicas[i] = newReplica(newAllclear(t), i, "--nats", p.nats.urls()).launch(t)
	}
	return p
}

// roles waits until exactly one replica acts.
func (p *replicaPair) roles(t *testing.T) (acting, standby *replica) {
	t.Helper()
	await(t, "exactly one replica to act", func() bool {
		acting, standby = p.replicas[0], p.replicas[1]
		first, second := acting.acting(t), standby.acting(t)
		if second {
			acting, standby = standby, acting
		}
		return first != second
	})
	return acting, standby
}

// survives injects a fault into a drain whose pod then exits, and starts another drain during the fault.
// A fault that does not pass by itself has a mend, from which the recovery is timed.
func (p *replicaPair) survives(t *testing.T, what string, witness *replica, inject, mend func()) {
	t.Helper()
	p.kubectl(t, "uncordon", node1)
	api, nth := p.startPod(t, "api", held), len(p.ended[node1])+1
	kubectl := kubectlDrain(t, node1)
	witness.reports(t, node1, nth, api.uid, "stopping")

	inject()
	since := time.Now()
	api.release(t)
	empty := p.playDisruptedNode(t)
	if mend != nil {
		mend()
		since = time.Now()
	}
	v := witness.completes(t, node1, nth)
	requireClear(t, v.verdict, "confirmed", api)
	p.ended[node1] = append(p.ended[node1], v)
	p.ended[empty] = []noticed{witness.completes(t, empty, 1)}
	p.requireEachOnce(t, witness)
	t.Logf("both drains were announced %s after %s", time.Since(since).Round(100*time.Millisecond), what)
	kubectl.exits(t, 0)
}

func (p *replicaPair) requireEachOnce(t *testing.T, witness *replica) {
	t.Helper()
	for node, drains := range p.ended {
		requireAnnounced(t, p.nats.conn, drains...)
		equal(t, "the number of drains of "+node, len(witness.drains(t, node)), len(drains))
	}
}

// settle requires that both replicas are back, and that neither has repeated a drain.
func (p *replicaPair) settle(t *testing.T) {
	t.Helper()
	acting, standby := p.roles(t)
	acting.awaitReady(t)
	standby.awaitReady(t)
	p.catchUp(t, standby)
	p.requireEachOnce(t, standby)
}

func TestServeSurvivesReplicaFaults(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p := startReplicaPair(t, k)

		acting, standby := p.roles(t)
		p.survives(t, "the acting replica was killed", standby, func() { acting.stop(t, syscall.SIGKILL) }, nil)
		acting.launch(t)
		p.settle(t)

		acting, standby = p.roles(t)
		p.survives(t, "the acting replica froze", standby, func() { acting.signal(t, syscall.SIGSTOP) }, nil)
		equal(t, "whether the lease has passed", standby.acting(t), true)
		acting.signal(t, syscall.SIGCONT)
		p.settle(t)
	})
}

func TestServeSurvivesNATSFaults(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		p := startReplicaPair(t, k)

		acting, standby := p.roles(t)
		p.survives(t, "NATS came back", standby, func() {
			for _, r := range p.nats.relays {
				r.cut()
			}
		}, func() {
			await(t, "the pod to go and the lease to lapse", func() bool { return len(k.pods(t, "")) == 0 && !acting.acting(t) })
			for _, r := range p.nats.relays {
				r.mend()
			}
		})
		p.settle(t)

		_, standby = p.roles(t)
		p.survives(t, "the log's leader was killed", standby, func() {
			p.nats.servers[p.nats.leader(t, "ALLCLEAR_LOG")].signal(t, syscall.SIGKILL)
		}, nil)
		p.settle(t)
	})
}
