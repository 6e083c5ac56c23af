package kubernetes

import (
	"context"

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
