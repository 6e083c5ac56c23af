package kubemodel

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	templateHash = "7d4b9c"
	csiDriver    = "disk.example.com"
)

func appMeta(app *model.App, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: Namespace, Name: name, Generation: 1,
		Labels: map[string]string{"app": app.Name, appsv1.DefaultDeploymentUniqueLabelKey: templateHash}}
}

func ownedBy(kind, resource, name string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: name, UID: types.UID(resource + "-uid-" + name), Controller: new(true)}}
}

func replicaSetName(app *model.App) string { return app.Name + "-" + templateHash }

// Deploy adds an app.
func (c *Cluster) Deploy(app model.App) {
	defer c.Locked()()
	c.apps = append(c.apps, &app)
	selector := selectorOf(&app)
	switch app.Kind {
	case model.Single:
		c.makePod(&app, model.Node)
	case model.Service:
		deployment := &appsv1.Deployment{ObjectMeta: appMeta(&app, app.Name), Spec: appsv1.DeploymentSpec{Replicas: new(int32(app.Replicas)), Selector: selector}}
		if app.Recreate {
			deployment.Spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
		}
		c.create(deployments, deployment)
		set := &appsv1.ReplicaSet{ObjectMeta: appMeta(&app, replicaSetName(&app)),
			Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(app.Replicas)), Selector: &metav1.LabelSelector{MatchLabels: appMeta(&app, "").Labels}}}
		if app.Pinned {
			set.Spec.Template.Spec.NodeName = model.Node
		}
		set.OwnerReferences = ownedBy("Deployment", deployments, app.Name)
		c.create(replicaSets, set)
	case model.Daemon:
	}
	if app.MinAvailable > 0 || app.MaxUnavailable != nil {
		c.create(budgets, &policyv1.PodDisruptionBudget{ObjectMeta: appMeta(&app, app.Name), Spec: budgetSpec(&app)})
	}
	if app.Exposed {
		c.create(services, &corev1.Service{ObjectMeta: appMeta(&app, app.Name), Spec: corev1.ServiceSpec{Selector: appMeta(&app, "").Labels}})
	}
}

func selectorOf(app *model.App) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{"app": app.Name}}
}

// active returns the pods that their controller counts.
func (c *Cluster) active(app *model.App) (pods []*pod) {
	for _, p := range c.pods {
		if p.app == app && p.AskedAt.IsZero() && !p.finished {
			pods = append(pods, p)
		}
	}
	return pods
}

func (c *Cluster) ready(app *model.App) (madeAt []time.Time) {
	for _, p := range c.active(app) {
		if p.ready {
			madeAt = append(madeAt, p.madeAt)
		}
	}
	return madeAt
}

func (c *Cluster) unplaced(app *model.App) (madeAt []time.Time) {
	for _, p := range c.active(app) {
		if p.Node == "" {
			madeAt = append(madeAt, p.madeAt)
		}
	}
	return madeAt
}

// syncApp takes one step a tick, so that a ReplicaSet trails its Deployment.
func (c *Cluster) syncApp(app *model.App) {
	switch app.Kind {
	case model.Daemon:
		for _, k := range c.kubelets {
			wanted := k.Name != model.Spare && !slices.ContainsFunc(c.node(k.Name).Spec.Taints, repelsDaemons)
			if wanted && !c.hasPeer(app, k.Name) {
				c.makePod(app, k.Name)
			}
		}
	case model.Service:
		c.syncDeployment(app)
	case model.Single:
	}
	c.syncBudget(app)
}

func repelsDaemons(taint corev1.Taint) bool {
	return taint.Key != corev1.TaintNodeUnschedulable && taint.Effect != corev1.TaintEffectPreferNoSchedule
}

func (c *Cluster) hasPeer(app *model.App, node string) bool {
	return slices.ContainsFunc(c.active(app), func(peer *pod) bool { return peer.Node == node })
}

