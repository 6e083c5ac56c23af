package kubemodel

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// PoolSelector picks the nodes of the pool.
const PoolSelector = "pool=web"

// nodeLabels gives Spare no host name, so that an app's anti-affinity does not hold there.
func nodeLabels(name string, inPool bool) map[string]string {
	labels := map[string]string{}
	if name != model.Spare {
		labels[corev1.LabelHostname] = name
	}
	if inPool {
		labels["pool"] = "web"
	}
	return labels
}

// WatchStandings has the function told, under the lock, whenever a node's standing may have changed.
func (c *Cluster) WatchStandings(moved func(model.Standings)) {
	defer c.Locked()()
	c.moved = moved
	c.tellStandings()
}

func (c *Cluster) tellStandings() {
	if c.moved == nil {
		return
	}
	standings := model.Standings{}
	for _, k := range c.kubelets {
		node := c.node(k.Name)
		standing := model.Standing{Exists: true, InPool: node.Labels["pool"] != "", Closed: !k.ClosedAt.IsZero(), Ready: !k.Unreachable}
		standing.Busy = slices.ContainsFunc(c.pods, func(p *pod) bool { return p.Node == k.Name && !p.Daemon && p.Alive() })
		for _, taint := range node.Spec.Taints {
			standing.Taints += taint.Key + " "
		}
		standings[k.Name] = standing
	}
	c.moved(standings)
}

// AddNode adds a ready node to the pool, under a name that no other has had.
func (c *Cluster) AddNode() {
	defer c.Locked()()
	name := fmt.Sprint("n", len(c.Machines)+1)
	c.Machines[name] = &model.Machine{Name: name, AliveAt: time.Now(), BootedAt: time.Now()}
	c.register(name, true)
	c.syncNode(c.kubelets[len(c.kubelets)-1])
	c.tellStandings()
}

// changeNode does nothing if the node has been deleted.
func (c *Cluster) changeNode(name string, change func(*corev1.Node)) {
	defer c.Locked()()
	if node := c.node(name); node != nil {
		change(node)
		c.tellStandings()
	}
}

// DeleteNode ends the machine, and removes its record and those of its pods.
func (c *Cluster) DeleteNode(name string) {
	c.changeNode(name, func(node *corev1.Node) {
		c.SwitchOff(name, 0)
		m := c.Machines[name]
		m.Deleted = true
		if m.ClosedAt.IsZero() {
			m.ClosedAt = time.Now()
		}
		c.kubelets = slices.DeleteFunc(c.kubelets, func(k *kubelet) bool { return k.Name == name })
		c.remove(Nodes, node)
		for _, p := range c.pods {
			if p.Node == name {
				c.deletePod(p, 0, false)
			}
		}
	})
}

// SetInPool gives a node the pool's label, or takes that away.
func (c *Cluster) SetInPool(name string, member bool) {
	c.changeNode(name, func(node *corev1.Node) {
		update(&c.storage, Nodes, node, func(node *corev1.Node) { node.Labels = nodeLabels(name, member) })
	})
}

// SetCordon is kubectl cordon, or uncordon.
func (c *Cluster) SetCordon(name string, closed bool) {
	c.changeNode(name, func(node *corev1.Node) {
		if node.Spec.Unschedulable != closed {
			update(&c.storage, Nodes, node, func(node *corev1.Node) { c.cordon(node, "kubectl", closed) })
		}
	})
}

// Reboot switches a node off. It boots after the pause, unless that is zero.
func (c *Cluster) Reboot(name string, pause time.Duration) {
	c.changeNode(name, func(*corev1.Node) { c.SwitchOff(name, pause) })
}
