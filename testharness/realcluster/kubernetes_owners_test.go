//go:build realcluster

package realcluster

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func controlledByCustom(apiVersion, kind, name string) podOption {
	return func(p *corev1.PodTemplateSpec) {
		controlledBy(kind, name)(p)
		p.OwnerReferences[0].APIVersion = apiVersion
	}
}

func TestOwnersThatShareABuiltInKind(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		_, err := k.api.AppsV1().StatefulSets(namespace).Create(t.Context(), &appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Name: "twin"},
			Spec:       appsv1.StatefulSetSpec{Replicas: new(int32(0)), Selector: selector("twin"), Template: template("twin")},
		}, metav1.CreateOptions{})
		must(t, err)

		for _, name := range []string{"db", "twin"} {
			t.Run("the replicas of OpenKruise's StatefulSet "+name+" go one at a time", func(t *testing.T) {
				_, nodes := k.playPool(t, 3)
				set := controlledByCustom("apps.kruise.io/v1beta1", "StatefulSet", name)
				first, second := k.playReadyPod(t, name+"-0", nodes[0], set), k.playReadyPod(t, name+"-1", nodes[1], set)
				d := newAllclear(t).drain(t, nodes[0], nodes[1])
				k.playEviction(t, first)
				d.explains(t, "ReplacementNotReady", "StatefulSet.apps.kruise.io shop/"+name)
				equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
				k.playReadyPod(t, name+"-0", nodes[2], set)
				k.playEviction(t, second)
				d.exits(t, exitComplete).verdicts(t, 2)
			})
		}

		t.Run("only a known DaemonSet's pod is left running", func(t *testing.T) {
			node := k.playOneNode(t)
			known := k.playReadyPod(t, "agent", node, controlledByCustom("apps.kruise.io/v1alpha1", "DaemonSet", "agent"))
			other := k.playReadyPod(t, "other", node, controlledByCustom("rig.test/v1", "DaemonSet", "other"))
			d := newAllclear(t).drain(t, node)
			k.playEviction(t, other)
			d.ends(t, exitComplete)
			equal(t, "whether OpenKruise's pod was left", k.record(t, known).DeletionTimestamp == nil, true)
		})
	}, "NODES=0")
}

func TestBatchWorkOfAnyOwner(t *testing.T) {
	taskRun := func(p *corev1.PodTemplateSpec) {
		controlledByCustom("tekton.dev/v1", "TaskRun", "build")(p)
		p.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	onKubernetes(t, func(k cluster) {
		t.Run("a roll expects no replacement", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			build := k.playReadyPod(t, "build-1", nodes[0], taskRun)
			d := newAllclear(t).drain(t, nodes[0], nodes[1])
			k.playEviction(t, build)
			d.exits(t, exitComplete).verdicts(t, 2)
		})

		t.Run("a gentle drain lets it finish", func(t *testing.T) {
			node := k.playOneNode(t)
			build := k.playReadyPod(t, "build-2", node, taskRun)
			d := newAllclear(t).drain(t, node, "--gentle")
			d.explains(t, "JobRunning", "TaskRun shop/build")
			equal(t, "whether it was left running", k.record(t, build).DeletionTimestamp == nil, true)
			k.playExit(t, build)
			d.ends(t, exitComplete)
		})
	}, "NODES=0")
}
