package kubemodel

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
)

// The resources that the model's own controllers use.
const (
	Pods        = "pods"
	Nodes       = "nodes"
	Attachments = "volumeattachments"
	budgets     = "poddisruptionbudgets"
	deployments = "deployments"
	replicaSets = "replicasets"
	leases      = "leases"
	claims      = "persistentvolumeclaims"
	volumes     = "persistentvolumes"
	namespaces  = "namespaces"
	services    = "services"
	quotas      = "resourcequotas"
	webhooks    = "validatingwebhookconfigurations"
)

var kinds = map[string]schema.GroupVersionKind{
	Pods:                       {Version: "v1", Kind: "Pod"},
	Nodes:                      {Version: "v1", Kind: "Node"},
	claims:                     {Version: "v1", Kind: "PersistentVolumeClaim"},
	volumes:                    {Version: "v1", Kind: "PersistentVolume"},
	namespaces:                 {Version: "v1", Kind: "Namespace"},
	services:                   {Version: "v1", Kind: "Service"},
	quotas:                     {Version: "v1", Kind: "ResourceQuota"},
	"networkpolicies":          {Group: "networking.k8s.io", Version: "v1", Kind: "NetworkPolicy"},
	"replicationcontrollers":   {Version: "v1", Kind: "ReplicationController"},
	Attachments:                {Group: "storage.k8s.io", Version: "v1", Kind: "VolumeAttachment"},
	budgets:                    {Group: "policy", Version: "v1", Kind: "PodDisruptionBudget"},
	deployments:                {Group: "apps", Version: "v1", Kind: "Deployment"},
	replicaSets:                {Group: "apps", Version: "v1", Kind: "ReplicaSet"},
	"statefulsets":             {Group: "apps", Version: "v1", Kind: "StatefulSet"},
	webhooks:                   {Group: "admissionregistration.k8s.io", Version: "v1", Kind: "ValidatingWebhookConfiguration"},
	leases:                     {Group: "coordination.k8s.io", Version: "v1", Kind: "Lease"},
	"horizontalpodautoscalers": {Group: "autoscaling", Version: "v2", Kind: "HorizontalPodAutoscaler"},
}

// object is never changed once it is stored.
type object interface {
	runtime.Object
	metav1.Object
}

type key struct{ resource, namespace, name string }

func keyOf(resource string, o object) key { return key{resource, o.GetNamespace(), o.GetName()} }

type change struct {
	revision uint64
	// before is nil for a creation.
	before, after object
	deleted       bool
}

// history is one resource's watch cache.
type history struct {
	changes []change
	// compacted is the oldest revision that a watch can begin at.
	compacted uint64
	// delivered counts the changes that watches may see. It trails while the cache lags.
	delivered int
	lagging   int
	// wake closes when there is news for watches, and breaks counts how often they were all cut off.
	wake   chan struct{}
	breaks int
}

func (h *history) notify() {
	if h.lagging == 0 {
		h.delivered = len(h.changes)
	}
	close(h.wake)
	h.wake = make(chan struct{})
}

// storage is etcd and the watch caches.
type storage struct {
	revision  uint64
	objects   map[key]object
	histories map[string]*history
}

func (s *storage) history(resource string) *history {
	if s.histories[resource] == nil {
		s.histories[resource] = &history{wake: make(chan struct{})}
	}
	return s.histories[resource]
}

func (s *storage) commit(resource string, o object, deleted bool) {
	s.revision++
	o.SetResourceVersion(strconv.FormatUint(s.revision, 10))
	o.GetObjectKind().SetGroupVersionKind(kinds[resource])
	k := keyOf(resource, o)
	h := s.history(resource)
	h.changes = append(h.changes, change{s.revision, s.objects[k], o, deleted})
	s.objects[k] = o
	if deleted {
		delete(s.objects, k)
	}
	h.notify()
}

func (s *storage) create(resource string, o object) {
	o.SetUID(cmp.Or(o.GetUID(), types.UID(resource+"-uid-"+o.GetName())))
	o.SetCreationTimestamp(now())
	s.commit(resource, o, false)
}

func (s *storage) remove(resource string, o object) {
	s.commit(resource, o.DeepCopyObject().(object), true)
}

func update[T object](s *storage, resource string, o T, edit func(T)) {
	o = o.DeepCopyObject().(T)
	edit(o)
	s.commit(resource, o, false)
}

// get returns nil if there is no such object.
func get[T object](s *storage, resource, namespace, name string) T {
	o, _ := s.objects[key{resource, namespace, name}].(T)
	return o
}

// now has the API's precision.
func now() metav1.Time { return metav1.Now().Rfc3339Copy() }

// selection is what a list or a watch asks for.
type selection struct {
	resource, namespace string
	fields              fields.Selector
	labels              labels.Selector
}

func (s selection) matches(o object) bool {
	if o == nil || s.namespace != "" && o.GetNamespace() != s.namespace || !s.labels.Matches(labels.Set(o.GetLabels())) {
		return false
	}
	set := fields.Set{"metadata.name": o.GetName(), "metadata.namespace": o.GetNamespace()}
	if pod, ok := o.(*corev1.Pod); ok {
		set["spec.nodeName"], set["status.phase"] = pod.Spec.NodeName, string(pod.Status.Phase)
	}
	return s.fields.Matches(set)
}

// event returns how a watch sees a change. An object that leaves the selection looks deleted.
func (s selection) event(c change) (watch.EventType, bool) {
	switch was, is := s.matches(c.before), !c.deleted && s.matches(c.after); {
	case was && is:
		return watch.Modified, true
	case is:
		return watch.Added, true
	default:
		return watch.Deleted, was
	}
}

func (s *storage) list(wanted selection) (items []runtime.Object) {
	for k, o := range s.objects {
		if k.resource == wanted.resource && wanted.matches(o) {
			items = append(items, o)
		}
	}
	slices.SortFunc(items, func(a, b runtime.Object) int { return cmp.Compare(a.(object).GetName(), b.(object).GetName()) })
	return items
}

var serializer = protobuf.NewSerializer(scheme.Scheme, scheme.Scheme)

func encode(o runtime.Object) []byte {
	var data bytes.Buffer
	must(serializer.Encode(o, &data))
	return data.Bytes()
}

// must is for faults that only a mistake in the model can cause.
func must(err error) {
	if err != nil {
		panic(err)
	}
}
