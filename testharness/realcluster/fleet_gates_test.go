//go:build realcluster

package realcluster

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func (k cluster) keepsDaemonsAway(t *testing.T, node string) bool {
	t.Helper()
	return slices.ContainsFunc(k.node(t, node).Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "allclear.io/draining" })
}

func TestFleetGates(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "fail-on-killed", func(t *testing.T) {
			stubborn, hooks := k.startPod(t, "stubborn", held, grace(1)), newHookLog(t)
			v := newAllclear(t).drain(t, target1, "--force", "--fail-on-killed", "--post-drain", hooks.writesName()).ends(t, exitFailed)
			mentions(t, v.Reason, "stubborn")
			equal(t, "killed", v.workload(stubborn.uid).Killed, true)
			hooks.requireLines(t)
		})

		k.run(t, "settle", func(t *testing.T) {
			const pause = 2 * time.Second
			api, a := k.startPod(t, "api"), newAllclear(t)
			v := a.drain(t, target1, "--force", "--fail-on-killed", "--settle", pause.String()).ends(t, exitComplete)
			api.endedBefore(t, v.EndedAt.Add(-pause))
			equal(t, "the number of pauses", len(a.timeline(t, v).heldBy("Settling")), 1)
		})

		t.Run("evict-daemonsets", func(t *testing.T) {
			k.createDaemonSet(t, "shipper", held)
			app, a := k.startPod(t, "app", held), newAllclear(t)
			shipper := k.awaitPod(t, "shipper", node1)
			d := a.drain(t, target1, "--force", "--evict-daemonsets")
			await(t, "app to get SIGTERM", app.asked)
			d.reports(t, app.uid, "stopping")
			k.requireUntouched(t, shipper)

			app.release(t)
			await(t, "the shipper to get SIGTERM", shipper.asked)
			equal(t, "whether app has gone", app.gone(), true)
			d.reports(t, shipper.uid, "stopping")
			shipper.release(t)
			requireClear(t, d.ends(t, exitComplete), "confirmed", app, shipper)
			equal(t, "the taint", k.keepsDaemonsAway(t, node1), true)
			await(t, "the DaemonSet to give up the node", func() bool {
				return k.kubectl(t, "get", "daemonset", "shipper", "-o", "jsonpath={.status.desiredNumberScheduled}") == "0"
			})
			equal(t, "the number of its pods", len(k.pods(t, "app=shipper")), 0)

			a.run(t, 0, "restore", target1)
			equal(t, "the taint after restore", k.keepsDaemonsAway(t, node1), false)
			k.nextPod(t, "shipper", shipper)
		})
	})
}
