//go:build realcluster

package realcluster

import (
	"slices"
	"syscall"
	"testing"
)

func TestLateArrivalIsDrainedToo(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		a := newAllclear(t)

		d := a.drain(t, target1, "--force")
		d.reports(t, api.uid, "stopping")
		// Paused, allclear cannot evict the newcomer before it has a process to lose.
		d.signal(t, syscall.SIGSTOP)
		late := k.startPod(t, "report", held)
		d.signal(t, syscall.SIGCONT)
		await(t, "the late pod to get SIGTERM", late.asked)
		api.release(t)
		d.reports(t, api.uid, "stopped")
		late.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", api, late)
		a.record(t, "late-arrival", v)
	})
}

func TestReturningPodIsNamed(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.createDeployment(t, "pinned", boundTo(node1))
		first := k.awaitPod(t, "pinned", node1)
		a := newAllclear(t)

		d := a.drain(t, target1)
		b := d.blockedBy(t, "Returning")
		mentions(t, b.Workload+b.Subject+b.Message, "pinned")
		d.until(t, "a replacement that is left to run", func(v verdict) bool {
			return v.blocker("Returning").Reason != "" && slices.ContainsFunc(v.Workloads, func(w workload) bool {
				return w.Status == "running" && pod{uid: w.UID, node: node1}.container("main").started()
			})
		})
		k.kubectl(t, "scale", "deployment/pinned", "--replicas=0")

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", first)
		a.record(t, "returning", v)
	})
}

func TestStatefulSetReplacementIsLeftAlone(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.kubectl(t, "cordon", node2)
		k.createStatefulSet(t, "db")
		// The held pod keeps the drain open until the replacement exists.
		db, api := k.awaitPod(t, "db", node1), k.startPod(t, "api", held)
		k.kubectl(t, "uncordon", node2)
		a := newAllclear(t)

		d := a.drain(t, target1, "--force")
		replacement := k.awaitPod(t, "db", node2)
		equal(t, "the replacement's name", replacement.name, db.name)
		api.release(t)

		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", db, api)
		equal(t, "the number of workloads", len(v.Workloads), 2)
		k.requireUntouched(t, replacement)
		a.record(t, "statefulset", v)
	}, "NODES=2")
}

func TestUncordonCancels(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		api := k.startPod(t, "api", held)
		a := newAllclear(t)

		d := a.drain(t, target1, "--force")
		d.reports(t, api.uid, "stopping")
		k.kubectl(t, "uncordon", node1)

		v := d.ends(t, exitCancelled)
		equal(t, "the state", v.State, "cancelled")
		equal(t, "the cordon", k.cordoned(t, node1), false)
		if v.Reason == "" {
			t.Error("the verdict does not say why it was cancelled")
		}
		a.record(t, "uncordoned", v)
	})
}
