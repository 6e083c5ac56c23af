//go:build realcluster

package realcluster

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWorkloadDrains(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		// This one freezes the controllers, so it runs alone.
		t.Run("lagging", func(t *testing.T) { laggingController(t, k) })
		k.runCases(t, map[string]workloadCase{
			"web":       drainThenRestore("deployment"),
			"db":        drainThenRestore("statefulset"),
			"legacy":    drainThenRestore("replicationcontroller"),
			"by-hand":   scaledToZeroByAnother,
			"scaled-up": scalingUpCancels,
			"deleted":   deletedMidDrain,
			"orphaned":  orphanedWhileTerminating,
			"single":    onePod,
			"selected":  selectedPods,
			"tenant":    oneNamespacesRights,
		})
	})
}

func (k cluster) createWorkload(t *testing.T, kind, app string) (target string) {
	t.Helper()
	switch kind {
	case "deployment":
		k.createDeployment(t, app, held)
	case "statefulset":
		k.createStatefulSet(t, app, held)
	default:
		k.createReplicationController(t, app, 1, nil, held)
	}
	return kind + "/" + app
}

func drainThenRestore(kind string) workloadCase {
	return func(t *testing.T, k cluster, app string) {
		target := k.createWorkload(t, kind, app)
		first := k.nextPod(t, app)
		k.kubectl(t, "scale", target, "--replicas=2")
		second := k.nextPod(t, app, first)
		a := newTenant(t)

		// A StatefulSet stops its last pod first.
		requireStopped(t, a.drain(t, target).finish(t, second, first), kind, app, first, second)
		equal(t, "the replicas", k.replicas(t, target), "0")

		// A second drain must not record zero as the count, and another machine can restore it.
		a.drain(t, target).ends(t, exitComplete)
		newTenant(t).run(t, 0, "restore", target)
		equal(t, "the replicas", k.replicas(t, target), "2")
	}
}

func scaledToZeroByAnother(t *testing.T, k cluster, app string) {
	target := k.createWorkload(t, "deployment", app)
	own := k.nextPod(t, app)
	lookalike := k.createPod(t, app) // It has the Deployment's labels, but not its owner.
	k.nextPod(t, app, own)
	a := newTenant(t)

	d := a.wait(t, target)
	d.explains(t, "TargetOpen", "--old")
	k.requireUntouched(t, own)
	k.kubectl(t, "scale", target, "--replicas=0")
	requireStopped(t, d.finish(t, own), "deployment", app, own)
	mentions(t, d.stderr.String(), "--old")
	k.requireUntouched(t, lookalike)

	a.refuses(t, "restore", target, "other than allclear")
	equal(t, "the replicas", k.replicas(t, target), "0")
}

func scalingUpCancels(t *testing.T, k cluster, app string) {
	target := k.createWorkload(t, "deployment", app)
	p := k.nextPod(t, app)
	k.kubectl(t, "autoscale", target, "--name=elastic", "--max=3")
	a := newTenant(t)

	d := a.drain(t, target)
	d.reports(t, p.uid, "stopping")
	k.kubectl(t, "scale", target, "--replicas=1")
	equal(t, "the subject", d.ends(t, exitCancelled).Subject, "drain.cancelled.default.deployment.shop."+app)
	mentions(t, d.stderr.String(), "autoscaler", "elastic")
	equal(t, "the replicas", k.replicas(t, target), "1")

	// The count that allclear recorded is still there, but this zero is not its own.
	k.kubectl(t, "scale", target, "--replicas=0")
	a.refuses(t, "restore", target, "other than allclear")
	equal(t, "the replicas", k.replicas(t, target), "0")
}

func deletedMidDrain(t *testing.T, k cluster, app string) {
	target := k.createWorkload(t, "deployment", app)
	p := k.nextPod(t, app)

	d := newTenant(t).drain(t, target).byID(t)
	d.reports(t, p.uid, "stopping")
	k.kubectl(t, "delete", target)
	await(t, "the ReplicaSet to go", func() bool {
		sets, err := k.api.AppsV1().ReplicaSets(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		must(t, err)
		return len(sets.Items) == 0
	})
	requireStopped(t, d.finish(t, p), "deployment", app, p)
}

// While the controllers lag, one Deployment lists no pods and the other no old ReplicaSet.
func laggingController(t *testing.T, k cluster) {
	k.createDeployment(t, "behind", held)
	old := k.nextPod(t, "behind")
	freeze(t, "kube-controller-manager")
	defer thaw(t, "kube-controller-manager")
	k.createDeployment(t, "unborn")
	k.roll(t, "deployment/behind")

	unborn, behind := newTenant(t).drain(t, "deployment/unborn"), newTenant(t).waitOld(t, "deployment/behind")
	unborn.explains(t, "TargetOpen", "generation")
	behind.explains(t, "TargetOpen", "generation")
	thaw(t, "kube-controller-manager")

	v := unborn.ends(t, exitComplete)
	requireStopped(t, behind.finish(t, old), "deployment-old", "behind", old)
	// The controller may have started a pod before it saw the zero.
	current := k.nextPod(t, "behind", old)
	for _, l := range livesOn(t, node1) {
		if l != old.life && l != current.life {
			l.endedBefore(t, v.EndedAt)
		}
	}
	k.removeApp(t, "behind")
}

func orphanedWhileTerminating(t *testing.T, k cluster, app string) {
	target := k.createWorkload(t, "deployment", app)
	p := k.nextPod(t, app)
	k.kubectl(t, "scale", target, "--replicas=0")
	await(t, "the pod to terminate", func() bool {
		return k.kubectl(t, "get", "pod", p.name, "-o", "jsonpath={.metadata.deletionTimestamp}") != ""
	})
	// The Deployment makes another of the same name, for whose deletion kubectl could wait for ever.
	k.kubectl(t, "delete", "replicaset", "-l", "app="+app, "--cascade=orphan", "--wait=false")
	await(t, "the pod to lose its owner", func() bool {
		return k.kubectl(t, "get", "pod", p.name, "-o", "jsonpath={.metadata.ownerReferences}") == ""
	})
	requireStopped(t, newTenant(t).drain(t, target).finish(t, p), "deployment", app, p)
}
