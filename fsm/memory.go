package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// Memory is what a watcher needs from the log to carry on where an earlier one stopped.
type Memory struct {
	Opened    events.Opened
	StartedAt time.Time
	// Synced is set once the opening snapshot is whole.
	Synced    bool
	Position  uint64
	Target    events.TargetState
	Hosts     []events.Host
	Workloads []events.Workload
}

// Memory returns what the log holds for a watcher.
func (d *Drain) Memory() Memory {
	memory := Memory{
		Opened:    d.opened,
		StartedAt: d.log.startedAt,
		Synced:    d.view.synced,
		Position:  d.log.position,
		Target:    d.target.TargetState,
	}
	for _, m := range d.scope.order {
		memory.Workloads = append(memory.Workloads, withController(m.Workload))
	}
	for _, h := range d.scope.sortedHosts() {
		memory.Hosts = append(memory.Hosts, h.Host)
	}
	return memory
}
