package kubernetes

import (
	"context"
	"errors"
	"strings"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/actions"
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

// Halt puts back the pods that a drain took from their ReplicaSets.
//
// Deprecated: Use Undo, for each change that fsm.Drain.Owed says is due.
func (a *Adapter) Halt(ctx context.Context, opened events.Opened) error {
	changes, err := actions.Detached(ctx, a.cluster, nodeOf(opened.Target))
	for i := range changes {
		changes[i].Undo = "" // only this drain's own
	}
	_, faults := a.undoAll(ctx, opened, changes)
	return errors.Join(err, faults)
}

// Restore undoes all of allclear's changes to the target.
//
// Deprecated: Use Marked and Undo.
func (a *Adapter) Restore(ctx context.Context, target port.Resolved, _ string) (string, error) {
	changes, err := a.Marked(ctx, target)
	changes = append(changes, events.Change{Kind: events.ActionClose})
	notes, faults := a.undoAll(ctx, events.Opened{Target: target.Target, UID: target.UID}, changes)
	return strings.Join(notes, "; "), errors.Join(err, faults)
}

// PutBack gives back the pods of drains that nothing runs any more.
//
// Deprecated: Use Abandoned and Undo.
func (a *Adapter) PutBack(ctx context.Context) (notes []string, faults error) {
	for target, changes := range a.Abandoned() {
		done, err := a.undoAll(ctx, events.Opened{Target: target}, changes)
		notes = append(notes, done...)
		faults = errors.Join(faults, err)
	}
	return notes, faults
}

func (a *Adapter) undoAll(ctx context.Context, drain events.Opened, changes []events.Change) (notes []string, faults error) {
	for _, change := range changes {
		note, err := a.Undo(ctx, drain, change)
		faults = errors.Join(faults, err)
		if err == nil && note != "" {
			notes = append(notes, note)
		}
	}
	return notes, faults
}
