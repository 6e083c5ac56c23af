package kubemodel

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// This file holds the steps of which other tools make a drain of Node.

// Record is what such a tool reads of a pod.
type Record struct {
	Namespace, Name, UID, Node, App string
	Finished, Critical, Protected   bool
	// DueAt is zero until it is asked to stop, and then the end of its grace period.
	DueAt time.Time
}

// OfGuard reports whether it is one of the guard's pods.
func (r Record) OfGuard() bool { return r.Namespace == GuardNamespace }

func recordOf(pod *corev1.Pod) Record {
	record := Record{
		Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID), Node: pod.Spec.NodeName, App: pod.Labels["app"],
		Finished:  pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed,
		Critical:  pod.Spec.PriorityClassName != "",
		Protected: pod.Annotations["karpenter.sh/do-not-disrupt"] == "true",
	}
	if pod.DeletionTimestamp != nil {
		record.DueAt = pod.DeletionTimestamp.Time
	}
	return record
}

// Records lists Node's pods, but for those of DaemonSets.
func (c *Cluster) Records() (records []Record) {
	defer c.Locked()()
	all := c.guardRecords()
	for _, p := range c.pods {
		if record := c.record(p); record != nil && !p.Daemon {
			all = append(all, record)
		}
	}
	for _, pod := range all {
		if pod.Spec.NodeName == model.Node {
			records = append(records, recordOf(pod))
		}
	}
	return records
}

// Cordon closes Node in a tool's name.
func (c *Cluster) Cordon(manager string) {
	defer c.Locked()()
	if !c.node(model.Node).Spec.Unschedulable {
		c.editNode(func(node *corev1.Node) { c.cordon(node, manager, true) })
	}
}

const disruptedTaint = "karpenter.sh/disrupted"

func isDisrupted(taint corev1.Taint) bool { return taint.Key == disruptedTaint }

// Disrupt closes Node as Karpenter does, by a taint alone.
func (c *Cluster) Disrupt() {
	defer c.Locked()()
	if slices.ContainsFunc(c.node(model.Node).Spec.Taints, isDisrupted) {
		return
	}
	c.Machines[model.Node].ClosedAt = time.Now()
	c.editNode(func(node *corev1.Node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: disruptedTaint, Effect: corev1.TaintEffectNoSchedule})
	})
}

// Annotate sets an annotation of Node.
func (c *Cluster) Annotate(name, value string) {
	defer c.Locked()()
	c.editNode(func(node *corev1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, name, value) })
}

// Eviction is what came of one that every webhook has let pass.
type Eviction struct {
	// UID is that of the pod which had the name, and empty if none did.
	UID string
	// Refused is set if a budget did not allow it. Otherwise First is set if nothing had asked the pod to stop before.
	Refused, First bool
	// Hurts says why a gentle drain would not have made it.
	Hurts string
}

// Evict goes by the pod's name. ToGo holds the UIDs of all that the tool is evicting.
func (c *Cluster) Evict(named Record, toGo []string) Eviction {
	defer c.Locked()()
	record := get[*corev1.Pod](&c.storage, Pods, named.Namespace, named.Name)
	if record == nil {
		return Eviction{}
	}
	if named.OfGuard() {
		c.removeGuardPod(record)
		return Eviction{UID: string(record.UID), First: true}
	}
	p := c.pods[slices.IndexFunc(c.pods, func(p *pod) bool { return p.name == named.Name })]
	if c.admitEviction(p) != nil {
		return Eviction{UID: p.ID, Refused: true}
	}
	isToGo := func(other *pod) bool { return slices.Contains(toGo, other.ID) }
	eviction := Eviction{UID: p.ID, First: p.AskedAt.IsZero(), Hurts: c.hurtByEvicting(p, isToGo)}
	c.deletePod(p, int64(p.app.Grace/time.Second), true)
	return eviction
}
