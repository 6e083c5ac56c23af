// Package kubemodel is a model of a Kubernetes cluster: an API server, its controllers and its kubelets.
package kubemodel

import (
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// Namespace holds every app.
const Namespace = "default"

// Cluster is an http.Handler. Nothing in it moves unless Run does.
type Cluster struct {
	model.Base
	storage
	apps     []*model.App
	pods     []*pod
	kubelets []*kubelet
	// refusing is set while a webhook refuses evictions, and draining while another tool evicts Node's pods.
	refusing, draining bool
	// quota, unless zero, is the most pods that the namespace may have.
	quota         int
	quotaLiftedAt time.Time
	// moved, if set, is told whenever a node's standing may have changed.
	moved func(model.Standings)
	// guardPods holds the names of the guard's pods, which have no process.
	guardPods []string
	// GuardPodDeleted, if set, is told of each that is deleted through the API, under the lock.
	GuardPodDeleted func(Record)
}

// pod outlives its record.
type pod struct {
	*model.Process
	app             *model.App
	name            string
	number          int
	madeAt          time.Time
	ready, reported bool
	// finished is set once its Job has succeeded, and evictable once it is marked for eviction.
	finished, evictable bool
	// detached is set while it lacks the label by which its ReplicaSet counts it.
	detached bool
	// A volume is mounted by the kubelet, and attached until some time after that has ended.
	mounted, attached bool
	detachAt          time.Time
}

// New returns a cluster with two empty nodes.
func New() *Cluster {
	c := &Cluster{storage: storage{objects: map[key]object{}, histories: map[string]*history{}}}
	c.Boot()
	c.create(namespaces, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}})
	for _, name := range []string{model.Node, model.Spare} {
		c.register(name, false)
	}
	c.reconcile()
	return c
}

func (c *Cluster) register(name string, inPool bool) {
	labels := nodeLabels(name, inPool)
	annotations := map[string]string{"csi.volume.kubernetes.io/nodeid": "{}"}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: annotations}}
	if name == model.Spare { // it takes only what no other node does
		node.Spec.Taints = []corev1.Taint{{Key: "spare", Effect: corev1.TaintEffectPreferNoSchedule}}
	}
	c.create(Nodes, node)
	c.create(leases, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: name}})
	c.kubelets = append(c.kubelets, &kubelet{Machine: c.Machines[name]})
}

// Run runs the controllers and the kubelets until the context ends.
func (c *Cluster) Run(ctx context.Context) { c.Loop(ctx, c.reconcile) }

func (c *Cluster) reconcile() {
	for _, k := range c.kubelets {
		c.syncNode(k)
	}
	for _, app := range c.apps {
		c.syncApp(app)
	}
	c.syncQuota()
	c.syncGuardPods()
	for _, p := range c.pods {
		c.collect(p)
		c.schedule(p)
		c.syncPod(p)
		c.syncVolume(p)
		if c.draining && p.Node == model.Node && !p.Daemon && p.AskedAt.IsZero() && c.admitEviction(p) == nil {
			c.deletePod(p, int64(p.app.Grace/time.Second), true)
		}
	}
	c.draining = c.draining && !c.Machines[model.Node].ClosedAt.IsZero() &&
		slices.ContainsFunc(c.pods, func(p *pod) bool { return p.Node == model.Node && !p.Daemon && p.AskedAt.IsZero() })
	c.tellStandings()
}

func (c *Cluster) record(p *pod) *corev1.Pod {
	return get[*corev1.Pod](&c.storage, Pods, Namespace, p.name)
}

func (c *Cluster) node(name string) *corev1.Node {
	return get[*corev1.Node](&c.storage, Nodes, "", name)
}

// Truth returns what is really so.
func (c *Cluster) Truth() model.Truth {
	defer c.Locked()()
	truth := c.Snapshot()
	for _, app := range c.apps {
		if deployment := get[*appsv1.Deployment](&c.storage, deployments, Namespace, app.Name); deployment != nil {
			truth.Apps[app.Name] = model.Replicas{Wanted: int(*deployment.Spec.Replicas), Ready: c.ready(app), Unplaced: c.unplaced(app)}
		}
	}
	for _, p := range c.pods {
		// A machine that is off has nothing mounted, whatever its record says.
		if p.attached || p.mounted && !c.Machines[p.Node].Off {
			truth.Volumes = append(truth.Volumes, model.Hold{Process: p.ID, Mount: !p.attached})
		}
	}
	return truth
}
