//go:build realcluster

package realcluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestKubectlFlags(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "force", func(t *testing.T) {
			bare := k.startPod(t, "bare")
			refusal := newAllclear(t).run(t, exitError, "drain", target1)
			mentions(t, refusal.stderr.String(), "shop/bare", "--force")
			k.requireUnchanged(t, bare)
		})

		k.run(t, "delete-emptydir-data", func(t *testing.T) {
			api := k.startPod(t, "api")
			cache := k.startPod(t, "cache", func(p *corev1.PodTemplateSpec) {
				p.Spec.Volumes = append(p.Spec.Volumes, corev1.Volume{
					Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
				})
			})
			a := newAllclear(t)
			refusal := a.run(t, exitError, "drain", target1, "--force")
			mentions(t, refusal.stderr.String(), "shop/cache", "--delete-emptydir-data")
			k.requireUnchanged(t, api, cache)

			d := a.drain(t, target1, "--force", "--delete-emptydir-data", "--ignore-daemonsets")
			requireClear(t, d.ends(t, exitComplete), "confirmed", api, cache)
		})

		k.run(t, "dry-run", func(t *testing.T) {
			api := k.startPod(t, "api")
			a := newAllclear(t)
			for _, flag := range []string{"--dry-run", "--dry-run=client", "--dry-run=server"} {
				plan := a.run(t, 0, "drain", target1, "--force", flag)
				mentions(t, plan.stdout.String()+plan.stderr.String(), "shop/api")
				k.requireUnchanged(t, api)
			}
			equal(t, "the list of drains", strings.TrimSpace(a.run(t, 0, "list", "-o", "json").stdout.String()), "[]")
		})

		// Zero must not turn into a force delete, which would leave no report from the kubelet.
		for _, seconds := range []string{"2", "0"} {
			k.run(t, "grace-period="+seconds, func(t *testing.T) {
				worker := k.startPod(t, "worker", held)
				v := newAllclear(t).drain(t, target1, "--force", "--grace-period", seconds).ends(t, exitComplete)
				requireClear(t, v, "confirmed", worker)
				equal(t, "killed", v.workload(worker.uid).Killed, true)
			})
		}

		k.run(t, "pod-selector", func(t *testing.T) {
			api, db := k.startPod(t, "api"), k.startPod(t, "db")
			v := newAllclear(t).drain(t, target1, "--force", "--pod-selector", "app=api").ends(t, exitComplete)
			api.endedBefore(t, v.EndedAt)
			equal(t, "the status of api", v.workload(api.uid).Status, "stopped")
			equal(t, "the kind", v.Target.Kind, "pods")
			mentions(t, v.Subject, "drain.complete.default.pods.")
			k.requireUntouched(t, db)
		})

		k.run(t, "disable-eviction", func(t *testing.T) {
			db := k.startPod(t, "db")
			k.protect(t, "db")
			d := newAllclear(t).drain(t, target1, "--force", "--disable-eviction")
			requireClear(t, d.ends(t, exitComplete), "confirmed", db)
		})
	})
}
