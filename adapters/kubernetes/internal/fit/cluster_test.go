package fit

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubetest"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// twoZones has a closed node "a" and an open one "b", of two cores each, and named as their zones.
func twoZones(records ...runtime.Object) *Cluster {
	var nodes []*corev1.Node
	for _, name := range []string{"a", "b"} {
		nodes = append(nodes, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelTopologyZone: name}},
			Spec:       corev1.NodeSpec{Unschedulable: name == "a"},
			Status:     corev1.NodeStatus{Allocatable: corev1.ResourceList{"cpu": resource.MustParse("2"), "pods": resource.MustParse("9")}},
		})
	}
	return New(nodes, objects.NewReader(kubetest.Cluster(records).Client, objects.OneByOne))
}

func scheduled(name, node string, traits ...kubetest.Trait) *corev1.Pod {
	pod := kubetest.Pod(name, node)
	pod.ManagedFields = make([]metav1.ManagedFieldsEntry, 1)
	for _, trait := range traits {
		trait(pod)
	}
	return pod
}

func asking(name corev1.ResourceName, amount string) kubetest.Trait {
	return func(pod *corev1.Pod) {
		pod.Spec.Containers = []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{name: resource.MustParse(amount)}}}}
	}
}

func boundVolume(zone string, more ...runtime.Object) []runtime.Object {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "disk", Labels: map[string]string{corev1.LabelTopologyZone: zone}}}
	volume.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: "csi"}
	return append(more, volume, &corev1.PersistentVolumeClaim{ObjectMeta: kubetest.Meta("data"), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: "disk"}})
}

func TestWhatIsNotModelledIsUnknown(t *testing.T) {
	limited := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: "b"}}
	limited.Spec.Drivers = []storagev1.CSINodeDriver{{Name: "csi", Allocatable: &storagev1.VolumeNodeResources{Count: new(int32(1))}}}
	resized := func(pod *corev1.Pod) { pod.ManagedFields[0].Subresource = "resize" }
	for name, c := range map[string]struct {
		pod     *corev1.Pod
		records []runtime.Object
		fits    wire.Fit
		reason  string
	}{
		"it has room":              {scheduled("p", "a", asking("cpu", "2")), nil, wire.Fits, ""},
		"it has none":              {scheduled("p", "a", asking("cpu", "3")), nil, wire.FitsNot, "of 2 nodes, 1 closed, 1 short of cpu"},
		"it has been resized":      {scheduled("p", "a", asking("cpu", "3"), resized), nil, wire.FitUnknown, "resized"},
		"DRA serves its resource":  {scheduled("p", "a", asking("example.com/gpu", "1")), nil, wire.FitUnknown, "dynamic resource allocation"},
		"a volume in its own zone": {scheduled("p", "a", kubetest.Claiming("data")), boundVolume("a"), wire.FitsNot, "outside the zone"},
		"a volume in both zones":   {scheduled("p", "a", kubetest.Claiming("data")), boundVolume("a__b"), wire.Fits, ""},
		"a limit on attachments":   {scheduled("p", "a", kubetest.Claiming("data")), boundVolume("b", limited), wire.FitUnknown, "limit"},
	} {
		got := twoZones(c.records...).Place(t.Context(), c.pod, "a")
		if got.Fits != c.fits || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestPodsTakeUpRoomUntilTheyLeave(t *testing.T) {
	c := twoZones()
	c.Add(pods.PeerOf(scheduled("other", "b", asking("cpu", "1500m"))))
	pod := scheduled("p", "a", asking("cpu", "1"))
	if got := c.Place(t.Context(), pod, "a"); got.Fits != wire.FitsNot {
		t.Errorf("beside the other: %+v", got)
	}
	c.Remove("other")
	if got := c.Place(t.Context(), pod, "a"); got.Node != "b" {
		t.Errorf("without it: %+v", got)
	}
}

func TestADetachedPodDoesNotCountInASpreadByItsHash(t *testing.T) {
	spread := func(pod *corev1.Pod) {
		pod.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
			MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule,
			LabelSelector: &metav1.LabelSelector{}, MatchLabelKeys: []string{"pod-template-hash"},
		}}
	}
	detached := func(pod *corev1.Pod) { pod.Labels = pods.WithoutHash(pod.Labels) }
	for want, old := range map[wire.Fit]*corev1.Pod{wire.Fits: scheduled("p", "a"), wire.FitsNot: scheduled("p", "a", detached)} {
		c := twoZones()
		c.Add(pods.PeerOf(old))
		c.Add(pods.PeerOf(scheduled("peer", "b")))
		if got := c.Place(t.Context(), scheduled("new", "", spread), "a"); got.Fits != want {
			t.Errorf("beside %v: got %+v", old.Labels, got)
		}
	}
}
