package fit

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// cluster gives each node 40 cores, and pods of one core that repel the others of their app.
func cluster(nodeCount, podsEach, apps int) (nodes []*corev1.Node, all []*corev1.Pod) {
	for i := range nodeCount {
		name := fmt.Sprint("n", i)
		nodes = append(nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"host": name}},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("40"), "pods": resource.MustParse("110")}},
		})
		for range podsEach {
			labels := map[string]string{"app": fmt.Sprint(len(all) % apps)}
			all = append(all, &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("p", len(all)), Namespace: "shop", Labels: labels, ManagedFields: unpinned,
					OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: labels["app"], Controller: new(true)}}},
				Spec: corev1.PodSpec{
					NodeName: name, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("1")}}}},
					Affinity: &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
						{TopologyKey: "host", LabelSelector: &metav1.LabelSelector{MatchLabels: labels}},
					}}},
				},
			})
		}
	}
	return nodes, all
}

func evict(*corev1.Pod) fsm.Treatment { return fsm.Evict }

func unfit(placements []wire.Placement) (count int, reason string) {
	for _, placement := range placements {
		if placement.Fits != wire.Fits {
			count, reason = count+1, placement.Reason
		}
	}
	return count, reason
}

func TestPodsMustFitTogetherAndAcrossABatch(t *testing.T) {
	c := New(cluster(3, 25, 1000))
	if count, reason := unfit(c.Empty("n0", evict, nil)); count != 0 {
		t.Fatalf("%d do not fit: %s", count, reason)
	}
	if count, reason := unfit(c.Empty("n1", evict, nil)); count != 35 || reason != "of 3 nodes, 2 closed, 1 short of cpu" {
		t.Fatalf("%d do not fit: %s", count, reason)
	}
	if count, reason := unfit(New(cluster(2, 3, 3)).Empty("n0", evict, nil)); count != 3 || reason != "of 2 nodes, 1 closed, 1 ruled out by pod anti-affinity" {
		t.Fatalf("%d do not fit: %s", count, reason)
	}
}

func BenchmarkLargestCluster(b *testing.B) {
	nodes, all := cluster(5000, 30, 3001)
	b.Run("model and one node", func(b *testing.B) {
		for b.Loop() {
			New(nodes, all).Empty("n0", evict, nil)
		}
	})
	b.Run("peer: one copy of each pod", func(b *testing.B) {
		for b.Loop() {
			for _, pod := range all {
				pod.DeepCopy()
			}
		}
	})
}
