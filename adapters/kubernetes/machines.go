package kubernetes

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/wire"
)

// Machines implements source.Adapter.
func (a *Adapter) Machines(ctx context.Context, target events.Target) (machines []wire.Machine, err error) {
	nodes := listerOf[*corev1.Node](a.client.CoreV1().Nodes(), "")
	if nodes.labelSelector = target.Selector; target.Name != "" {
		nodes.fieldSelector = byName(target.Name)
	}
	_, err = nodes.each(ctx, func(node *corev1.Node) error {
		machines = append(machines, wire.Machine{
			Target: events.Target{Kind: events.KindNode, Name: node.Name},
			Boot:   node.Status.NodeInfo.BootID, Ready: readiness(node).Status == corev1.ConditionTrue,
		})
		return nil
	})
	return machines, explain(err)
}
