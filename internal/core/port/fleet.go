package port

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Fleet is an adapter that can watch a whole cluster for drains that other tools run.
type Fleet interface {
	// WatchMachines calls back with the key of each machine whose MachineState may have changed, until the context ends.
	// Health is nil once the whole cluster has been read, and the fault while it cannot be.
	WatchMachines(ctx context.Context, changed func(key string), health func(error)) error
	// Machine returns what that watch knows of one.
	Machine(ctx context.Context, key string) (MachineState, error)
	// Publish shows a machine's standing in the cluster itself, if the adapter was asked to.
	Publish(ctx context.Context, machine MachineState, standing Standing) error
}

// MachineState is a machine as the cluster-wide watch sees it. Its key is its target's name.
type MachineState struct {
	Resolved
	Rev         uint64
	Closed      bool
	Unreachable bool
	// Unanswered is set if its agent could have told what came and went while nothing watched, and did not.
	Unanswered bool
	// Marked is set when something says that the machine is being drained, and not merely closed.
	Marked bool
	// ClosedRev, ClosedAt and Episode each tell this closing from an earlier one, where they are known.
	ClosedRev uint64
	ClosedAt  time.Time
	Episode   string
	// Live lists the workloads in scope that have not stopped, and Evicted the UIDs of those asked to since the closing.
	Live    []events.Workload
	Evicted []string
	// LikelyEvicted holds those that only a clock of whole seconds puts after the closing. They do not set Marked.
	LikelyEvicted []string
}

// Standing is what can be said of a machine now.
type Standing int

// The standings.
const (
	NotDrained Standing = iota
	InProgress
	Drained
)
