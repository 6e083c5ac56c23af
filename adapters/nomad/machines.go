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
	if err != nil {
		return nil, a.explain(err)
	}
	slices.SortFunc(stubs, func(a, b *api.NodeListStub) int { return cmp.Compare(a.Name+a.ID, b.Name+b.ID) })
	byName := target.Name != ""
	for _, stub := range stubs {
		if byName && stub.ID != target.Name {
			continue
		}
		node, _, err := a.client.Nodes().Info(stub.ID, query(ctx, ""))
		if err != nil {
			return nil, a.explain(err)
		}
		if !selector.Matches(labelsOf(node)) {
			continue
		}
		machine := wire.Machine{
			Target: nodeTarget(node),
			UID:    node.ID,
			Ready:  node.Status == api.NodeStatusReady,
			Closed: node.SchedulingEligibility != api.NodeSchedulingEligible,
			Zone:   node.Datacenter,
		}
		if byName {
			a.addBoot(ctx, &machine)
		}
		machines = append(machines, machine)
	}
	return machines, nil
}

func labelsOf(node *api.Node) labels.Set {
	set := labels.Set{}
	maps.Copy(set, node.Meta)
	maps.Copy(set, labels.Set{"name": node.Name, "datacenter": node.Datacenter, "class": node.NodeClass, "pool": node.NodePool})
	return set
}

// addBoot lets the time of the boot stand in for a boot ID, which Nomad lacks.
func (a *Adapter) addBoot(ctx context.Context, machine *wire.Machine) {
	if stats, known := a.statsWithUptime(ctx, machine.UID); known {
		machine.Boot = strconv.FormatInt(stats.bootTime().Unix(), 10)
		machine.Uptime = events.Duration(stats.uptime())
	}
}
