//go:build realcluster

package realcluster

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestForceDeletedDuringDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		k.applyShippedRoles(t)
		a := newAllclear(t, k.account(t, "operator", "allclear-node-check", "allclear"))

		d := a.drain(t, target1, "--force")
		k.forceDelete(t, api)
		d.reports(t, api.uid, "stopping", "unverified")
		api.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		equal(t, "nodeChecked", v.NodeChecked, true)
		a.record(t, "force-deleted", v)
	})
}

func TestForceDeletedBeforeDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		k.kubectl(t, "delete", "pod", api.name, "--wait=false")
		k.forceDelete(t, api)
		a := newAllclear(t)

		d := a.drain(t, target1)
		d.reports(t, api.uid, "stopping", "running", "unverified")
		api.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api)
		a.record(t, "force-deleted-before", v)
	})
}

// The kubelet answers from a cache, which may be older than such a pod.
func TestForceDeletedAsSoonAsItRuns(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		a := newAllclear(t)
		api := k.createPod(t, "api", held)
		await(t, "api to start", api.started)
		must(t, k.api.CoreV1().Pods(namespace).Delete(t.Context(), api.name, *metav1.NewDeleteOptions(0)))

		// The kubelet kills it 2 to 4 s later, which may be before any list has shown it.
		v := a.drain(t, target1).ends(t, exitComplete)
		requireClear(t, v, "confirmed")
		api.endedBefore(t, v.EndedAt)
	})
}

// Only the first drain's log still knows of the pod.
func TestUnprovenPodOutlastsACancelledDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held, grace(15))
		k.applyShippedRoles(t)
		a := newAllclear(t, k.account(t, "operator", "allclear"))

		first := a.drain(t, target1, "--force")
		k.forceDelete(t, api)
		first.reports(t, api.uid, "unverified")
		a.run(t, 0, "cancel", target1)
		first.ends(t, exitCancelled)

		v := a.drain(t, target1, "--force", "--accept", "presumed").ends(t, exitComplete)
		requireClear(t, v, "presumed", api)
	})
}

func TestUnverifiedWithoutNodeProxy(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held, grace(10))
		k.applyShippedRoles(t)
		a := newAllclear(t, k.account(t, "operator", "allclear"))

		// The deadline leaves room for the grace period and a heartbeat, which must not be enough.
		d := a.drain(t, target1, "--force", "--timeout", "30s")
		k.forceDelete(t, api)

		d.explains(t, "Unverified", "allclear attest")
		v := d.ends(t, exitTimedOut)
		equal(t, "the state", v.State, "timed_out")
		equal(t, "the status", v.workload(api.uid).Status, "unverified")
		equal(t, "nodeChecked", v.NodeChecked, false)
		equal(t, "the blocked workload", v.blocker("Unverified").Workload, "shop/api")
		mentions(t, v.blocker("Unverified").Message, "nodes/proxy", "--accept presumed", "this drain has ended")
		equal(t, "the cordon", k.cordoned(t, node1), true)
		a.record(t, "unverified", v)
	})
}

func TestPresumedWithoutNodeProxy(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api, web := k.startPod(t, "api", held, grace(10)), k.startPod(t, "web")
		k.applyShippedRoles(t)
		a := newAllclear(t, k.account(t, "operator", "allclear"))

		d := a.drain(t, target1, "--force", "--accept", "presumed")
		k.forceDelete(t, api)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "presumed", api, web)
		equal(t, "the evidence for api", v.workload(api.uid).Evidence, "presumed")
		equal(t, "the evidence for web", v.workload(web.uid).Evidence, "confirmed")
		equal(t, "nodeChecked", v.NodeChecked, false)
		a.record(t, "presumed", v)
	})
}

func TestAttestedAfterKubeletFroze(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		a := newAllclear(t)
		const reason = "powered off at the rack"

		d := a.drain(t, target1, "--force")
		await(t, "api to get SIGTERM", api.asked)
		d.reports(t, api.uid, "stopping")
		a.run(t, exitError, "attest", target1, "--reason", "the node still answers")

		freeze(t, "kubelet-1")
		k.forceDelete(t, api)
		d.blockedBy(t, "NodeUnreachable")
		api.release(t)
		await(t, "api to exit", api.gone)
		d.reports(t, api.uid, "unverified")
		a.run(t, 0, "attest", target1, "--reason", reason)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "attested", api)
		mentions(t, string(a.history(t, v)), reason)
		a.record(t, "attested", v)
	}, "NODE_GRACE=25s")
}