// makePod puts a pinned pod or a daemon on the node, and leaves any other to the scheduler.
func (c *Cluster) makePod(app *model.App, node string) {
	p := &pod{Process: c.NewProcess(app), app: app, name: fmt.Sprint(app.Name, "-", len(c.pods)), number: len(c.pods), madeAt: time.Now()}
	c.pods = append(c.pods, p)
	record := &corev1.Pod{
		ObjectMeta: appMeta(app, p.name), Status: corev1.PodStatus{Phase: corev1.PodPending},
		Spec: corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(app.Grace / time.Second)), Containers: []corev1.Container{{Name: "main"}}},
	}
	record.UID = types.UID(p.ID)
	record.ManagedFields = managedBy("controller", "containers")
	switch app.Kind {
	case model.Service:
		record.OwnerReferences = ownedBy("ReplicaSet", replicaSets, replicaSetName(app))
	case model.Daemon:
		record.OwnerReferences = ownedBy("DaemonSet", "daemonsets", app.Name)
	case model.Single:
	}
	if app.RunsFor > 0 {
		record.OwnerReferences = ownedBy("Job", "jobs", app.Name)
		record.Spec.RestartPolicy = corev1.RestartPolicyNever
	}
	if !app.Crowded {
		apart := corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: selectorOf(app)}
		record.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{apart}}}
	}
	if app.Pinned || app.Kind == model.Daemon {
		p.Node = node
		record.Spec.NodeName = node
		record.ManagedFields = managedBy("controller", "nodeName")
	}
	record.Annotations = map[string]string{"allclear.io/drain-order": strconv.Itoa(app.Order), "karpenter.sh/do-not-disrupt": strconv.FormatBool(app.Protected)}
	if app.Critical {
		record.Spec.PriorityClassName = "system-cluster-critical"
		record.Spec.Priority = new(int32(2_000_000_000))
	}
	if app.Tolerant {
		record.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	if app.Finalizer {
		record.Finalizers = []string{"example.com/keep"}
	}
	if app.DetachIn > 0 {
		record.Spec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: p.name}}}}
		source := corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: csiDriver, VolumeHandle: p.name}}
		if app.ISCSI {
			source = corev1.PersistentVolumeSource{ISCSI: &corev1.ISCSIPersistentVolumeSource{TargetPortal: "san", IQN: p.name}}
		}
		c.create(claims, &corev1.PersistentVolumeClaim{ObjectMeta: appMeta(app, p.name), Spec: corev1.PersistentVolumeClaimSpec{VolumeName: p.volumeName()}})
		c.create(volumes, &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: p.volumeName()}, Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: source, ClaimRef: &corev1.ObjectReference{Namespace: Namespace, Name: p.name}}})
	}
	c.create(Pods, record)
}

func (c *Cluster) schedule(p *pod) {
	if p.Node != "" || !p.AskedAt.IsZero() {
		return
	}
	var fitting []string
	for _, k := range c.kubelets {
		admits := k.ClosedAt.IsZero() || p.app.Tolerant
		hasRoom := p.app.Crowded || !c.hasPeer(p.app, k.Name)
		if k.Name != model.Spare && admits && !k.Unreachable && hasRoom {
			fitting = append(fitting, k.Name)
		}
	}
	switch {
	case len(fitting) > 0:
		p.Node = fitting[p.number%len(fitting)]
	case !c.Full:
		p.Node = model.Spare
	case len(c.record(p).Status.Conditions) == 0:
		update(&c.storage, Pods, c.record(p), func(pod *corev1.Pod) {
			setCondition(pod, corev1.PodScheduled, corev1.ConditionFalse, corev1.PodReasonUnschedulable)
		})
		return
	default:
		return
	}
	update(&c.storage, Pods, c.record(p), func(pod *corev1.Pod) {
		pod.Spec.NodeName = p.Node
		pod.Status.Conditions = nil
	})
}

func (p *pod) volumeName() string { return "pv-" + p.name }

func (p *pod) attachmentName() string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(p.name+csiDriver+p.Node)))
}

// setMounted keeps the node's volumesInUse in step.
func (c *Cluster) setMounted(p *pod, mounted bool) {
	name := corev1.UniqueVolumeName("kubernetes.io/csi/" + csiDriver + "^" + p.name)
	p.mounted = mounted
	if p.app.ISCSI {
		name = corev1.UniqueVolumeName("kubernetes.io/iscsi/san:" + p.name + ":0")
	}
	update(&c.storage, Nodes, c.node(p.Node), func(node *corev1.Node) {
		node.Status.VolumesInUse = slices.DeleteFunc(node.Status.VolumesInUse, func(n corev1.UniqueVolumeName) bool { return n == name })
		if mounted {
			node.Status.VolumesInUse = append(node.Status.VolumesInUse, name)
		}
	})
}

func (c *Cluster) mount(p *pod) {
	if p.app.DetachIn == 0 || p.mounted {
		return
	}
	c.setMounted(p, true)
	if !p.app.ISCSI {
		p.attached = true
		c.create(Attachments, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: p.attachmentName()}, Status: storagev1.VolumeAttachmentStatus{Attached: true},
			Spec: storagev1.VolumeAttachmentSpec{Attacher: csiDriver, NodeName: p.Node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(p.volumeName())}},
		})
	}
}

// syncVolume unmounts a volume once its process has ended, and detaches it after that. On a node that
// is out of service, it is detached without the kubelet.
func (c *Cluster) syncVolume(p *pod) {
	isInUse := p.AskedAt.IsZero() && !p.finished && p.detachAt.IsZero()
	if !p.mounted && !p.attached || isInUse {
		return
	}
	m := c.Machines[p.Node]
	forced := c.fenced(m)
	if p.detachAt.IsZero() && (forced || !p.Alive() && m.Responsive()) {
		p.detachAt = time.Now().Add(p.app.DetachIn)
	}
	due := !p.detachAt.IsZero() && !time.Now().Before(p.detachAt)
	if p.mounted && m.Responsive() && !p.Alive() && (due || !p.app.ISCSI) {
		c.setMounted(p, false)
	}
	if p.attached && due {
		p.attached = false
		c.remove(Attachments, c.objects[key{Attachments, "", p.attachmentName()}])
	}
}

func (c *Cluster) fenced(m *model.Machine) bool {
	return m.Unreachable && !m.Deleted && slices.ContainsFunc(c.node(m.Name).Spec.Taints, isOutOfService)
}

func isOutOfService(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }
