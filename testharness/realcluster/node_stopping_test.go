//go:build realcluster

package realcluster

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestSidecarOutlivesMainContainer(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.createDaemonSet(t, "log-agent")
		k.createDeployment(t, "api", withSidecar)
		agent, api := k.awaitPod(t, "log-agent", node1), k.awaitPod(t, "api", node1)
		a := newAllclear(t)

		d := a.drain(t, target1)
		sidecar := api.container("sidecar")
		await(t, "the sidecar to get SIGTERM", sidecar.asked)
		d.reports(t, api.uid, "stopping")
		sidecar.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		equal(t, "nodeChecked", v.NodeChecked, true)
		equal(t, "killed", v.workload(api.uid).Killed, false)
		equal(t, "the agent's status", v.workload(agent.uid).Status, "ignored")
		mentions(t, v.workload(agent.uid).Detail, "DaemonSet")
		k.requireUntouched(t, agent)
		equal(t, "the cordon", k.cordoned(t, node1), true)
		a.record(t, "sidecar", v)
	})
}

func TestFinalizerDoesNotHoldTheDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", func(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"example.test/backup"} })
		a := newAllclear(t)

		v := a.drain(t, target1, "--force").ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		if k.record(t, api) == nil {
			t.Error("the finalizer no longer holds the pod's record")
		}
		a.record(t, "finalizer", v)
	})
}

func TestKilledAtEndOfGracePeriod(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		worker, api := k.startPod(t, "worker", held, grace(4)), k.startPod(t, "api")
		a := newAllclear(t)

		v := a.drain(t, target1, "--force").ends(t, exitComplete)
		requireClear(t, v, "confirmed", worker, api)
		equal(t, "api killed", v.workload(api.uid).Killed, false)
		w := v.workload(worker.uid)
		equal(t, "worker killed", w.Killed, true)
		equal(t, "the exit code", w.ExitCode, 137)
		// Kubernetes reports whole seconds.
		if last := worker.lastSign(t); w.StoppedAt.Before(last.Truncate(time.Second)) || w.StoppedAt.After(v.EndedAt) {
			t.Errorf("stopped at %s, but the last sign of life was at %s and the verdict at %s", w.StoppedAt, last, v.EndedAt)
		}
		if w.AskedAt.IsZero() || !w.AskedAt.Before(w.StoppedAt) {
			t.Errorf("asked at %s, but stopped at %s", w.AskedAt, w.StoppedAt)
		}
		a.record(t, "killed", v)
	})
}

func TestBudgetAllowsNothing(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.kubectl(t, "cordon", node2)
		k.createStatefulSet(t, "db")
		db := k.awaitPod(t, "db", node1)
		k.protect(t, "db")
		a := newAllclear(t)

		d := a.drain(t, target1)
		hopeless := func(v verdict) bool {
			return strings.Contains(v.blocker("DisruptionBudget").Message, "waiting cannot help")
		}
		b := d.until(t, "a budget that can never allow", hopeless).blocker("DisruptionBudget")
		equal(t, "the blocked workload", b.Workload, "shop/db-0")
		equal(t, "the budget", b.Subject, "shop/db-budget")
		mentions(t, b.Message, "db-budget", "1")

		// The second replica has nowhere to run yet, but now the budget can come to allow.
		k.kubectl(t, "scale", "statefulset/db", "--replicas=2")
		d.until(t, "a budget that is worth waiting for", func(v verdict) bool {
			return v.blocker("DisruptionBudget").Reason != "" && !hopeless(v)
		})
		k.requireUntouched(t, db)
		k.kubectl(t, "uncordon", node2)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", db)
		a.record(t, "budget", v)
	}, "NODES=2")
}
