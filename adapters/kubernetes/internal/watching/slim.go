package watching

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// SlimClient returns a client whose pods lack the parts that say how to run them, which is most of the cost of decoding one.
func SlimClient(config *rest.Config, client *http.Client) (coreclient.PodsGetter, error) {
	config = rest.CopyConfig(config)
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.APIPath = "/api"
	config.NegotiatedSerializer = slimCodecs{scheme.Codecs.WithoutConversion()}
	restClient, err := rest.RESTClientForConfigAndClient(config, client)
	return coreclient.New(restClient), err
}

var (
	slimContainer = only(fieldsOf[corev1.Container](nil, "Image", "Command", "Args", "Ports", "EnvFrom", "Env", "Resources", "VolumeMounts",
		"LivenessProbe", "ReadinessProbe", "StartupProbe", "TerminationMessagePath", "TerminationMessagePolicy", "ImagePullPolicy", "SecurityContext"))
	slimStatus    = only(fieldsOf[corev1.ContainerStatus](nil, "Image", "ImageID", "AllocatedResources", "Resources", "VolumeMounts", "User"))
	slimManager   = only(fieldsOf[metav1.ManagedFieldsEntry](ifItPins, "FieldsV1"))
	slimMeta      = only(fieldsOf[metav1.ObjectMeta](slimManager, "ManagedFields"))
	slimSource    = only(fieldsOf[corev1.VolumeSource](nil, "Projected", "ConfigMap", "Secret", "DownwardAPI"))
	slimVolume    = only(fieldsOf[corev1.Volume](slimSource, "VolumeSource"))
	slimSpec      = only(fieldsOf[corev1.PodSpec](slimContainer, "Containers", "InitContainers"), fieldsOf[corev1.PodSpec](slimVolume, "Volumes"))
	slimPodStatus = only(fieldsOf[corev1.PodStatus](slimStatus, "ContainerStatuses", "InitContainerStatuses"))
	slimPod       = only(fieldsOf[corev1.Pod](slimMeta, "ObjectMeta"), fieldsOf[corev1.Pod](slimSpec, "Spec"), fieldsOf[corev1.Pod](slimPodStatus, "Status"))
	slimList      = ofKind("PodList", only(fieldsOf[corev1.PodList](slimPod, "Items")))
	slimEvent     = only(fieldsOf[metav1.WatchEvent](only(fieldsOf[runtime.RawExtension](ofKind("Pod", slimPod), "Raw")), "Object"))
)

// trim appends what is wanted of a protobuf message. A nil one drops the field that holds it.
type trim func(out, message []byte) []byte

type fieldTrims map[protowire.Number]trim

func fieldsOf[T any](how trim, names ...string) fieldTrims {
	trims := fieldTrims{}
	for _, name := range names {
		field, _ := reflect.TypeFor[T]().FieldByName(name)
		number, _ := strconv.Atoi(strings.Split(field.Tag.Get("protobuf"), ",")[1]) // a wrong name panics as the program starts
		trims[protowire.Number(number)] = how
	}
	return trims
}

// ofKind trims an object in the API's envelope, which begins with its kind. It leaves any other whole.
func ofKind(kind string, how trim) trim {
	const magic = "k8s\x00"
	header, _ := (&runtime.TypeMeta{APIVersion: "v1", Kind: kind}).Marshal() // it cannot fail
	start := protowire.AppendBytes([]byte(magic+"\n"), header)
	inside := only(fieldsOf[runtime.Unknown](how, "Raw"))
	return func(out, message []byte) []byte {
		if !bytes.HasPrefix(message, start) {
			return append(out, message...)
		}
		return inside(append(out, magic...), message[len(magic):])
	}
}

func ifItPins(out, fields []byte) []byte {
	if bytes.Contains(fields, []byte(`nodeName"`)) {
		return append(out, fields...)
	}
	return out
}

// only trims the given fields, and keeps all others.
func only(sets ...fieldTrims) trim {
	var named [64]bool
	var trims [64]trim
	for _, set := range sets {
		for number, how := range set {
			named[number] = true
			trims[number] = how
		}
	}
	return func(out, message []byte) []byte {
		for len(message) > 0 {
			number, kind, size := protowire.ConsumeField(message)
			if size < 0 {
				return append(out, message...) // for the decoder to refuse
			}
			field := message[:size]
			message = message[size:]
			if int(number) >= len(named) || !named[number] || kind != protowire.BytesType {
				out = append(out, field...)
				continue
			}
			if how := trims[number]; how != nil {
				_, _, tag := protowire.ConsumeTag(field)
				inner, _ := protowire.ConsumeBytes(field[tag:])
				out = appendTrimmed(append(out, field[:tag]...), inner, how)
			}
		}
		return out
	}
}

// appendTrimmed writes the length last, in a padded form that protobuf allows.
func appendTrimmed(out, message []byte, how trim) []byte {
	at := len(out)
	out = how(append(out, 0x80, 0x80, 0x80, 0x80, 0), message)
	length := len(out) - at - 5
	for i := at; length > 0; i++ {
		out[i] |= byte(length & 0x7f)
		length >>= 7
	}
	return out
}

type slimCodecs struct{ runtime.NegotiatedSerializer }

func (c slimCodecs) SupportedMediaTypes() []runtime.SerializerInfo {
	infos := slices.Clone(c.NegotiatedSerializer.SupportedMediaTypes())
	for i, info := range infos {
		if info.MediaType == runtime.ContentTypeProtobuf {
			stream := *info.StreamSerializer
			stream.Serializer = slimDecoder{stream.Serializer, slimEvent}
			stream.Framer = bufferedFramer{stream.Framer}
			infos[i].Serializer = slimDecoder{info.Serializer, slimList}
			infos[i].StreamSerializer = &stream
		}
	}
	return infos
}

type slimDecoder struct {
	runtime.Serializer
	trim trim
}

var slimBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (d slimDecoder) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	buffer := slimBuffers.Get().(*[]byte)
	defer slimBuffers.Put(buffer)
	*buffer = d.trim((*buffer)[:0], data)
	return d.Serializer.Decode(*buffer, defaults, into)
}

// bufferedFramer reads many events at a time. HTTP/2 answers each small read with a write.
type bufferedFramer struct{ runtime.Framer }

func (f bufferedFramer) NewFrameReader(body io.ReadCloser) io.ReadCloser {
	return f.Framer.NewFrameReader(struct {
		io.Reader
		io.Closer
	}{bufio.NewReaderSize(body, 256<<10), body})
}
