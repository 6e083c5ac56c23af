//go:build realcluster

package realcluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWorkloadRollouts(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runCases(t, map[string]workloadCase{
			"rolling":        rollingUpdate,
			"recreate":       recreateRollout,
			"paused-early":   pausedBeforeRollout,
			"paused-halfway": pausedDuringRollout,
			"rollback":       rollback,
			"no-rollout":     noRollout,
			"failed-pod":     failedPodLeftBehind,
			"stateful":       statefulSetRollout,
			"config":         deploymentConfigRollout,
		})
	})
}

func rollingUpdate(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	k.createDeployment(t, app, held)
	k.kubectl(t, "scale", target, "--replicas=2")
	old := k.awaitPods(t, app, 2)

	k.roll(t, target)
	d := newTenant(t).waitOld(t, target)
	// This is the early answer that users act on today: the old pods are held, and still run.
	k.kubectl(t, "rollout", "status", target)
	current := k.awaitPods(t, app, 2, old...)

	requireStopped(t, d.finish(t, old...), "deployment-old", app, old...)
	k.requireUntouched(t, current...)
}

func recreateRollout(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	k.createDeployment(t, app, held)
	k.patchSpec(t, target, `{"strategy":{"type":"Recreate","rollingUpdate":null}}`)
	old := k.nextPod(t, app)

	k.roll(t, target)
	requireStopped(t, newTenant(t).waitOld(t, target).finish(t, old), "deployment-old", app, old)
	k.requireUntouched(t, k.nextPod(t, app, old))
}

// No ReplicaSet has the new template yet, so the only one there is must count as old.
func pausedBeforeRollout(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	k.createDeployment(t, app, held)
	old := k.nextPod(t, app)
	k.kubectl(t, "rollout", "pause", target)
	k.roll(t, target)

	d := newTenant(t).waitOld(t, target)
	d.explains(t, "TargetOpen", "rollout is paused")
	k.requireUntouched(t, old)
	k.kubectl(t, "rollout", "resume", target)
	requireStopped(t, d.finish(t, old), "deployment-old", app, old)
}

// stallRollout leaves a Deployment with one pod of each revision, as the new one never counts as available.
func (k cluster) stallRollout(t *testing.T, app string) (old, next pod) {
	t.Helper()
	k.createDeployment(t, app, held)
	old = k.nextPod(t, app)
	k.patchSpec(t, "deployment/"+app,
		`{"template":{"metadata":{"annotations":{"release":"next"}},"spec":{"readinessGates":[{"conditionType":"example.test/never"}]}}}`)
	return old, k.nextPod(t, app, old)
}

func pausedDuringRollout(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	old, next := k.stallRollout(t, app)
	k.kubectl(t, "rollout", "pause", target)

	d := newTenant(t).waitOld(t, target)
	d.explains(t, "TargetOpen", "rollout is paused")
	k.requireUntouched(t, old)
	k.patchSpec(t, target, `{"paused":false,"strategy":{"rollingUpdate":{"maxUnavailable":1}}}`)
	requireStopped(t, d.finish(t, old), "deployment-old", app, old)
	k.requireUntouched(t, next)
}

func rollback(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	first, second := k.stallRollout(t, app)
	a := newTenant(t)

	during := a.waitOld(t, target)
	during.reports(t, first.uid, "running")
	k.kubectl(t, "rollout", "undo", target)
	equal(t, "the subject", during.ends(t, exitCancelled).Subject, "drain.cancelled.default.deployment-old.shop."+app)

	requireStopped(t, a.waitOld(t, target).finish(t, second), "deployment-old", app, second)
	k.requireUntouched(t, first)
}

func noRollout(t *testing.T, k cluster, app string) {
	k.createDeployment(t, app)
	current := k.nextPod(t, app)
	requireStopped(t, newTenant(t).wait(t, "deployment/"+app, "--old").ends(t, exitComplete), "deployment-old", app)
	k.requireUntouched(t, current)
}

// A ReplicaSet never deletes a failed pod, so a wait for its record to go would not end.
func failedPodLeftBehind(t *testing.T, k cluster, app string) {
	target := "deployment/" + app
	k.createDeployment(t, app, held)
	failed := k.nextPod(t, app)
	failed.release(t)
	k.patchSpec(t, "pod/"+failed.name, `{"activeDeadlineSeconds":1}`)
	await(t, "the pod to fail", func() bool { return k.record(t, failed).Status.Phase == corev1.PodFailed })
	old := k.nextPod(t, app, failed)

	k.roll(t, target)
	v := newTenant(t).waitOld(t, target).finish(t, old)
	equal(t, "the evidence", v.Evidence, "confirmed")
	old.endedBefore(t, v.EndedAt)
	failed.endedBefore(t, v.EndedAt)
	if k.record(t, failed) == nil {
		t.Error("the failed pod was not left behind")
	}
}

// The replacement has the old pod's name.
func statefulSetRollout(t *testing.T, k cluster, app string) {
	target := "statefulset/" + app
	k.createStatefulSet(t, app, held)
	old := k.nextPod(t, app)

	k.roll(t, target)
	requireStopped(t, newTenant(t).waitOld(t, target).finish(t, old), "statefulset-old", app, old)
	k.requireUntouched(t, k.nextPod(t, app, old))
}

// The test plays OpenShift's deployer, which gives each version a replication controller.
func deploymentConfigRollout(t *testing.T, k cluster, app string) {
	deploy := func(config, version string) pod {
		name := config + "-" + version
		k.createReplicationController(t, name, 1, map[string]string{
			"openshift.io/deployment-config.name":           config,
			"openshift.io/deployment-config.latest-version": version,
		}, held)
		return k.nextPod(t, name)
	}
	// As text, 9 would sort after 10.
	old, current, unrelated := deploy(app, "9"), deploy(app, "10"), deploy(app+"-other", "1")
	a := newTenant(t)

	d := a.waitOld(t, "replicationcontroller/"+app+"-10")
	d.explains(t, "TargetOpen", app+"-9")
	k.kubectl(t, "scale", "replicationcontroller/"+app+"-9", "--replicas=0")
	requireStopped(t, d.finish(t, old), "replicationcontroller-old", app+"-10", old)
	k.requireUntouched(t, current, unrelated)

	k.createReplicationController(t, app, 0, nil)
	mentions(t, a.run(t, exitError, "wait", "replicationcontroller/"+app, "--old").stderr.String(), "DeploymentConfig")
}
