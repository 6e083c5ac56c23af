//go:build realcluster

package realcluster

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// When the service wakes, its watches of pods and of nodes race each other.
func TestServeNoticesADrainThatWasBegunAgainWhileItWasFrozen(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		r := startService(t)
		begin := func(t *testing.T, node string, taints ...corev1.Taint) pod {
			p := k.playPod(t, node+"-first", k.playNode(t, node, taints...))
			k.kubectl(t, "cordon", node)
			k.evict(t, p)
			id := r.reports(t, node, 1, p.uid, "stopping").ID
			await(t, "the drain's own watches", func() bool {
				log, _ := r.get(t, "/v1/drains/"+id+"/log")
				return bytes.Contains(log, []byte(`"view"`))
			})
			return p
		}
		cancelled := func(t *testing.T, node string) {
			r.shows(t, node, 1, "cancelled", func(v verdict) bool { return v.State == "cancelled" })
		}

		// The API server keeps no time for the cordon of a node that was made with no field at all.
		for node, taints := range map[string][]corev1.Taint{"timed": {{Key: "any", Effect: corev1.TaintEffectPreferNoSchedule}}, "untimed": nil} {
			t.Run("a new pod's eviction overtakes a cordon that is "+node, func(t *testing.T) {
				first := begin(t, node, taints...)
				r.signal(t, syscall.SIGSTOP)
				k.playExit(t, first)
				for i := range 200 { // these hold up the node watch
					label := fmt.Appendf(nil, `{"metadata":{"labels":{"change":"%d"}}}`, i)
					_, err := k.api.CoreV1().Nodes().Patch(t.Context(), node, types.MergePatchType, label, metav1.PatchOptions{})
					must(t, err)
				}
				k.kubectl(t, "uncordon", node)
				next := k.playPod(t, node+"-next", node)
				k.kubectl(t, "cordon", node)
				k.evict(t, next)
				r.signal(t, syscall.SIGCONT)

				cancelled(t, node)
				r.reports(t, node, 2, next.uid, "stopping")
				k.playExit(t, next)
				r.completes(t, node, 2)
			})
		}

		t.Run("the first pod is evicted again, which leaves no trace", func(t *testing.T) {
			first := begin(t, "repeated")
			r.signal(t, syscall.SIGSTOP)
			k.kubectl(t, "uncordon", "repeated")
			k.kubectl(t, "cordon", "repeated")
			k.evict(t, first)
			r.signal(t, syscall.SIGCONT)

			cancelled(t, "repeated")
			r.reports(t, "repeated", 2, first.uid, "stopping")
			k.playExit(t, first)
			r.completes(t, "repeated", 2)
		})

		t.Run("a drain that was cancelled by command stays so", func(t *testing.T) {
			first := begin(t, "called-off")
			allclear{flags: []string{"--server", "nats://" + natsAddress}}.run(t, 0, "cancel", "node/called-off")
			cancelled(t, "called-off")
			r.signal(t, syscall.SIGSTOP)
			k.playExit(t, first)
			r.signal(t, syscall.SIGCONT)
			k.catchUp(t, r)
			equal(t, "the number of drains", len(r.drains(t, "called-off")), 1)
		})
	}, "NODES=0")
}
