//go:build realcluster

package realcluster

import (
	"os/exec"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestServeNoticesKubectl(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "each drain of a node is announced once", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			r := startService(t)
			plain := subscribe(t, "drain.complete.default.node."+node1)
			kubectlDrain(t, node1)
			r.reports(t, node1, 1, api.uid, "stopping")
			api.release(t)
			message, err := plain.NextMsg(patience)
			must(t, err)
			requireClear(t, parseVerdict(t, message.Data), "confirmed", api)
			first := r.completes(t, node1, 1)
			equal(t, "the tool", first.Tool, "kubectl")

			r.stop(t, syscall.SIGTERM)
			k.catchUp(t, r.launch(t))
			equal(t, "the number of drains after a restart", len(r.drains(t, node1)), 1)
			equal(t, "the drain that an absent subscriber gets", onlyOutcome(t, first.Subject).ID, first.ID)

			late := k.startPod(t, "late")
			r.reports(t, node1, 2, late.uid, "running")
			k.requireUntouched(t, late)
			k.kubectl(t, "delete", "pod", late.name, "--wait=false")
			second := r.completes(t, node1, 2)
			requireClear(t, second.verdict, "confirmed", late)

			k.kubectl(t, "uncordon", node1)
			next := k.startPod(t, "next")
			kubectlDrain(t, node1)
			third := r.completes(t, node1, 3)
			requireClear(t, third.verdict, "confirmed", next)
			k.catchUp(t, r)
			requireAnnounced(t, connect(t), first, second, third)
		})

		k.run(t, "conditions wait for a pod force-deleted since the cordon", func(t *testing.T) {
			hidden, api := k.startPod(t, "hidden", held), k.startPod(t, "api")
			r := startService(t, "--node-conditions")
			remote := allclear{flags: []string{"--server", "nats://" + natsAddress}}
			mentions(t, remote.run(t, exitError, "drain", target1, "--force").stderr.String(), "--allow-drain")
			k.requireUnchanged(t, hidden, api)

			k.kubectl(t, "cordon", node1)
			k.kubectl(t, "delete", "pod", hidden.name, "--wait=false")
			k.forceDelete(t, hidden)
			k.catchUp(t, r)
			equal(t, "the number of drains after a bare cordon", len(r.drains(t, node1)), 0)

			waiter := spawn(t, exec.Command("kubectl", "wait", "--for=condition=Drained", "--timeout=5m", target1))
			kubectlDrain(t, node1).exits(t, 0)
			r.reports(t, node1, 1, api.uid, "stopped")
			await(t, "DrainInProgress", func() bool { return k.condition(t, node1, "DrainInProgress") == corev1.ConditionTrue })
			equal(t, "whether kubectl wait has ended", waiter.exited(), false)
			hidden.release(t)
			waiter.exits(t, 0)
			hidden.endedBefore(t, time.Now())
			requireClear(t, r.completes(t, node1, 1).verdict, "confirmed", hidden, api)
			equal(t, "DrainInProgress", k.condition(t, node1, "DrainInProgress"), corev1.ConditionFalse)

			k.kubectl(t, "uncordon", node1)
			await(t, "Drained to clear", func() bool { return k.condition(t, node1, "Drained") != corev1.ConditionTrue })
		})
	})
}
