//go:build realcluster

package realcluster

import (
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestServeReadsMarks(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		r := startService(t, "--node-conditions")
		drained := func(t *testing.T, node string) bool {
			return k.condition(t, node, "AllclearDrained") == corev1.ConditionTrue
		}
		// drainOnce cordons a new node, evicts its one pod, and waits for the all-clear.
		drainOnce := func(t *testing.T, node string) noticed {
			p := k.playPod(t, node, k.playNode(t, node))
			k.kubectl(t, "cordon", node)
			k.evict(t, p)
			k.playExit(t, p)
			v := r.completes(t, node, 1)
			await(t, "Drained", func() bool { return drained(t, node) })
			return v
		}
		announced := map[string][]noticed{}

		for tool, mark := range map[string]struct {
			verb, text string
			cordons    bool
		}{
			"karpenter":                    {"taint", karpenterTaint, false},
			"cluster-autoscaler":           {"taint", "ToBeDeletedByClusterAutoscaler=1:NoSchedule", false},
			"aws-node-termination-handler": {"taint", "aws-node-termination-handler/spot-itn=1:NoSchedule", true},
			"medik8s":                      {"taint", "medik8s.io/drain:NoSchedule", true},
			"kured":                        {"annotate", "weave.works/kured-reboot-in-progress=now", true},
		} {
			t.Run(tool, func(t *testing.T) {
				node := k.playNode(t, tool)
				p := k.playPod(t, tool, node)
				if mark.cordons {
					k.kubectl(t, "cordon", node)
				}
				k.kubectl(t, mark.verb, "node", node, mark.text)
				r.reports(t, node, 1, p.uid, "running")
				k.evict(t, p)
				k.playExit(t, p)
				v := r.completes(t, node, 1)
				equal(t, "the tool", v.Tool, tool)
				announced[node] = []noticed{v}
			})
		}

		t.Run("a deletion candidate and a bare cordon are no drains", func(t *testing.T) {
			k.kubectl(t, "taint", "node", k.playNode(t, "candidate"), "DeletionCandidateOfClusterAutoscaler=1:PreferNoSchedule")
			k.kubectl(t, "cordon", k.playNode(t, "cordoned"))
			k.catchUp(t, r)
			announced["candidate"], announced["cordoned"] = nil, nil
		})

		t.Run("a taint taken back cancels", func(t *testing.T) {
			node := k.playNode(t, "spared")
			p := k.playPod(t, node, node)
			k.kubectl(t, "taint", "node", node, karpenterTaint)
			r.reports(t, node, 1, p.uid, "running")
			k.kubectl(t, "taint", "node", node, karpenterTaint+"-")
			announced[node] = []noticed{r.shows(t, node, 1, "cancelled", func(v verdict) bool { return v.State == "cancelled" })}
		})

		t.Run("a pod force-deleted since the cordon blocks with no kubelet to ask", func(t *testing.T) {
			node := k.playNode(t, "forced")
			hidden, p := k.playPod(t, "hidden", node), k.playPod(t, node, node)
			k.kubectl(t, "cordon", node)
			k.kubectl(t, "delete", "pod", hidden.name, "--force", "--grace-period=0")
			k.evict(t, p)
			k.playExit(t, p)
			r.reports(t, node, 1, p.uid, "stopped")
			r.reports(t, node, 1, hidden.uid, "unverified")
		})

		t.Run("late work clears Drained", func(t *testing.T) {
			drainOnce(t, "revisited")
			r.reports(t, "revisited", 2, k.playPod(t, "late", "revisited").uid, "running")
			await(t, "Drained to clear", func() bool { return !drained(t, "revisited") })
		})

		t.Run("a second tool's mark on a drained node announces nothing", func(t *testing.T) {
			announced["twice"] = []noticed{drainOnce(t, "twice")}
			k.kubectl(t, "taint", "node", "twice", karpenterTaint)
		})

		t.Run("changes while the service is down", func(t *testing.T) {
			drainOnce(t, "reopened")
			drainOnce(t, "refilled")
			redrained := drainOnce(t, "redrained")
			k.catchUp(t, r)
			r.stop(t, syscall.SIGKILL)
			k.kubectl(t, "uncordon", "reopened", "redrained")
			late, next := k.playPod(t, "refill", "refilled"), k.playPod(t, "next", "redrained")
			k.kubectl(t, "cordon", "redrained")
			k.evict(t, next)

			r.launch(t)
			r.reports(t, "refilled", 2, late.uid, "running")
			r.reports(t, "redrained", 2, next.uid, "stopping")
			await(t, "Drained to clear", func() bool { return !drained(t, "reopened") && !drained(t, "refilled") && !drained(t, "redrained") })
			k.playExit(t, next)
			announced["redrained"] = []noticed{redrained, r.completes(t, "redrained", 2)}
			k.catchUp(t, r)

			for _, v := range r.drains(t, "forced") {
				equal(t, "whether the drain with an unverified pod is open", v.open(), true)
			}
			for node, drains := range announced {
				equal(t, "the number of drains of "+node, len(r.drains(t, node)), len(drains))
				if len(drains) > 0 {
					requireAnnounced(t, connect(t), drains...)
				}
			}
		})
	}, "NODES=0")
}
