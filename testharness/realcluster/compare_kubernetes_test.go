//go:build realcluster

package realcluster

import (
	"os/exec"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func (r *row) followKubectlDrain(t *testing.T) *row {
	t.Helper()
	r.followExit(kubectlColumn, kubectlDrain(t, node1), map[int]string{0: "drained"})
	return r
}

func (r *row) followRolloutStatus(t *testing.T, target string) *row {
	t.Helper()
	r.followExit(kubectlColumn, spawn(t, exec.Command("kubectl", "-n", namespace, "rollout", "status", target)), map[int]string{0: "rolled out"})
	return r
}

// drainObserved starts a held pod, and has kubectl drain its node while allclear watches.
func (k cluster) drainObserved(t *testing.T, options ...podOption) (*row, pod) {
	t.Helper()
	api := k.startPod(t, "api", append(options, held)...)
	r := observe(t, target1, api.uid).followKubectlDrain(t)
	await(t, "api to get SIGTERM", api.asked)
	return r, api
}

func TestCompareKubernetesStops(t *testing.T) {
	onlyForComparison(t)
	onKubernetes(t, func(k cluster) {
		k.run(t, "graceful", func(t *testing.T) {
			r, api := k.drainObserved(t)
			api.stopSlowly(t)
			r.finish(t, "Graceful stop", api.life)
		})

		k.run(t, "sidecar", func(t *testing.T) {
			r, api := k.drainObserved(t, withSidecar)
			api.release(t)
			api.container("sidecar").stopSlowly(t)
			r.finish(t, "Sidecar outlives the main container", api.life, api.container("sidecar"))
		})

		k.run(t, "killed", func(t *testing.T) {
			r, api := k.drainObserved(t, grace(5))
			r.finish(t, "Killed at the end of its grace period", api.life)
		})

		k.run(t, "finalizer", func(t *testing.T) {
			r, api := k.drainObserved(t, func(p *corev1.PodTemplateSpec) { p.Finalizers = []string{"example.test/backup"} })
			api.stopSlowly(t)
			r.finish(t, "Finalizer keeps the stopped pod's record", api.life)
			k.kubectl(t, "patch", "pod", api.name, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`)
		})

		k.run(t, "uncordon", func(t *testing.T) {
			r, api := k.drainObserved(t)
			k.kubectl(t, "uncordon", node1)
			api.stopSlowly(t)
			r.finish(t, "Uncordoned in mid-drain", api.life)
		})

		t.Run("rolling update", func(t *testing.T) {
			const target = "deployment/web"
			k.createDeployment(t, "web", held)
			old := k.nextPod(t, "web")
			k.roll(t, target)
			r := new(row).followAllclear(newTenant(t).wait(t, target, "--old")).followRolloutStatus(t, target)
			old.stopSlowly(t)
			r.finish(t, "Rolling update", old.life)
		})

		t.Run("scale to zero", func(t *testing.T) {
			const target = "deployment/cart"
			k.createDeployment(t, "cart", held)
			cart := k.nextPod(t, "cart")
			k.kubectl(t, "scale", target, "--replicas=0")
			r := new(row).followAllclear(newTenant(t).wait(t, target)).followRolloutStatus(t, target)
			cart.stopSlowly(t)
			r.finish(t, "Scale to zero", cart.life)
		})
	})
}

func TestCompareKubernetesUpsets(t *testing.T) {
	onlyForComparison(t)
	onKubernetes(t, func(k cluster) {
		k.run(t, "force-deleted during", func(t *testing.T) {
			r, api := k.drainObserved(t)
			k.forceDelete(t, api)
			api.stopSlowly(t)
			r.finish(t, "Force-deleted during the drain", api.life)
		})

		k.run(t, "force-deleted before", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			k.kubectl(t, "delete", "pod", api.name, "--wait=false")
			k.forceDelete(t, api)
			r := new(row).followAllclear(newAllclear(t).wait(t, target1)).followKubectlDrain(t)
			api.stopSlowly(t)
			r.finish(t, "Force-deleted before the drain", api.life)
		})

		k.run(t, "late arrival", func(t *testing.T) {
			r, api := k.drainObserved(t)
			late := k.startPod(t, "report", held)
			api.release(t)
			await(t, "api to exit", api.gone)
			k.evict(t, late) // kubectl does not see it, and allclear only watches.
			late.stopSlowly(t)
			r.finish(t, "A pod arrives in mid-drain", api.life, late.life)
		})

		k.run(t, "frozen kubelet", func(t *testing.T) {
			r, api := k.drainObserved(t)
			freeze(t, "kubelet-1")
			defer thaw(t, "kubelet-1")
			api.stopSlowly(t)
			r.finish(t, "Frozen kubelet", api.life)
		})

		t.Run("frozen kubelet and force delete", func(t *testing.T) {
			r, api := k.drainObserved(t)
			freeze(t, "kubelet-1")
			k.forceDelete(t, api)
			api.stopSlowly(t)
			r.finish(t, "Frozen kubelet, pod force-deleted", api.life)
		})
	})
}
