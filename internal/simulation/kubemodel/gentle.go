package kubemodel

import (
	"context"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// relabel has the pod's ReplicaSet release it, or adopt it again.
func (c *Cluster) relabel(ctx context.Context, record *corev1.Pod) {
	p := c.pods[slices.IndexFunc(c.pods, func(p *pod) bool { return p.ID == string(record.UID) })]
	p.detached = record.Labels[appsv1.DefaultDeploymentUniqueLabelKey] == ""
	if !p.detached {
		c.Report(ctx, model.Change{Kind: "put back", UID: p.ID})
		return
	}
	change := model.Change{Kind: "detach", UID: p.ID}
	owner := metav1.GetControllerOf(record)
	hasOneOwner := len(record.OwnerReferences) == 1 && owner != nil && owner.Kind == "Deployment"
	switch {
	case c.deployment(p.App) == nil:
	case !hasOneOwner:
		change.Hurts = "its Deployment is not its controller"
	case p.app.Recreate || p.app.DetachIn > 0:
		change.Hurts = "its owner allows no second pod"
	case p.app.Exposed && !c.Denied(services):
		change.Hurts = "its Service loses it"
	}
	c.Report(ctx, change)
}

// hurtByEvicting restates what a gentle drain promises, in terms of the truth. Order counts only among the pods that are to go.
func (c *Cluster) hurtByEvicting(p *pod, isToGo func(*pod) bool) string {
	// What has only just changed may not have reached allclear yet.
	const lag = 6 * time.Second
	if !p.AskedAt.IsZero() || p.finished {
		return ""
	}
	if p.app.Protected && !p.evictable {
		return "it asks not to be disrupted"
	}
	if p.app.RunsFor > 0 && !p.evictable {
		return "its Job has not finished"
	}
	serving := false
	steady := p.app.Kind == model.Service && p.ready && time.Since(p.StartedAt) > p.app.ReadyIn+lag
	for _, other := range c.pods {
		comesBefore := other.Node == p.Node && !other.Daemon && !p.Daemon && other.app.Order < p.app.Order && isToGo(other)
		if comesBefore && other.AskedAt.IsZero() && !other.finished && time.Since(other.madeAt) > lag {
			return other.ID + " comes before it"
		}
		serving = serving || other.app == p.app && other.Node != p.Node && other.ready && (other.AskedAt.IsZero() || time.Since(other.AskedAt) < lag)
	}
	d := c.deployment(p.App)
	isWanted := d != nil && *d.Spec.Replicas > 0
	hasRoom := c.quota == 0 && time.Since(c.quotaLiftedAt) > lag
	couldBeReplaced := !p.app.Recreate && p.app.DetachIn == 0 && !p.app.Exposed && hasRoom
	if steady && !serving && isWanted && couldBeReplaced && !p.evictable {
		return "no replica is ready elsewhere"
	}
	return ""
}

// DetachBy leaves the pods of Node as an earlier release's gentle drain in another store would, if it died.
func (c *Cluster) DetachBy(drain string) {
	defer c.Locked()()
	for _, p := range c.pods {
		if p.Node != model.Node {
			continue
		}
		p.detached = true
		update(&c.storage, Pods, c.record(p), func(pod *corev1.Pod) {
			const label = appsv1.DefaultDeploymentUniqueLabelKey
			mark := fmt.Sprintf(`{"drain":%q,%q:%q,"replicaSet":%q}`, drain, label, pod.Labels[label], replicaSetName(p.app))
			metav1.SetMetaDataAnnotation(&pod.ObjectMeta, "allclear.io/detached", mark)
			delete(pod.Labels, label)
			pod.OwnerReferences = nil
		})
	}
}

// Detached counts the pods that run apart from their ReplicaSets.
func (c *Cluster) Detached() (count int) {
	defer c.Locked()()
	for _, p := range c.pods {
		if p.detached && p.AskedAt.IsZero() {
			count++
		}
	}
	return count
}
