//go:build realcluster

package realcluster

import (
	"os"
	"testing"
	"time"
)

// loseContainers restarts the first node's runtime without its state. The containers' processes run on.
func loseContainers(t *testing.T) {
	t.Helper()
	restart := crash(t, "containerd-1")
	must(t, os.Rename("/run/containerd-1", "/run/containerd-1.old"))
	restart()
}

func TestRuntimeLosesAContainer(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web, a := k.startPod(t, "web", held), newAllclear(t)
		d := a.drain(t, target1, "--force", "--require-node-check")
		await(t, "web to get SIGTERM", web.asked)
		loseContainers(t)

		d.explains(t, "Unverified", "runtime lost")
		d.attestOnceEnded(t, web, "shop/web")
		requireClear(t, d.ends(t, exitComplete), "attested", web)
	})
}

func TestRuntimeLosesAContainerBetweenTwoDrains(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web, a := k.startPod(t, "web", held), newAllclear(t)
		a.begin(t, "drain", "pod/web", "-n", namespace, "--force").cancelOnce(t, web.uid, "stopping")
		await(t, "web to get SIGTERM", web.asked)
		loseContainers(t)
		await(t, "the record to go", func() bool { return len(k.pods(t, "app=web")) == 0 })

		d := a.drain(t, target1, "--force")
		d.explains(t, "Unverified", "runtime lost")
		d.attestOnceEnded(t, web, "shop/web")
		requireClear(t, d.ends(t, exitComplete), "attested")
	})
}

// The kubelet starts a lost container again, so its pod looks healthy while the first process runs on.
func TestRuntimeLosesTheContainerOfAPodThatRunsOn(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.createDeployment(t, "web", held)
		web, a := k.awaitPod(t, "web", node1), newAllclear(t)
		waitForWeb := []string{"wait", "pods", "-n", namespace, "-l", "app=web"}
		loseContainers(t)
		await(t, "the container to be started again", func() bool {
			status := k.pods(t, "app=web")[0].Status.ContainerStatuses[0]
			return status.RestartCount > 0 && status.Ready
		})
		a.begin(t, waitForWeb...).cancelOnce(t, web.uid, "running")

		other := a.verdict(t, 0, "drain", "pods", "-n", namespace, "-l", "app=other", "--timeout", "30s")
		equal(t, "its status under another selector", other.workload(web.uid).Status, "ignored")
		k.requireUntouched(t, web)

		k.kubectl(t, "delete", "pod", web.name, "--grace-period=1") // which kills only the second process
		a.begin(t, waitForWeb...).explains(t, "Unverified", "runtime lost")
		equal(t, "whether the first process runs", web.running(), true)
	})
}

func TestOtherTargetsInheritAVanishedPod(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		k.createDeployment(t, "web", held)
		web, a := k.awaitPod(t, "web", node1), newAllclear(t, k.account(t, "unlisted", "allclear"))
		node := a.drain(t, target1)
		k.forceDelete(t, web)
		node.reports(t, web.uid, "unverified")

		owner := allclear{flags: append(a.flags, "-n", namespace)}.drain(t, "deployment/web")
		owner.reports(t, web.uid, "stopping")
		owner.user.run(t, 0, "cancel", "deployment/web")
		for _, selection := range [][]string{{"pods", "-l", "app=web"}, {target1, "--pod-selector", "app=web"}} {
			waited := owner.user.run(t, exitTimedOut, append([]string{"wait", "--timeout", outOfTime}, selection...)...)
			mentions(t, waited.stdout.String(), "1 not proven stopped (shop/web-")
		}
		a.run(t, 0, "cancel", target1)

		freeze(t, "kubelet-1")
		k.kubectl(t, "delete", "node", node1)
		k.kubectl(t, "delete", "lease", node1, "--namespace=kube-node-lease", "--ignore-not-found") // sooner than the garbage collector
		k.playNode(t, node1)
		a.drain(t, target1).reports(t, web.uid, "unverified")
		equal(t, "whether the pod runs", web.running(), true)
	})
}

func TestOtherTargetsInheritAPodThatWasForceDeletedAfterItsDrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		k.createStatefulSet(t, "db", held)
		db, other := k.awaitPod(t, "db", node1), k.startPod(t, "other", held)
		admin := newAllclear(t)
		admin.flags = append(admin.flags, "-n", namespace)
		unlisted := allclear{flags: admin.flags, env: []string{k.account(t, "unlisted", "allclear")}}
		for _, p := range []pod{db, other} {
			admin.begin(t, "drain", "pod/"+p.name).cancelOnce(t, p.uid, "stopping")
		}
		unlisted.run(t, 0, "wait", "pods", "-l", "app=none") // both still have their records, and neither matches

		k.forceDelete(t, db)
		k.awaitPods(t, "db", 1, db)
		for _, target := range [][]string{{"pod/db-0"}, {"pods", "-l", "app=db"}, {target1}} {
			waited := unlisted.run(t, exitTimedOut, append([]string{"wait", "--timeout", outOfTime, "-o", "json"}, target...)...)
			mentions(t, waited.stdout.String(), db.uid)
		}
		equal(t, "whether the pod runs", db.running(), true)

		db.release(t)
		admin.run(t, 0, "wait", "pods", "-l", "app=nothing")
		db.endedBefore(t, time.Now())
		unlisted.run(t, 0, "wait", "pods", "-l", "app=neither", "--timeout", "20s") // that proof counts here too
	})
}

