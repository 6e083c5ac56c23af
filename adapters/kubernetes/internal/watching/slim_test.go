package watching

import (
	"bytes"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/randfill"
)

// strip clears what no drain may read of a watched pod.
func strip(pod *corev1.Pod) {
	for _, entry := range pod.ManagedFields {
		if entry.FieldsV1 != nil && !bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte("f:nodeName")) {
			*entry.FieldsV1 = metav1.FieldsV1{}
		}
	}
	for _, containers := range [][]corev1.Container{pod.Spec.Containers, pod.Spec.InitContainers} {
		for i := range containers {
			c := &containers[i]
			c.Image, c.Command, c.Args, c.Ports, c.EnvFrom, c.Env, c.Resources, c.VolumeMounts = "", nil, nil, nil, nil, nil, corev1.ResourceRequirements{}, nil
			c.LivenessProbe, c.ReadinessProbe, c.StartupProbe, c.SecurityContext = nil, nil, nil, nil
			c.TerminationMessagePath, c.TerminationMessagePolicy, c.ImagePullPolicy = "", "", ""
		}
	}
	for i := range pod.Spec.Volumes {
		v := &pod.Spec.Volumes[i]
		v.Projected, v.ConfigMap, v.Secret, v.DownwardAPI = nil, nil, nil, nil
	}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses} {
		for i := range statuses {
			s := &statuses[i]
			s.Image, s.ImageID, s.AllocatedResources, s.Resources, s.VolumeMounts, s.User = "", "", nil, nil, nil, nil
		}
	}
}

func TestASlimPodLacksOnlyHowToRunIt(t *testing.T) {
	codec := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)
	filler := randfill.NewWithSeed(1).NumElements(1, 2).NilChance(0.1).Funcs(func(f *metav1.FieldsV1, c randfill.Continue) {
		f.SetRawString([]string{`{"f:spec":{"f:nodeName":{}}}`, `{"f:status":{}}`}[c.Intn(2)])
	})
	for round := range 40 {
		list := &corev1.PodList{Items: make([]corev1.Pod, 2)}
		filler.Fill(&list.Items[0])
		filler.Fill(&list.Items[1])
		object, kind := runtime.Object(list), "PodList"
		if round%2 == 0 {
			object, kind = &list.Items[0], "Pod"
		}
		object.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind(kind))
		data, err := runtime.Encode(codec, object)
		if err != nil {
			t.Fatal(err)
		}
		want, wholeErr := runtime.Decode(codec, data)
		got, err := runtime.Decode(slimDecoder{codec}, data)
		if err != nil || wholeErr != nil {
			t.Fatal(err, wholeErr)
		}
		switch want := want.(type) {
		case *corev1.Pod:
			strip(want)
		case *corev1.PodList:
			strip(&want.Items[0])
			strip(&want.Items[1])
		}
		if !equality.Semantic.DeepEqual(got, want) {
			t.Fatal(diff.Diff(got, want))
		}
		if _, err := runtime.Decode(slimDecoder{codec}, data[:len(data)/2]); err == nil {
			t.Fatal("half a message was decoded")
		}
	}
}
