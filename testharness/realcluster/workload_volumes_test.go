//go:build realcluster

package realcluster

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWorkloadWaitsForTheVolumesOfPodsThatWentEarlier(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		node := k.playNode(t, "stored")
		pods := template("db", k.playVolume(t, "shared", node))
		k.playVolume(t, "data-db-0")
		k.playVolume(t, "data-db-1", node)
		k.playVolume(t, "data-other-0", node)
		claim, err := k.api.CoreV1().PersistentVolumeClaims(namespace).Get(t.Context(), "shared", metav1.GetOptions{})
		must(t, err)
		set, err := k.api.AppsV1().StatefulSets(namespace).Create(t.Context(), &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Name: "db"},
			Spec: appsv1.StatefulSetSpec{
				Replicas: new(int32(0)), Selector: &metav1.LabelSelector{MatchLabels: pods.Labels}, Template: pods,
				VolumeClaimTemplates: []corev1.PersistentVolumeClaim{{ObjectMeta: metav1.ObjectMeta{Name: "data"}, Spec: claim.Spec}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
		set.Status.ObservedGeneration = set.Generation // as its controller would
		_, err = k.api.AppsV1().StatefulSets(namespace).UpdateStatus(t.Context(), set, metav1.UpdateOptions{})
		must(t, err)

		d := newTenant(t).wait(t, "statefulset/db", "--wait-volumes")
		d.explains(t, "VolumeAttached", "data-db-1")
		k.playDetach(t, "data-db-1", node)
		d.explains(t, "VolumeAttached", "shared")
		k.playDetach(t, "shared", node)
		d.ends(t, exitComplete)
	}, "NODES=0")
}
