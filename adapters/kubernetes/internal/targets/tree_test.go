package targets

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
)

func maker(name, image string, replicas int32) *controller {
	return &controller{
		ObjectMeta: metav1.ObjectMeta{Name: name}, replicas: replicas, observed: true,
		template: &corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Image: image}}}},
	}
}

func TestOldIsClosedOnlyWhenNoOldRevisionCanMakeAPod(t *testing.T) {
	lagging := maker("web-a", "a", 0)
	lagging.observed = false
	for name, c := range map[string]struct {
		makers []*controller
		closed bool
	}{
		"rolled out":           {[]*controller{maker("web-a", "a", 0), maker("web-b", "b", 2)}, true},
		"rolling":              {[]*controller{maker("web-a", "a", 1), maker("web-b", "b", 2)}, false},
		"a lagging ReplicaSet": {[]*controller{lagging, maker("web-b", "b", 2)}, false},
		"paused at zero":       {[]*controller{maker("web-a", "a", 0)}, false},
	} {
		f := controllerTree{target: events.Target{Kind: events.KindDeployment, Old: true}, head: maker("web", "b", 2), makers: c.makers}
		if state := f.state(); state.Closed != c.closed || state.Closing == c.closed {
			t.Errorf("%s: got %+v", name, state)
		}
	}
}

func TestARevisionOutlivesItsPrunedReplicaSet(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{
		{Kind: "ReplicaSet", Name: "web-a", UID: "pruned", Controller: new(true)},
	}}}
	rolledBack := controllerTree{target: events.Target{Kind: events.KindDeployment}, head: maker("web", "a", 1), makers: []*controller{maker("web-a", "a", 1)}}
	if pods.RevisionOf(pod) != rolledBack.current() {
		t.Fatalf("%s is not %s", pods.RevisionOf(pod), rolledBack.current())
	}
}

func TestATerminatingPodOfAnEarlierStatefulSetIsAStray(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: &metav1.Time{}}}
	pod.Name, pod.Labels = "db-0", map[string]string{"statefulset.kubernetes.io/pod-name": "db-0"}
	if !stray(pod, "db") || stray(pod, "d") {
		t.Fatal("a stray is told by its set's name")
	}
}
