package kubemodel

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// This file holds what people and other tools do to the cluster, and its own kinds of fault.

func (c *Cluster) editNode(edit func(*corev1.Node)) {
	update(&c.storage, Nodes, c.node(model.Node), edit)
}

// Drain is kubectl drain: it cordons Node, and evicts its pods until all have been.
func (c *Cluster) Drain() {
	defer c.Locked()()
	c.draining = true
	if !c.node(model.Node).Spec.Unschedulable {
		c.editNode(func(node *corev1.Node) { c.cordon(node, "kubectl", true) })
	}
}

// Reopen uncordons Node, and takes Karpenter's taint from it.
func (c *Cluster) Reopen() {
	defer c.Locked()()
	c.draining = false
	c.editNode(func(node *corev1.Node) {
		c.cordon(node, "kubectl", false)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isDisrupted)
	})
}

// Stop scales a Deployment to zero.
func (c *Cluster) Stop(app string) { c.Scale(app, 0) }

// DropRecords force-deletes an app's pods on Node.
func (c *Cluster) DropRecords(app string) {
	defer c.Locked()()
	for _, p := range c.pods {
		if p.App == app && p.Node == model.Node && !p.app.Finalizer {
			c.deletePod(p, 0, false)
		}
	}
}

// Unblock removes the budgets, quotas, webhooks, marks, tolerations and fixed node names that keep pods on a node.
func (c *Cluster) Unblock() {
	defer c.Locked()()
	c.refusing = false
	if c.quota > 0 {
		c.quotaLiftedAt = time.Now()
	}
	c.quota = 0
	for _, p := range c.pods {
		if p.app.Tolerant && !p.detached { // as the rollout of the mended Deployment would
			c.deletePod(p, int64(p.app.Grace/time.Second), false)
		}
	}
	for _, app := range c.apps {
		app.MinAvailable = 0
		app.MaxUnavailable = nil
		app.Broken = false
		app.Pinned = false
		app.Protected = false
		app.Tolerant = false
	}
	for _, p := range c.pods {
		if record := c.record(p); record != nil && record.Annotations["karpenter.sh/do-not-disrupt"] == "true" {
			update(&c.storage, Pods, record, func(pod *corev1.Pod) { pod.Annotations["karpenter.sh/do-not-disrupt"] = "false" })
		}
	}
}

// RefuseEvictions installs a webhook that does so.
func (c *Cluster) RefuseEvictions() {
	defer c.Locked()()
	c.refusing = true
}

// HangRuntime leaves Node's kubelet alive, and unable to start, stop or list anything.
func (c *Cluster) HangRuntime() {
	defer c.Locked()()
	c.Machines[model.Node].RuntimeHung = true
}

// SetOutOfService gives Node that taint, or takes it away.
func (c *Cluster) SetOutOfService(tainted bool) {
	defer c.Locked()()
	if slices.ContainsFunc(c.node(model.Node).Spec.Taints, isOutOfService) == tainted {
		return
	}
	c.editNode(func(node *corev1.Node) {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOutOfService)
		if tainted {
			node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute})
		}
	})
}

// ForceDetach detaches the volumes of pods that have been asked to stop, as Kubernetes does after six minutes.
func (c *Cluster) ForceDetach() {
	defer c.Locked()()
	for _, p := range c.pods {
		if (!p.AskedAt.IsZero() || p.Node == model.Node && c.Machines[p.Node].Off) && !p.Alive() {
			p.detachAt = time.Now()
		}
	}
}
