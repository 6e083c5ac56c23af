package nomad

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// WatchMachines implements port.Fleet, with a blocking query: unlike the event stream, it cannot skip a change.
func (a *Adapter) WatchMachines(ctx context.Context, changed func(string), health func(error)) error {
	var index uint64
	for ctx.Err() == nil {
		nodes, meta, err := a.nodesAfter(ctx, index)
		health(a.explain(err))
		if err != nil {
			index = 0
			pace.Pause(ctx, time.Second)
			continue
		}
		for _, node := range nodes {
			if node.ModifyIndex > index && node.LastDrain != nil {
				changed(node.ID)
			}
		}
		index = meta.LastIndex
		pace.Pause(ctx, 5*readSpacing)
	}
	return nil
}

// nodesAfter lists the nodes once one has changed since the index, or a while has passed.
func (a *Adapter) nodesAfter(ctx context.Context, index uint64) ([]*api.NodeListStub, *api.QueryMeta, error) {
	const wait = 10 * time.Second
	ctx, cancel := pace.Within(ctx, wait+contactTimeout)
	defer cancel()
	options := query(ctx, "")
	options.WaitIndex = index
	options.WaitTime = wait
	return a.client.Nodes().List(options)
}

// Machine implements port.Fleet.
func (a *Adapter) Machine(ctx context.Context, id string) (port.MachineState, error) {
	ctx, cancel := pace.Within(ctx, contactTimeout)
	defer cancel()
	node, _, err := a.client.Nodes().Info(id, query(ctx, ""))
	if notFound(err) {
		return port.MachineState{}, nil
	}
	if err != nil {
		return port.MachineState{}, a.explain(err)
	}
	machine := port.MachineState{Resolved: port.Resolved{Target: nodeTarget(node), UID: node.ID}}
	machine.Rev = node.ModifyIndex
	machine.Unreachable = unreachable(node.Status)
	if drain := currentDrain(node); drain != nil && drain.Status != api.DrainStatusCanceled {
		machine.Closed = true
		machine.Marked = true
		machine.Episode = episode(drain)
	}
	return machine, nil
}

func episode(drain *api.DrainMetadata) string { return drain.StartedAt.UTC().Format(time.RFC3339Nano) }

// Publish implements port.Fleet. Nomad has no place for a standing.
func (a *Adapter) Publish(context.Context, port.MachineState, port.Standing) error { return nil }
