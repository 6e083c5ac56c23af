package watching

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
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
	codec := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	list := &corev1.PodList{Items: make([]corev1.Pod, 40)}
	filler := randfill.NewWithSeed(1).NumElements(1, 2).NilChance(0.1).Funcs(func(f *metav1.FieldsV1, c randfill.Continue) {
		f.SetRawString([]string{`{"f:spec":{"f:nodeName":{}}}`, `{"f:status":{}}`}[c.Intn(2)])
	})
	for i := range list.Items {
		filler.Fill(&list.Items[i])
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Content-Type", runtime.ContentTypeProtobuf); !r.URL.Query().Has("watch") {
			_ = codec.Encode(list, w)
			return
		}
		for i := range list.Items {
			pod, _ := runtime.Encode(codec, &list.Items[i])
			event, _ := (&metav1.WatchEvent{Type: "MODIFIED", Object: runtime.RawExtension{Raw: pod}}).Marshal()
			_, _ = protobuf.LengthDelimitedFramer.NewFrameWriter(w).Write(event)
		}
	}))
	defer server.Close()
	config := &rest.Config{Host: server.URL}
	slim, err := SlimClient(config, server.Client())
	if err != nil {
		t.Fatal(err)
	}
	want, wholeErr := coreclient.NewForConfigOrDie(config).Pods("").List(t.Context(), metav1.ListOptions{})
	listed, listErr := slim.Pods("").List(t.Context(), metav1.ListOptions{})
	watcher, err := slim.Pods("").Watch(t.Context(), metav1.ListOptions{})
	if err := errors.Join(wholeErr, listErr, err); err != nil || len(want.Items) != len(list.Items) {
		t.Fatal(err)
	}
	defer watcher.Stop()
	for i := range want.Items {
		strip(&want.Items[i])
		for _, got := range []runtime.Object{&listed.Items[i], (<-watcher.ResultChan()).Object} {
			if !equality.Semantic.DeepEqual(got, &want.Items[i]) {
				t.Fatal(diff.Diff(got, &want.Items[i]))
			}
		}
	}
}
