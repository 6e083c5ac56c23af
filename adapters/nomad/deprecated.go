package nomad

import (
	"context"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Survey watches the cluster's machines.
//
// Deprecated: Use WatchMachines.
func (a *Adapter) Survey(ctx context.Context, changed func(string), health func(error)) error {
	return a.WatchMachines(ctx, changed, health)
}

// Sight returns how a machine stands.
//
// Deprecated: Use Machine.
func (a *Adapter) Sight(ctx context.Context, key string) (port.MachineState, error) {
	return a.Machine(ctx, key)
}

// Watch returns one drain's observer and actor as one.
//
// Deprecated: Use Attach.
func (a *Adapter) Watch(memory fsm.Memory, sink port.Sink) port.Watcher {
	return port.Watch(a, memory, sink)
}

// Halt stops Nomad's own drain of a node.
//
// Deprecated: Use Undo, for each change that fsm.Drain.Owed says is due.
func (a *Adapter) Halt(ctx context.Context, opened events.Opened) error {
	if opened.Target.Kind != events.KindNomadNode {
		return nil
	}
	_, err := a.Undo(ctx, opened, events.Change{Kind: events.ActionMigrate})
	return err
}

// Restore undoes allclear's own closing of the target.
//
// Deprecated: Use Undo.
func (a *Adapter) Restore(ctx context.Context, target port.Resolved, receipt string) (note string, err error) {
	return a.Undo(ctx, events.Opened{Target: target.Target, UID: target.UID}, events.Change{Kind: events.ActionClose, Undo: receipt})
}

// PutBack does nothing, since no drain takes an allocation from its job.
//
// Deprecated: It has no use.
func (a *Adapter) PutBack(context.Context) ([]string, error) { return nil, nil }
