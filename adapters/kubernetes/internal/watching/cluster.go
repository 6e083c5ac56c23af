package watching

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	clientset "k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// Cluster is the watching that all of one cluster's drains share.
type Cluster struct {
	// BudgetInquiries holds, by UID, what has been looked up of each budget that has held a drain.
	BudgetInquiries sync.Map

	Client clientset.Interface
	// Slim is for a service's watch of all pods, and so for every watch that PodEvents serves. See SlimClient.
	Slim  coreclient.PodsGetter
	Probe Probe

	// PodEvents and NodeEvents serve watches while a service follows the whole cluster.
	PodEvents  Broadcaster[*corev1.Pod]
	NodeEvents Broadcaster[*corev1.Node]

	PodCaches        Caches[*corev1.Pod]
	NodeCaches       Caches[*corev1.Node]
	BudgetCaches     Caches[*policyv1.PodDisruptionBudget]
	AttachmentCaches Caches[*storagev1.VolumeAttachment]
	// Attachments can be listed only for the whole cluster.
	Attachments Batch[*storagev1.VolumeAttachment]
}

// NewCluster makes no request. Quiet says for how long the client has had no answer.
func NewCluster(client clientset.Interface, quiet func() time.Duration) *Cluster {
	c := &Cluster{Client: client, Slim: client.CoreV1(), Probe: Probe{client: client, quiet: quiet}}
	c.PodCaches.Lister = c.Pods
	c.NodeCaches.Lister = c.Nodes
	c.BudgetCaches.Lister = func(scope Scope) Lister[*policyv1.PodDisruptionBudget] {
		return ListerOf[*policyv1.PodDisruptionBudget](client.PolicyV1().PodDisruptionBudgets(scope.Namespace), scope)
	}
	c.AttachmentCaches.Lister = func(scope Scope) Lister[*storagev1.VolumeAttachment] {
		return ListerOf[*storagev1.VolumeAttachment](client.StorageV1().VolumeAttachments(), scope)
	}
	c.Attachments.Lister = c.AttachmentCaches.Lister(Scope{})
	return c
}

// Pods lists consistently, and watches through the shared watch where it can.
func (c *Cluster) Pods(scope Scope) Lister[*corev1.Pod] {
	return c.PodEvents.Share(ListerOf[*corev1.Pod](c.Client.CoreV1().Pods(scope.Namespace), scope))
}

// Nodes is Pods for nodes.
func (c *Cluster) Nodes(scope Scope) Lister[*corev1.Node] {
	return c.NodeEvents.Share(ListerOf[*corev1.Node](c.Client.CoreV1().Nodes(), scope))
}
