package nomad

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/hashicorp/nomad/api"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Machines implements source.Adapter. A selector sees a node's metadata, and its name, datacenter, class and pool.
func (a *Adapter) Machines(ctx context.Context, target events.Target) (machines []wire.Machine, err error) {
	selector, err := labels.Parse(target.Selector)
	if err != nil {
		return nil, wire.Usagef("selector %q: %v", target.Selector, err)
	}
	stubs, _, err := a.client.Nodes().List(query(ctx, ""))
	slices.SortFunc(stubs, func(a, b *api.NodeListStub) int { return cmp.Compare(a.Name+a.ID, b.Name+b.ID) })
	for _, stub := range stubs {
		if target.Name != "" && stub.ID != target.Name {
			continue
		}
		node, _, err := a.client.Nodes().Info(stub.ID, query(ctx, ""))
		if err != nil {
			return nil, a.explain(err)
		}
		set := labels.Set{}
		maps.Copy(set, node.Meta)
		maps.Copy(set, labels.Set{"name": node.Name, "datacenter": node.Datacenter, "class": node.NodeClass, "pool": node.NodePool})
		if !selector.Matches(set) {
			continue
		}
		machine := wire.Machine{Target: events.Target{Kind: events.KindNomadNode, Name: node.ID, Alias: node.Name}, Ready: node.Status == api.NodeStatusReady,
			UID: node.ID, Closed: node.SchedulingEligibility != api.NodeSchedulingEligible, Zone: node.Datacenter}
		if target.Name != "" { // Nomad has no boot ID, so the time of the boot stands in
			if stats, err := a.stats(ctx, node.ID); err == nil && stats.Uptime > 0 {
				machine.Boot = strconv.FormatInt(stats.bootTime().Unix(), 10)
				machine.Uptime = events.Duration(stats.uptime())
			}
		}
		machines = append(machines, machine)
	}
	return machines, a.explain(err)
}