// forgetHistory restarts the API server, which then serves no watch from before.
func (k cluster) forgetHistory(t *testing.T) {
	t.Helper()
	crash(t, "kube-apiserver")()
	await(t, "the API server", func() bool {
		return k.api.Discovery().RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error() == nil
	})
}

func TestARetryFindsAPodThatItLeftRunning(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		web := k.startPod(t, "web", held)
		admin, unlisted := newAllclear(t), newAllclear(t, k.account(t, "unlisted", "allclear"))
		waitForWeb := []string{"wait", "pods", "-n", namespace, "-l", "app=web"}
		admin.begin(t, waitForWeb...).cancelOnce(t, web.uid, "running")
		unlisted.begin(t, waitForWeb...).cancelOnce(t, web.uid, "running")
		unlisted.run(t, exitTimedOut, with(waitForWeb, "--timeout", "1ms")...) // before it has seen anything

		k.kubectl(t, "delete", "pod", web.name, "--wait=false")
		k.forceDelete(t, web)
		unlisted.begin(t, waitForWeb...).cancelOnce(t, web.uid, "unverified")

		k.forgetHistory(t)
		retry := admin.begin(t, waitForWeb...)
		retry.explains(t, "Stopping", "the kubelet still runs it")
		web.release(t)
		retry.exits(t, exitComplete)
		web.endedBefore(t, time.Now())
	})
}

func TestOtherTargetsAskTheKubeletOnceTheHistoryIsGone(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		db := k.startPod(t, "db", held)
		// Each user has a store, so that neither inherits what the other has found.
		a, b := newAllclear(t), newAllclear(t)
		firsts := []drain{a.begin(t, "wait", "pod/db", "-n", namespace), b.begin(t, "wait", "pod/db", "-n", namespace)}
		k.kubectl(t, "delete", "pod", db.name, "--grace-period=6", "--wait=false")
		await(t, "db to get SIGTERM", db.asked)
		freeze(t, "containerd-1")
		for _, first := range firsts {
			first.cancelOnce(t, db.uid, "stopping")
		}
		overdue := time.Now().Add(10 * time.Second)
		k.forceDelete(t, db)
		k.forgetHistory(t)
		await(t, "its grace period to be long over", func() bool { return time.Now().After(overdue) })

		waitForDB := []string{"wait", "pods", "-n", namespace, "-l", "app=db"}
		a.begin(t, waitForDB...).reports(t, db.uid, "unverified")
		freeze(t, "kubelet-1")
		b.begin(t, waitForDB...).explains(t, "Unverified", "its kubelet does not answer")
		equal(t, "whether the pod runs", db.running(), true)
		thaw(t, "containerd-1")
	})
}

func TestWhatChangedBetweenTwoDrains(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		unlisted := k.account(t, "unlisted", "allclear")
		relabel := func(t *testing.T, p pod) {
			k.kubectl(t, "annotate", "pod", p.name, "touched=yes") // so that the history shows it with its old labels
			k.kubectl(t, "label", "pod", p.name, "app=other", "--overwrite")
		}
		stop := func(t *testing.T, p pod) {
			p.release(t)
			await(t, "the record to go", func() bool { return len(k.pods(t, "app="+p.name)) == 0 })
		}

		k.run(t, "a pod that has stopped is no concern of another target's", func(t *testing.T) {
			early, moved, a := k.startPod(t, "early", held), k.startPod(t, "moved"), newAllclear(t, unlisted)
			a.begin(t, "drain", "pod/early", "-n", namespace).cancelOnce(t, early.uid, "stopping")
			relabel(t, moved)
			stop(t, early)

			v := a.verdict(t, 0, "drain", target1, "--pod-selector", "app=moved", "--timeout", "30s")
			equal(t, "the number of its workloads", len(v.Workloads), 0)
			equal(t, "whether the relabelled pod runs", moved.running(), true)
		})

		for name, selection := range map[string][]string{
			"in a namespace": {"drain", "pods", "-n", namespace, "-l"},
			"on a node":      {"drain", target1, "--pod-selector"},
		} {
			k.run(t, "a retry takes only what may still run: "+name, func(t *testing.T) {
				slow, a := k.startPod(t, "slow", held), newAllclear(t, unlisted)
				args := with(selection, "app in (slow,spared,ended,forced)", "--force")
				a.begin(t, args...).cancelOnce(t, slow.uid, "stopping")
				spared, ended, forced := k.startPod(t, "spared"), k.startPod(t, "ended"), k.startPod(t, "forced", held)
				relabel(t, spared)
				k.kubectl(t, "delete", "pod", ended.name, forced.name, "--wait=false")
				stop(t, ended)
				k.forceDelete(t, forced) // last, so that the history up to here has been read once it shows
				stop(t, slow)

				v := a.begin(t, args...).cancelOnce(t, forced.uid, "unverified")
				equal(t, "whether it runs", forced.running(), true)
				equal(t, "the number of workloads, with the inherited one", len(v.Workloads), 2)
				k.requireUntouched(t, spared)
				forced.release(t)
			})
		}
	})
}
