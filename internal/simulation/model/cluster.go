package model

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Every cluster begins with two nodes. The IDs suit both orchestrators.
const (
	// Node is the one that is drained, and that faults strike.
	Node = "n1"
	// Spare takes the replacements.
	Spare = "n2"
)

const (
	// Tick is how often controllers and agents act.
	Tick = 200 * time.Millisecond
	// HeartbeatGrace is how long an agent is silent before the control plane calls it unreachable.
	HeartbeatGrace = 4 * time.Second
)

// Kind is what keeps an app's workloads going.
type Kind int

// The kinds of app.
const (
	// Service is a Deployment, or a service job.
	Service Kind = iota
	// Daemon is a DaemonSet, or a system job.
	Daemon
	// Single is a pod with no controller, or a batch job.
	Single
)

// App describes workloads. One of them runs on each node that admits work, and the rest on Spare.
type App struct {
	Name     string
	Kind     Kind
	Replicas int
	// Grace is in whole seconds. StopsIn is how long a process needs once signalled.
	Grace, StopsIn, ReadyIn time.Duration
	// DetachIn, unless zero, gives a workload on Node a volume that takes so long to detach.
	DetachIn time.Duration

	// Kubernetes only. Pinned pods are made with Node's name. An ISCSI volume has no VolumeAttachment.
	MinAvailable             int
	Pinned, Finalizer, ISCSI bool
	// Order and Protected are its pods' marks for a gentle drain. Recreate allows no second pod.
	Order               int
	Protected, Recreate bool
	// MaxUnavailable, if set, is its budget's in place of MinAvailable.
	MaxUnavailable *int
	// RunsFor, unless zero, makes a Single a Job that succeeds after so long. The image of a Broken app cannot be pulled.
	RunsFor time.Duration
	Broken  bool
	// Exposed gives it a Service that selects on its template's hash, and Crowded lets its pods share a node.
	Exposed, Crowded bool
	// Tolerant pods tolerate every taint, so they land on closed nodes too.
	Tolerant bool
	// Critical pods have the priority of the cluster's own.
	Critical bool
	// CopyIn, unless zero, gives an allocation an ephemeral disk that takes so long to migrate. Nomad only.
	CopyIn time.Duration
}

// Change is a write through the API.
type Change struct {
	// Kind is close, stop, detach, halt, restore or taint.
	Kind string
	// Node is the one that is closed, restored or tainted, on Kubernetes.
	Node string
	// UID is the workload's, for a stop or a detachment.
	UID string
	// Hurts says why a gentle drain must not make the change.
	Hurts string
}

// Base is the part of a cluster that does not depend on its orchestrator. Its lock guards the whole cluster.
type Base struct {
	sync.Mutex
	// Changed, if set, is told of each change, with its request's context and under the lock.
	Changed func(context.Context, Change)

	Machines map[string]*Machine
	// Full is set while Spare has no room.
	Full bool

	processes []*Process
	denied    map[string]bool
}

// Boot makes the machines.
func (b *Base) Boot() {
	b.Machines = map[string]*Machine{}
	b.denied = map[string]bool{}
	for _, name := range []string{Node, Spare} {
		b.Machines[name] = &Machine{Name: name, AliveAt: time.Now(), BootedAt: time.Now().Add(-time.Hour)}
	}
}

// Locked takes the lock, and returns what frees it.
func (b *Base) Locked() (unlock func()) {
	b.Lock()
	return b.Unlock
}

// NewProcess returns one that has yet to start. The caller holds the lock.
func (b *Base) NewProcess(app *App) *Process {
	p := &Process{ID: fmt.Sprintf("%s-uid-%d", app.Name, len(b.processes)), App: app.Name, Daemon: app.Kind == Daemon, Grace: app.Grace}
	b.processes = append(b.processes, p)
	return p
}

// Report tells Changed. The caller holds the lock.
func (b *Base) Report(ctx context.Context, change Change) {
	if b.Changed != nil {
		b.Changed(ctx, change)
	}
}

// Denied reports whether callers lack a right. The caller holds the lock.
func (b *Base) Denied(right string) bool { return b.denied[right] }

// Deny replaces the rights that callers lack.
func (b *Base) Deny(rights ...string) {
	defer b.Locked()()
	clear(b.denied)
	for _, right := range rights {
		b.denied[right] = true
	}
}

// Loop lets time act on the machines, and then calls reconcile under the lock, until the context ends.
func (b *Base) Loop(ctx context.Context, reconcile func()) {
	ticker := time.NewTicker(Tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		b.Lock()
		b.age()
		reconcile()
		b.Unlock()
	}
}

func (b *Base) age() {
	now := time.Now()
	for _, m := range b.Machines {
		if !m.bootsAt.IsZero() && !now.Before(m.bootsAt) {
			m.revive()
		}
		if m.Responsive() {
			m.AliveAt = now
		}
		m.Unreachable = now.Sub(m.AliveAt) > HeartbeatGrace
	}
	for _, p := range b.processes {
		if !p.Alive() || p.Lost || p.exitAt.IsZero() || now.Before(p.exitAt) {
			continue
		}
		// A process that has its signal exits by itself, but a kill needs the agent.
		if m := b.Machines[p.Node]; !m.RuntimeHung && (!p.Killed || m.Responsive()) {
			p.EndedAt = now
		}
	}
}

// Snapshot returns the machines and processes. The caller holds the lock, and adds the rest.
func (b *Base) Snapshot() Truth {
	truth := Truth{At: time.Now(), Machines: map[string]Machine{}, Processes: map[string]Process{}, Apps: map[string]Replicas{}}
	for name, m := range b.Machines {
		if m.Responsive() {
			m.AliveAt = truth.At
		}
		truth.Machines[name] = *m
	}
	for _, p := range b.processes {
		truth.Processes[p.ID] = *p
	}
	return truth
}

// silence returns a machine, whose agent ran until now if it was responsive.
func (b *Base) silence(name string) *Machine {
	m := b.Machines[name]
	if m.Responsive() {
		m.AliveAt = time.Now()
	}
	return m
}

// Freeze stops Node's agent. Its processes run on.
func (b *Base) Freeze() {
	defer b.Locked()()
	b.silence(Node).Frozen = true
}

// PowerOff ends Node's agent and every process there.
func (b *Base) PowerOff() {
	defer b.Locked()()
	b.SwitchOff(Node, 0)
}

// SwitchOff ends a machine's agent and processes. It boots after the pause, unless that is zero. The caller holds the lock.
func (b *Base) SwitchOff(name string, pause time.Duration) {
	m := b.silence(name)
	m.Off = true
	if pause > 0 {
		m.bootsAt = time.Now().Add(pause)
	}
	b.end(name, func(*Process) bool { return true })
}

// KillLost ends the processes that Node's agent has lost.
func (b *Base) KillLost() {
	defer b.Locked()()
	b.end(Node, func(p *Process) bool { return p.Lost })
}

func (b *Base) end(node string, chosen func(*Process) bool) {
	for _, p := range b.processes {
		if p.Node == node && p.Alive() && chosen(p) {
			p.EndedAt = time.Now()
		}
	}
}

// Revive brings Node back from any fault, with a new boot if it was off.
func (b *Base) Revive() { b.ReviveNode(Node) }

// ReviveNode is Revive for any machine that has not been deleted.
func (b *Base) ReviveNode(name string) {
	defer b.Locked()()
	b.Machines[name].revive()
}

// SetFull takes away the room on Spare, or gives it back.
func (b *Base) SetFull(full bool) {
	defer b.Locked()()
	b.Full = full
}
