// Package model holds what the model clusters share: machines and processes as they really are,
// whatever an API says of them. It imports nothing of allclear's.
package model

import "time"

// Process is one workload's processes. Its ID is the UID of its pod or allocation.
type Process struct {
	ID, Node, App string
	// Daemon is set for a DaemonSet's pod or a system job's allocation.
	Daemon bool
	// Lost is set once its node's agent has lost hold of it, and so can neither stop it nor see it end.
	Lost bool
	// Stranded is set if Nomad called its node down while it ran, and had its record.
	Stranded bool
	// Killed is set if it does not exit within its grace period.
	Killed bool
	Grace  time.Duration
	// AskedAt is when its record first said that it should stop, and WrittenOffAt when that record went, or gave it up.
	AskedAt, WrittenOffAt, StartedAt, EndedAt time.Time

	exitAt time.Time
}

// Alive reports whether it runs.
func (p *Process) Alive() bool { return !p.StartedAt.IsZero() && p.EndedAt.IsZero() }

// Terminate signals it, unless it has been. It needs so long to exit, and gets no more than the grace period.
func (p *Process) Terminate(needs, grace time.Duration) {
	if p.Alive() && !p.Lost && p.exitAt.IsZero() {
		p.exitAt = time.Now().Add(min(needs, grace))
		p.Killed = needs > grace
	}
}

// Start starts it, also again after a reboot.
func (p *Process) Start() {
	p.StartedAt = time.Now()
	p.EndedAt = time.Time{}
	p.exitAt = time.Time{}
}

// Machine is a node's hardware and its agent, which is a kubelet or a Nomad client.
type Machine struct {
	Name string
	// Frozen stops the agent alone, and RuntimeHung only its starting, stopping and listing of processes.
	Off, Frozen, RuntimeHung bool
	// Unreachable is the control plane's opinion.
	Unreachable bool
	// AliveAt is when the agent last ran, and ListedAt when it last said what runs.
	AliveAt, ListedAt, BootedAt time.Time
	// ClosedAt is zero while it admits work.
	ClosedAt time.Time
	// Deleted is set once it has left the cluster, and is off for good.
	Deleted bool

	bootsAt time.Time
}

func (m *Machine) revive() {
	if m.Deleted {
		return
	}
	if m.Off {
		m.BootedAt = time.Now()
	}
	m.Off = false
	m.Frozen = false
	m.RuntimeHung = false
	m.bootsAt = time.Time{}
}

// Responsive reports whether the agent runs.
func (m *Machine) Responsive() bool { return !m.Off && !m.Frozen }

// Hold is a volume that is attached to a node, or a disk that is being copied from one, for a process.
type Hold struct {
	Process string
	// Mount is set if only the node itself has the volume, with no attachment in the control plane.
	Mount bool
}

// Replicas is the state of one app.
type Replicas struct {
	Wanted int
	// Ready holds when each replica was made that is ready and has not been asked to stop.
	Ready []time.Time
	// Unplaced holds the same of those that have no node, on Kubernetes.
	Unplaced []time.Time
}

// Truth is a copy of all that is really so at one moment.
type Truth struct {
	At               time.Time
	Machines         map[string]Machine
	Processes        map[string]Process
	Apps             map[string]Replicas
	Volumes, Copying []Hold
}

// Standing is what matters of a node to a roll. Its zero value is a node that the cluster does not have.
type Standing struct {
	Exists, InPool bool
	// Ready is the control plane's opinion.
	Closed, Ready bool
	// Busy is set while a process runs there that is no daemon's.
	Busy bool
	// Taints holds their keys.
	Taints string
}

// Down reports whether the node counts against --max-down.
func (s Standing) Down() bool { return s.Exists && (s.Closed || !s.Ready) }

// Clear reports whether the machine can be switched off.
func (s Standing) Clear() bool { return !s.Exists || s.Closed && !s.Busy }

// Standings are those of all nodes, by name.
type Standings map[string]Standing
