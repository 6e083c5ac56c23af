package targets

import (
	"context"
	"maps"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/utils/ptr"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// OpenShift's marks on the replication controllers of a DeploymentConfig.
const (
	configName    = "openshift.io/deployment-config.name"
	configVersion = "openshift.io/deployment-config.latest-version"
)

// controller is what allclear needs of any object that makes pods.
type controller struct {
	metav1.ObjectMeta
	replicas int32
	// observed is set once its controller has acted on the newest generation.
	observed bool
	selector labels.Selector
	template *corev1.PodTemplateSpec
	paused   bool
	// revision is a StatefulSet's newest, and remakesOld is set while it would recreate a pod at an older one.
	revision   string
	remakesOld bool
	// onDelete and heldByUnready are the reasons for which a StatefulSet leaves a pod running.
	onDelete, heldByUnready bool
	claims                  Claims
}

// idle reports whether it will make no more pods.
func (c *controller) idle() bool { return c.DeletionTimestamp != nil || c.replicas == 0 && c.observed }

func (c *controller) version() int {
	version, _ := strconv.Atoi(c.Annotations[configVersion])
	return version
}

func (c *controller) sameTemplate(other *controller) bool {
	unhashed := func(template corev1.PodTemplateSpec) corev1.PodTemplateSpec {
		template.Labels = maps.Clone(template.Labels)
		delete(template.Labels, appsv1.DefaultDeploymentUniqueLabelKey)
		return template
	}
	return equality.Semantic.DeepEqual(unhashed(*c.template), unhashed(*other.template))
}

func newController(meta metav1.ObjectMeta, replicas *int32, observedGeneration int64, selector *metav1.LabelSelector) *controller {
	c := &controller{ObjectMeta: meta, replicas: 1, observed: observedGeneration >= meta.Generation}
	if replicas != nil {
		c.replicas = *replicas
	}
	var err error
	c.selector, err = metav1.LabelSelectorAsSelector(selector)
	if err != nil || selector == nil {
		c.selector = labels.Everything()
	}
	return c
}

func fromDeployment(d *appsv1.Deployment) *controller {
	c := newController(d.ObjectMeta, d.Spec.Replicas, d.Status.ObservedGeneration, d.Spec.Selector)
	c.template = &d.Spec.Template
	c.paused = d.Spec.Paused
	return c
}

func fromReplicaSet(r *appsv1.ReplicaSet) *controller {
	c := newController(r.ObjectMeta, r.Spec.Replicas, r.Status.ObservedGeneration, r.Spec.Selector)
	c.template = &r.Spec.Template
	return c
}

func fromStatefulSet(s *appsv1.StatefulSet) *controller {
	c := newController(s.ObjectMeta, s.Spec.Replicas, s.Status.ObservedGeneration, s.Spec.Selector)
	c.revision = s.Status.UpdateRevision
	c.claims.First = int(ptr.Deref(s.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	for _, claim := range s.Spec.VolumeClaimTemplates {
		c.claims.Numbered = append(c.claims.Numbered, claim.Name+"-"+s.Name+"-")
	}
	strategy := s.Spec.UpdateStrategy
	c.template = &s.Spec.Template
	c.onDelete = strategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	c.heldByUnready = s.Spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement && s.Status.ReadyReplicas+1 < s.Status.Replicas
	isUpdating := c.replicas > 0 && s.Status.CurrentRevision != c.revision
	if isUpdating && strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		if rolling := strategy.RollingUpdate; rolling == nil {
			c.remakesOld = s.Status.CurrentReplicas > 0
		} else {
			c.remakesOld = rolling.Partition != nil && *rolling.Partition > 0
		}
	}
	return c
}

func fromReplicationController(r *corev1.ReplicationController) *controller {
	c := newController(r.ObjectMeta, r.Spec.Replicas, r.Status.ObservedGeneration, nil)
	c.template = r.Spec.Template
	return c
}

// controllerAPI reaches one resource in one namespace.
type controllerAPI struct {
	group, resource, kind string
	get                   func(ctx context.Context, name string) (*controller, error)
	list                  func(ctx context.Context, labelSelector string) ([]*controller, error)
	patch                 func(ctx context.Context, name string, patch []byte) error
	// follow calls back for each change of the one so named, or with no name of all, and with nil when changes may have been missed.
	follow func(ctx context.Context, name string, changed func(*controller), health func(error))
}

type controllerClient[T watching.Object, L runtime.Object] interface {
	watching.Client[L]
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Patch(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)
}

func newControllerAPI[T watching.Object, L runtime.Object](group, resource, kind string, client controllerClient[T, L], convert func(T) *controller) controllerAPI {
	return controllerAPI{
		group: group, resource: resource, kind: kind,
		get: func(ctx context.Context, name string) (*controller, error) {
			item, err := client.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return convert(item), nil
		},
		list: func(ctx context.Context, labelSelector string) (all []*controller, err error) {
			l := watching.ListerOf[T](client, watching.Scope{})
			l.LabelSelector = labelSelector
			_, err = l.Each(ctx, func(item T) error {
				all = append(all, convert(item))
				return nil
			})
			return all, err
		},
		patch: func(ctx context.Context, name string, patch []byte) error {
			_, err := client.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: kubeapi.FieldManager})
			return err
		},
		follow: func(ctx context.Context, name string, changed func(*controller), health func(error)) {
			l := watching.ListerOf[T](client, watching.Scope{Name: name})
			watching.Reflector[T]{
				Lister: l, Health: health,
				List: func(ctx context.Context, _ bool) (uint64, error) {
					defer changed(nil)
					return l.Each(ctx, func(T) error { return nil })
				},
				Changed: func(item T, _ bool) error {
					changed(convert(item))
					return nil
				},
			}.Run(ctx)
		},
	}
}

