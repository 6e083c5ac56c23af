package pods

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

func podOf(apiVersion, kind string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Labels: map[string]string{"pod-template-hash": "1"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: "db-1", Controller: new(true)}},
	}}
}

func TestOwnersAreKnownByGroupAndKind(t *testing.T) {
	for _, c := range []struct {
		apiVersion, kind, key string
		daemon                bool
		treatment             fsm.Treatment
	}{
		{"apps/v1", "StatefulSet", "StatefulSet shop/db-1", false, fsm.Evict},
		{"apps.kruise.io/v1beta1", "StatefulSet", "StatefulSet.apps.kruise.io shop/db-1", false, fsm.Evict},
		{"apps.kruise.io/v1alpha1", "CloneSet", "CloneSet shop/db-1", false, fsm.Evict},
		{"apps/v1", "ReplicaSet", "ReplicaSet shop/db", false, fsm.Evict},
		{"example.test/v1", "ReplicaSet", "ReplicaSet.example.test shop/db-1", false, fsm.Evict},
		{"v1", "ReplicationController", "ReplicationController shop/db-1", false, fsm.Evict},
		{"apps/v1", "DaemonSet", "", true, fsm.Evict},
		{"extensions/v1beta1", "DaemonSet", "", true, fsm.Evict},
		{"apps.kruise.io/v1alpha1", "DaemonSet", "", true, fsm.Evict},
		{"example.test/v1", "DaemonSet", "DaemonSet.example.test shop/db-1", false, fsm.Evict},
		{"batch/v1", "Job", "", false, fsm.Wait},
		{"example.test/v1", "Job", "Job.example.test shop/db-1", false, fsm.Evict},
		{"v1", "Node", "", false, fsm.Evict},
		{"example.test/v1", "Node", "Node.example.test shop/db-1", false, fsm.Evict},
	} {
		t.Run(c.apiVersion+" "+c.kind, func(t *testing.T) {
			pod := podOf(c.apiVersion, c.kind)
			w := Rules{OnNode: true}.Describe(pod, false, events.Workload{})
			if key := GroupKey(w); key != c.key {
				t.Errorf("the key is %q, want %q", key, c.key)
			}
			if ignored := w.Ignored != ""; ignored != c.daemon || Exempt(pod) != c.daemon {
				t.Errorf("ignored is %t and exempt %t, want %t", ignored, Exempt(pod), c.daemon)
			}
			if got := fsm.PreferenceOf(w).Treatment; got != c.treatment {
				t.Errorf("the treatment is %s, want %s", got, c.treatment)
			}
		})
	}
}

func TestAPodThatRunsToItsEndIsBatchWork(t *testing.T) {
	for policy, batch := range map[corev1.RestartPolicy]bool{
		corev1.RestartPolicyNever: true, corev1.RestartPolicyOnFailure: true, corev1.RestartPolicyAlways: false,
	} {
		t.Run(string(policy), func(t *testing.T) {
			pod := podOf("tekton.dev/v1", "TaskRun")
			pod.Spec.RestartPolicy = policy
			w := Rules{OnNode: true}.Describe(pod, false, events.Workload{})
			if awaited := GroupKey(w) != ""; awaited == batch || GroupKeyOf(pod) != GroupKey(w) {
				t.Errorf("the keys are %q and %q", GroupKey(w), GroupKeyOf(pod))
			}
			if Remade(pod) == batch {
				t.Errorf("remade is %t", batch)
			}
			if waits := fsm.PreferenceOf(w).Treatment == fsm.Wait; waits != batch {
				t.Errorf("a gentle drain waits: %t", waits)
			}
			if _, harm := fsm.Rehearse(events.Policy{}, []events.Workload{w}, nil, time.Now()); (len(harm) == 1) != batch {
				t.Errorf("a plain drain's harm is %v", harm)
			}
		})
	}
}

func TestAJobsPodIsRemadeButNotAwaited(t *testing.T) {
	pod := podOf("batch/v1", "Job")
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	if !Remade(pod) || GroupKeyOf(pod) != "" {
		t.Fatalf("remade is %t, and the key %q", Remade(pod), GroupKeyOf(pod))
	}
}

func TestAGentleDrainWaitsForBatchWorkWithoutAnOwner(t *testing.T) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever}}
	policy := events.Policy{Gentle: true}
	w := Rules{Policy: policy, OnNode: true}.Describe(pod, false, events.Workload{})
	steps, _ := fsm.Rehearse(policy, []events.Workload{w}, nil, time.Now())
	if w.Protected != "" || steps[0].Treatment != fsm.Wait || !strings.HasPrefix(steps[0].Hold.Message, "is batch work") {
		t.Fatalf("protected is %q, and the step %+v", w.Protected, steps[0])
	}
}

func TestANamesakesPodDoesNotBelongToAStatefulSet(t *testing.T) {
	target := events.Target{Kind: events.KindStatefulSet, Namespace: "shop", Name: "db-1"}
	for apiVersion, want := range map[string]bool{"apps/v1": true, "apps.kruise.io/v1beta1": false} {
		w := Rules{}.Describe(podOf(apiVersion, "StatefulSet"), false, events.Workload{})
		if fsm.Belongs(w, target) != want {
			t.Errorf("%s: want %t", apiVersion, want)
		}
	}
}
