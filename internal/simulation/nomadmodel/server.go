package nomadmodel

import (
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

const migrated = "alloc is being migrated"

// Deploy registers a job.
func (c *Cluster) Deploy(app model.App) { c.DeployWith(app, Traits{}) }

// DeployWith registers a job that has traits.
func (c *Cluster) DeployWith(app model.App, traits Traits) {
	defer c.Locked()()
	g := group{Name: "group", Count: app.Replicas, Tasks: []task{{"main", app.Grace}}}
	g.EphemeralDisk.Migrate = app.CopyIn > 0
	g.Migrate.MaxParallel = traits.MaxParallel
	if traits.Broken && traits.RunsFor == 0 {
		g.RestartPolicy.Mode = "delay"
	}
	if app.DetachIn > 0 {
		g.Volumes = map[string]volumeRequest{"data": {"csi", app.Name}}
	}
	j := &job{ID: app.Name, Datacenters: []string{"dc1"}, TaskGroups: []group{g}, app: &app, traits: traits,
		Type: map[model.Kind]string{model.Service: "service", model.Daemon: "system", model.Single: "batch"}[app.Kind]}
	c.jobChanged(j)
	j.CreateIndex = j.ModifyIndex
	c.jobs = append(c.jobs, j)
}

func (a *alloc) wanted() bool { return a.process.AskedAt.IsZero() }

func (c *Cluster) active(j *job) (allocs []*alloc) {
	for _, a := range c.allocs {
		if a.Job == j && a.wanted() {
			allocs = append(allocs, a)
		}
	}
	return allocs
}

func (c *Cluster) schedule(j *job) {
	active := c.active(j)
	switch {
	case j.Stop:
		for _, a := range active {
			c.stop(a, "alloc not needed due to job update")
		}
	case j.app.Kind == model.Single && slices.ContainsFunc(c.allocs, func(a *alloc) bool { return a.Job == j }):
	case len(active) < j.app.Replicas:
		c.place(j)
	}
}

// place returns nil if there is no room.
func (c *Cluster) place(j *job) *alloc {
	n := c.nodeFor(j)
	if n == nil {
		return nil
	}
	p := c.NewProcess(j.app)
	p.Node = n.ID
	a := &alloc{
		ID: p.ID, Namespace: Namespace, Name: fmt.Sprintf("%s.group[%d]", j.ID, len(c.allocs)), NodeID: n.ID, NodeName: n.Name,
		JobID: j.ID, TaskGroup: "group", Job: j, DesiredStatus: "run", ClientStatus: "pending", process: p, madeAt: time.Now(),
	}
	c.allocs = append(c.allocs, a)
	c.allocChanged(a)
	a.CreateIndex = a.ModifyIndex
	return a
}

func (c *Cluster) stop(a *alloc, why string) {
	if a.wanted() {
		a.process.AskedAt = time.Now()
	}
	a.DesiredStatus = "stop"
	a.DesiredDescription = why
	c.allocChanged(a)
	a.AllocModifyIndex = a.ModifyIndex
}

// syncNode calls a silent node down, and writes its allocations off.
func (c *Cluster) syncNode(n *node) {
	status := "ready"
	if c.Machines[n.ID].Unreachable {
		status = "down"
	}
	if n.Status == status {
		return
	}
	n.Status = status
	n.StatusUpdatedAt = time.Now().Unix()
	if status == "ready" {
		c.nodeChanged(n, "Cluster", "Node reregistered by heartbeat")
		return
	}
	c.nodeChanged(n, "Cluster", "Node heartbeat missed")
	unreported := func(a *alloc) bool { return a.NodeID == n.ID && a.reportedAt.IsZero() && a.ClientStatus != "lost" }
	for _, a := range c.records(unreported) {
		a.ClientStatus = "lost"
		a.process.WrittenOffAt = time.Now()
		a.process.Stranded = a.process.Alive()
		c.stop(a, "alloc is lost since its node is down")
	}
}

// syncDrain calls a drain complete once everything has been told to stop, as Nomad 1.5 does.
func (c *Cluster) syncDrain(n *node) {
	strategy := n.DrainStrategy
	if strategy == nil {
		return
	}
	forced := !strategy.ForceDeadline.IsZero() && !time.Now().Before(strategy.ForceDeadline)
	var system []*alloc
	waiting := false
	for _, a := range c.allocs {
		switch kind := a.Job.app.Kind; {
		case a.NodeID != n.ID || !a.wanted() || a.finished:
		case kind == model.Daemon:
			system = append(system, a)
		case forced || kind == model.Service && c.mayMigrate(a):
			c.migrate(a)
		default:
			waiting = true
		}
	}
	if waiting {
		return
	}
	for _, a := range system {
		if !strategy.IgnoreSystemJobs {
			c.migrate(a)
		}
	}
	c.endDrain(n, "complete")
}

func (c *Cluster) migrate(a *alloc) {
	a.DesiredTransition.Migrate = true
	c.stop(a, migrated)
	if a.Job.app.Kind != model.Service || a.Job.Stop {
		return
	}
	if next := c.place(a.Job); next != nil {
		a.NextAllocation = next.ID
		a.copying = a.Job.app.CopyIn > 0
		next.previous = a
	}
}

func (c *Cluster) startDrain(n *node, strategy drainStrategy, meta map[string]string) {
	if strategy.Deadline != 0 {
		strategy.ForceDeadline = time.Now().Add(strategy.Deadline)
	}
	now := time.Now().Truncate(time.Second)
	if n.DrainStrategy == nil {
		n.LastDrain = &drainMetadata{StartedAt: now, Status: "draining"}
	}
	n.DrainStrategy = &strategy
	n.LastDrain.UpdatedAt = now
	if meta != nil {
		n.LastDrain.Meta = meta
	}
	c.setEligible(n, false, "Drain", "Node drain strategy set")
}

func (c *Cluster) endDrain(n *node, status string) {
	if n.DrainStrategy != nil {
		n.DrainStrategy = nil
		n.LastDrain.Status = status
		n.LastDrain.UpdatedAt = time.Now().Truncate(time.Second)
		c.setEligible(n, false, "Drain", "Node drain "+status)
	}
}

func (c *Cluster) reopen(n *node) {
	c.endDrain(n, "canceled")
	c.setEligible(n, true, "Cluster", "Node marked as eligible for scheduling")
}

func (c *Cluster) setEligible(n *node, eligible bool, subsystem, why string) {
	if m := c.Machines[n.ID]; eligible {
		n.SchedulingEligibility = "eligible"
		m.ClosedAt = time.Time{}
	} else if m.ClosedAt.IsZero() {
		n.SchedulingEligibility = "ineligible"
		m.ClosedAt = time.Now()
	}
	c.nodeChanged(n, subsystem, why)
}

func (c *Cluster) setStopped(j *job, stopped bool) {
	if j.Stop != stopped {
		j.Stop = stopped
		j.Version++
		c.jobChanged(j)
	}
}