// controllerAPIs returns the target's own resource, and that of the objects which make pods for it, if any.
func controllerAPIs(client clientset.Interface, target events.Target) (own controllerAPI, makers *controllerAPI) {
	apps := client.AppsV1()
	namespace := target.Namespace
	if target.Kind == events.KindDeployment {
		return newControllerAPI("apps", "deployments", "Deployment", apps.Deployments(namespace), fromDeployment),
			new(newControllerAPI("apps", "replicasets", "ReplicaSet", apps.ReplicaSets(namespace), fromReplicaSet))
	}
	if target.Kind == events.KindStatefulSet {
		return newControllerAPI("apps", "statefulsets", "StatefulSet", apps.StatefulSets(namespace), fromStatefulSet), nil
	}
	own = newControllerAPI("", "replicationcontrollers", "ReplicationController",
		client.CoreV1().ReplicationControllers(namespace), fromReplicationController)
	if target.Old {
		makers = &own
	}
	return own, makers
}

// Replicas returns how many pods a controller wants, or nil if its kind or the credentials do not say.
func Replicas(ctx context.Context, client clientset.Interface, namespace string, owner events.Controller) (*int, error) {
	target := events.Target{Namespace: namespace, Kind: map[string]events.Kind{
		"ReplicaSet": events.KindDeployment, "StatefulSet": events.KindStatefulSet, "ReplicationController": events.KindReplicationController,
	}[owner.Kind]}
	if target.Kind == "" {
		return nil, nil
	}
	api, makers := controllerAPIs(client, target)
	if makers == nil {
		return wanted(api.get(ctx, owner.Name))
	}
	set, err := makers.get(ctx, owner.Name)
	if owner.Group == "" {
		return wanted(set, err)
	}
	// A rollout moves pods from one ReplicaSet to the next, so the count of the ReplicaSet's owner is what matters.
	switch {
	case apierrors.IsNotFound(err), apierrors.IsForbidden(err): // only the name says whose it is
	case err != nil:
		return nil, err
	case metav1.GetControllerOfNoCopy(set) == nil:
		return wanted(set, nil)
	case pods.KindOf(metav1.GetControllerOfNoCopy(set)) != "Deployment":
		return nil, nil
	}
	deployment, deploymentErr := api.get(ctx, owner.Group)
	if apierrors.IsNotFound(deploymentErr) {
		return wanted(set, err)
	}
	return wanted(deployment, deploymentErr)
}

// wanted turns a read of a controller into its count. One that is gone wants none.
func wanted(found *controller, err error) (*int, error) {
	switch {
	case apierrors.IsNotFound(err):
		return new(0), nil
	case err != nil:
		return nil, ignoreForbidden(err)
	}
	return new(int(found.replicas)), nil
}

func ignoreForbidden(err error) error {
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
}
