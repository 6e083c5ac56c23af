//go:build realcluster

package realcluster

import (
	"os"
	"testing"
	"time"
)

func TestRuntimeLosesAContainer(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web, a := k.startPod(t, "web", held), newAllclear(t)
		d := a.drain(t, target1, "--force", "--require-node-check")
		await(t, "web to get SIGTERM", web.asked)
		restart := crash(t, "containerd-1")
		must(t, os.Rename("/run/containerd-1", "/run/containerd-1.old"))
		restart()

		d.explains(t, "Unverified", "runtime lost")
		equal(t, "whether the pod runs", web.running(), true)
		web.release(t)
		await(t, "the pod to end", web.gone)
		a.run(t, 0, "attest", target1, "--workload", "shop/web", "--reason", "its process is gone")
		requireClear(t, d.ends(t, exitComplete), "attested", web)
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
			waited := owner.user.run(t, exitTimedOut, append([]string{"wait", "--timeout", "2s"}, selection...)...)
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
			admin.run(t, exitTimedOut, "drain", "pod/"+p.name, "--timeout", "2s")
		}
		unlisted.run(t, 0, "wait", "pods", "-l", "app=none") // both still have their records, and neither matches

		k.forceDelete(t, db)
		k.awaitPods(t, "db", 1, db)
		for _, target := range [][]string{{"pod/db-0"}, {"pods", "-l", "app=db"}, {target1}} {
			waited := unlisted.run(t, exitTimedOut, append([]string{"wait", "--timeout", "2s", "-o", "json"}, target...)...)
			mentions(t, waited.stdout.String(), db.uid)
		}
		equal(t, "whether the pod runs", db.running(), true)

		db.release(t)
		admin.run(t, 0, "wait", "pods", "-l", "app=nothing")
		db.endedBefore(t, time.Now())
		unlisted.run(t, 0, "wait", "pods", "-l", "app=neither", "--timeout", "20s") // that proof counts here too
	})
}

func TestAPodThatStoppedAfterItsDrainIsNoConcernOfAnothers(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.applyShippedRoles(t)
		early, moved := k.startPod(t, "early", held), k.startPod(t, "moved")
		a := newAllclear(t, k.account(t, "unlisted", "allclear"))
		a.run(t, exitTimedOut, "drain", "pod/early", "-n", namespace, "--timeout", "2s")
		k.kubectl(t, "annotate", "pod", moved.name, "touched=yes")
		k.kubectl(t, "label", "pod", moved.name, "app=other", "--overwrite")
		early.release(t)
		await(t, "the record to go", func() bool { return len(k.pods(t, "app=early")) == 0 })

		v := a.verdict(t, 0, "drain", target1, "--pod-selector", "app=moved", "--timeout", "30s")
		equal(t, "the number of its workloads", len(v.Workloads), 0)
		equal(t, "whether the relabelled pod runs", moved.running(), true)
	})
}
