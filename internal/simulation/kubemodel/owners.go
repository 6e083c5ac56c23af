package kubemodel

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// This file holds the controllers of Deployments, ReplicaSets, budgets and quotas, and the garbage collector.

// deployment returns nil if the app has none, or that has been deleted.
func (c *Cluster) deployment(app string) *appsv1.Deployment {
	return get[*appsv1.Deployment](&c.storage, deployments, Namespace, app)
}

func (c *Cluster) replicaSet(app *model.App) *appsv1.ReplicaSet {
	return get[*appsv1.ReplicaSet](&c.storage, replicaSets, Namespace, replicaSetName(app))
}

func (c *Cluster) syncDeployment(app *model.App) {
	d := c.deployment(app.Name)
	if d == nil {
		return
	}
	c.syncReplicaSet(app)
	if set := c.replicaSet(app); set.Status.ObservedGeneration < set.Generation {
		update(&c.storage, replicaSets, set, func(s *appsv1.ReplicaSet) { s.Status.ObservedGeneration = s.Generation })
	} else if d.Status.ObservedGeneration < d.Generation {
		update(&c.storage, replicaSets, set, func(s *appsv1.ReplicaSet) {
			s.Spec.Replicas = d.Spec.Replicas
			s.Generation++
		})
		update(&c.storage, deployments, d, func(d *appsv1.Deployment) { d.Status.ObservedGeneration = d.Generation })
	}
}

// syncReplicaSet removes unready pods first, and then the youngest.
func (c *Cluster) syncReplicaSet(app *model.App) {
	set := c.replicaSet(app)
	wanted := int(*set.Spec.Replicas)
	var ready, unready []*pod
	for _, p := range c.active(app) {
		if !p.detached && p.ready {
			ready = append(ready, p)
		} else if !p.detached {
			unready = append(unready, p)
		}
	}
	own := slices.Concat(ready, unready)
	for _, p := range own[min(wanted, len(own)):] {
		c.deletePod(p, int64(app.Grace/time.Second), false)
	}
	var conditions []appsv1.ReplicaSetCondition
	for range wanted - len(own) {
		if c.quota > 0 && c.countedPods() >= c.quota {
			conditions = []appsv1.ReplicaSetCondition{{Type: appsv1.ReplicaSetReplicaFailure, Status: corev1.ConditionTrue, Message: "exceeded quota"}}
			break
		}
		c.makePod(app, model.Node)
	}
	if len(conditions) != len(set.Status.Conditions) {
		update(&c.storage, replicaSets, set, func(s *appsv1.ReplicaSet) { s.Status.Conditions = conditions })
	}
}

// collect removes a pod whose owner has been deleted. One with no owner stays.
func (c *Cluster) collect(p *pod) {
	ownerIsGone := p.app.Kind == model.Service && c.deployment(p.App) == nil
	if ownerIsGone && p.AskedAt.IsZero() && len(c.record(p).OwnerReferences) > 0 {
		c.deletePod(p, int64(p.app.Grace/time.Second), false)
	}
}

func budgetSpec(app *model.App) policyv1.PodDisruptionBudgetSpec {
	if app.MaxUnavailable != nil {
		return policyv1.PodDisruptionBudgetSpec{Selector: selectorOf(app), MaxUnavailable: new(intstr.FromInt(*app.MaxUnavailable))}
	}
	return policyv1.PodDisruptionBudgetSpec{Selector: selectorOf(app), MinAvailable: new(intstr.FromInt(app.MinAvailable))}
}

// budgetStatus counts a Job as Kubernetes would count one pod of a Deployment. Either allows nothing under maxUnavailable: 0.
func (c *Cluster) budgetStatus(app *model.App) policyv1.PodDisruptionBudgetStatus {
	healthy := len(c.ready(app))
	expected := len(c.active(app))
	needed := app.MinAvailable
	if app.MaxUnavailable != nil {
		if d := c.deployment(app.Name); d != nil {
			expected = int(*d.Spec.Replicas)
		}
		needed = max(expected-*app.MaxUnavailable, 0)
	}
	return policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: 1, ExpectedPods: int32(expected), CurrentHealthy: int32(healthy), DesiredHealthy: int32(needed), DisruptionsAllowed: int32(max(healthy-needed, 0)),
	}
}

func (c *Cluster) syncBudget(app *model.App) {
	budget := get[*policyv1.PodDisruptionBudget](&c.storage, budgets, Namespace, app.Name)
	if budget == nil {
		return
	}
	next := budget.DeepCopy()
	next.Spec = budgetSpec(app)
	next.Status = c.budgetStatus(app)
	if !equality.Semantic.DeepEqual(next, budget) {
		update(&c.storage, budgets, budget, func(b *policyv1.PodDisruptionBudget) { *b = *next })
	}
}

func countOf(pods int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(pods, resource.DecimalSI)}
}

func (c *Cluster) countedPods() (count int) {
	for _, p := range c.pods {
		if c.record(p) != nil && !p.finished && !p.reported {
			count++
		}
	}
	return count
}

func (c *Cluster) syncQuota() {
	stored := get[*corev1.ResourceQuota](&c.storage, quotas, Namespace, "pods")
	status := corev1.ResourceQuotaStatus{Hard: countOf(int64(c.quota)), Used: countOf(int64(c.countedPods()))}
	switch {
	case c.quota == 0 && stored != nil:
		c.remove(quotas, stored)
	case c.quota == 0:
	case stored == nil:
		c.create(quotas, &corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: "pods"}, Status: status})
	case !equality.Semantic.DeepEqual(status, stored.Status):
		update(&c.storage, quotas, stored, func(q *corev1.ResourceQuota) { q.Status = status })
	}
}

// SetQuota leaves the namespace room for so many more pods than it has. With fewer than none, it is overdrawn.
func (c *Cluster) SetQuota(room int) {
	defer c.Locked()()
	c.quota = max(c.countedPods()+room, 1)
	c.syncQuota()
}

// Scale sets a Deployment's replicas, if it exists.
func (c *Cluster) Scale(app string, replicas int) {
	defer c.Locked()()
	if d := c.deployment(app); d != nil && int(*d.Spec.Replicas) != replicas {
		update(&c.storage, deployments, d, func(d *appsv1.Deployment) { scale(d, "kubectl", int32(replicas)) })
	}
}

// DeleteDeployment leaves its budget.
func (c *Cluster) DeleteDeployment(name string) {
	defer c.Locked()()
	for _, app := range c.apps {
		if d := c.deployment(name); app.Name == name && d != nil {
			c.remove(deployments, d)
			c.remove(replicaSets, c.replicaSet(app))
		}
	}
}

// MarkForEviction annotates an app's pods on Node allclear.io/drain=evict.
func (c *Cluster) MarkForEviction(app string) {
	defer c.Locked()()
	for _, p := range c.pods {
		if p.App == app && p.Node == model.Node && p.AskedAt.IsZero() {
			p.evictable = true
			update(&c.storage, Pods, c.record(p), func(pod *corev1.Pod) { pod.Annotations["allclear.io/drain"] = "evict" })
		}
	}
}
