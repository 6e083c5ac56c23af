// Package objects reads what stands around pods: their owners, and the Services, policies, quotas and claims of their namespace.
package objects

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
)

// Reader is one look at them. It reads each once, when it is first needed, and is not safe for concurrent use.
type Reader struct {
	Deployments     *Kind[*appsv1.Deployment]
	ReplicaSets     *Kind[*appsv1.ReplicaSet]
	StatefulSets    *Kind[*appsv1.StatefulSet]
	Budgets         *Kind[*policyv1.PodDisruptionBudget]
	Services        *Kind[*corev1.Service]
	NetworkPolicies *Kind[*networkingv1.NetworkPolicy]
	Quotas          *Kind[*corev1.ResourceQuota]
	Claims          *Kind[*corev1.PersistentVolumeClaim]
	// Volumes and CSINodes have no namespace.
	Volumes  *Kind[*corev1.PersistentVolume]
	CSINodes *Kind[*storagev1.CSINode]
}

// Appetite is how much one request asks for.
type Appetite int

// The appetites. Where the credentials may not read that much, less is asked for.
const (
	OneByOne Appetite = iota
	ByNamespace
	WholeCluster
)

// NewReader makes no request.
func NewReader(client clientset.Interface, appetite Appetite) *Reader {
	apps := client.AppsV1()
	core := client.CoreV1()
	volumes := func(string) typed[*corev1.PersistentVolume, *corev1.PersistentVolumeList] {
		return core.PersistentVolumes()
	}
	csiNodes := func(string) typed[*storagev1.CSINode, *storagev1.CSINodeList] { return client.StorageV1().CSINodes() }
	ofCluster := OneByOne
	if appetite == WholeCluster {
		ofCluster = ByNamespace
	}
	return &Reader{
		Deployments:     newKind("deployments", apps.Deployments, appetite),
		ReplicaSets:     newKind("replicasets", apps.ReplicaSets, appetite),
		StatefulSets:    newKind("statefulsets", apps.StatefulSets, appetite),
		Budgets:         newKind("poddisruptionbudgets", client.PolicyV1().PodDisruptionBudgets, appetite),
		Services:        newKind("services", core.Services, appetite),
		NetworkPolicies: newKind("networkpolicies", client.NetworkingV1().NetworkPolicies, appetite),
		Quotas:          newKind("resourcequotas", core.ResourceQuotas, appetite),
		Claims:          newKind("persistentvolumeclaims", core.PersistentVolumeClaims, appetite),
		Volumes:         newKind("persistentvolumes", volumes, ofCluster),
		CSINodes:        newKind("csinodes", csiNodes, ofCluster),
	}
}

type typed[T watching.Object, L runtime.Object] interface {
	watching.Client[L]
	Get(context.Context, string, metav1.GetOptions) (T, error)
}

// Kind reads one resource.
type Kind[T watching.Object] struct {
	resource string
	appetite Appetite
	get      func(ctx context.Context, namespace, name string) (T, error)
	lister   func(namespace string) watching.Lister[T]

	// listed holds how the list of each namespace went, and under "" that of all.
	listed      map[string]error
	byNamespace map[string][]T
	byName      map[name]found[T]
}

type name struct{ namespace, name string }

type found[T watching.Object] struct {
	item T
	err  error
}

func newKind[T watching.Object, L runtime.Object, C typed[T, L]](resource string, in func(namespace string) C, appetite Appetite) *Kind[T] {
	return &Kind[T]{
		resource: resource,
		appetite: appetite,
		get: func(ctx context.Context, namespace, name string) (T, error) {
			return in(namespace).Get(ctx, name, metav1.GetOptions{})
		},
		lister: func(namespace string) watching.Lister[T] {
			return watching.ListerOf[T](in(namespace), watching.Scope{})
		},
		listed:      map[string]error{},
		byNamespace: map[string][]T{},
		byName:      map[name]found[T]{},
	}
}

// In returns those of a namespace.
func (k *Kind[T]) In(ctx context.Context, namespace string) ([]T, error) {
	if k.appetite == WholeCluster && k.list(ctx, metav1.NamespaceAll) == nil {
		return k.byNamespace[namespace], nil
	}
	err := k.list(ctx, namespace)
	return k.byNamespace[namespace], err
}

// Denied reports whether the credentials could not list those of some namespace.
func (k *Kind[T]) Denied() bool {
	for namespace, err := range k.listed {
		if namespace != metav1.NamespaceAll && apierrors.IsForbidden(err) {
			return true
		}
	}
	return false
}

// Get returns one.
func (k *Kind[T]) Get(ctx context.Context, namespace, itemName string) (T, error) {
	allAreKnown := false
	if k.appetite != OneByOne {
		_, err := k.In(ctx, namespace)
		allAreKnown = err == nil
	}
	key := name{namespace, itemName}
	result, known := k.byName[key]
	switch {
	case known:
	case allAreKnown:
		result.err = apierrors.NewNotFound(schema.GroupResource{Resource: k.resource}, itemName)
	default:
		result.item, result.err = k.get(ctx, namespace, itemName)
		k.byName[key] = result
	}
	return result.item, result.err
}

func (k *Kind[T]) list(ctx context.Context, namespace string) error {
	if err, tried := k.listed[namespace]; tried {
		return err
	}
	var items []T
	_, err := k.lister(namespace).Each(ctx, func(item T) error {
		items = append(items, slim(item))
		return nil
	})
	k.listed[namespace] = err
	if err != nil {
		return err
	}
	for _, item := range items {
		k.byNamespace[item.GetNamespace()] = append(k.byNamespace[item.GetNamespace()], item)
		k.byName[name{item.GetNamespace(), item.GetName()}] = found[T]{item: item}
	}
	return nil
}

// slim returns a copy that keeps no page of a list in memory. Of a template, only the node's name is left.
func slim[T watching.Object](item T) T {
	item.SetManagedFields(nil)
	item.SetAnnotations(nil)
	if template := templateOf(item); template != nil {
		*template = corev1.PodTemplateSpec{Spec: corev1.PodSpec{NodeName: template.Spec.NodeName}}
	}
	return item.DeepCopyObject().(T)
}

// templateOf returns nil for an object that makes no pods.
func templateOf(item runtime.Object) *corev1.PodTemplateSpec {
	switch owner := item.(type) {
	case *appsv1.Deployment:
		return &owner.Spec.Template
	case *appsv1.ReplicaSet:
		return &owner.Spec.Template
	case *appsv1.StatefulSet:
		return &owner.Spec.Template
	}
	return nil
}
