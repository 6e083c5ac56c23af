package targets

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/events"
)

func TestReplicasAreReadFromTheOwnerAndNoNamesake(t *testing.T) {
	const unknown = -1
	web := metav1.ObjectMeta{Namespace: "shop", Name: "web"}
	replicaSet := func(name, ownersVersion string) *appsv1.ReplicaSet {
		set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(2))}}
		if ownersVersion != "" {
			set.OwnerReferences = []metav1.OwnerReference{{APIVersion: ownersVersion, Kind: "Deployment", Name: "web", Controller: new(true)}}
		}
		return set
	}
	client := fake.NewClientset(
		&appsv1.StatefulSet{ObjectMeta: web, Spec: appsv1.StatefulSetSpec{Replicas: new(int32(3))}},
		&appsv1.Deployment{ObjectMeta: web, Spec: appsv1.DeploymentSpec{Replicas: new(int32(5))}},
		replicaSet("web-own", "apps/v1"), replicaSet("web-foreign", "example.test/v1"), replicaSet("web-orphan", ""),
	)
	for owner, want := range map[events.Controller]int{
		{Kind: "StatefulSet", Name: "web"}:                       3,
		{Kind: "StatefulSet", Name: "gone"}:                      0,
		{Kind: "StatefulSet.apps.kruise.io", Name: "web"}:        unknown,
		{Kind: "ReplicaSet", Name: "web-own", Group: "web"}:      5,
		{Kind: "ReplicaSet", Name: "web-pruned", Group: "web"}:   5,
		{Kind: "ReplicaSet", Name: "web-foreign", Group: "web"}:  unknown,
		{Kind: "ReplicaSet", Name: "web-orphan", Group: "web"}:   2,
		{Kind: "ReplicaSet", Name: "web-orphan"}:                 2,
		{Kind: "ReplicaSet", Name: "gone-pruned", Group: "gone"}: 0,
	} {
		count, err := Replicas(t.Context(), client, "shop", owner)
		if got := ptr.Deref(count, unknown); err != nil || got != want {
			t.Errorf("%+v: got %d, %v; want %d", owner, got, err, want)
		}
	}
}
