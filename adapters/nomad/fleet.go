package nomad

import (
	"context"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// WatchMachines implements port.Fleet, with a blocking query: unlike the event stream, it cannot skip a change.
func (a *Adapter) WatchMachines(ctx context.Context, changed func(string), health func(error)) error {
	const wait = 10 * time.Second
	var index uint64
	for ctx.Err() == nil {
		patience, cancel := pace.Within(ctx, wait+contactTimeout)
		options := query(patience, "")
		options.WaitIndex = index
		options.WaitTime = wait
		nodes, meta, err := a.client.Nodes().List(options)
		cancel()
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

// Machine implements port.Fleet.
func (a *Adapter) Machine(ctx context.Context, id string) (port.MachineState, error) {
	ctx, cancel := pace.Within(ctx, contactTimeout)
	defer cancel()
	node, _, err := a.client.Nodes().Info(id, query(ctx, ""))
	if notFound(err) {
		return port.MachineState{}, nil
	} else if err != nil {
		return port.MachineState{}, a.explain(err)
	}
	machine := port.MachineState{Resolved: port.Resolved{
		Target: events.Target{Kind: events.KindNomadNode, Name: node.ID, Alias: node.Name}, UID: node.ID,
	}}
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

// PutBack implements port.Fleet. No drain takes an allocation from its job.
func (a *Adapter) PutBack(context.Context) ([]string, error) { return nil, nil }
