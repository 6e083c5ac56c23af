package nomadmodel

import (
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// This file holds what people and other tools do to the cluster, and its own kinds of fault.

// drainDeadline is short, so that batch work does not hold a simulated drain for an hour.
const drainDeadline = 3 * time.Second

// Drain is nomad node drain. On a drain that is under way, it only shortens the deadline.
func (c *Cluster) Drain() {
	defer c.Locked()()
	n := c.nodes[0]
	if running := n.DrainStrategy; running == nil {
		c.startDrain(n, drainStrategy{Deadline: drainDeadline}, nil)
	} else if running.ForceDeadline.IsZero() || time.Until(running.ForceDeadline) > drainDeadline {
		c.startDrain(n, drainStrategy{Deadline: drainDeadline, IgnoreSystemJobs: running.IgnoreSystemJobs}, nil)
	}
}

// Reopen cancels any drain of Node, and makes it eligible.
func (c *Cluster) Reopen() {
	defer c.Locked()()
	c.reopen(c.nodes[0])
}

// Stop stops a job.
func (c *Cluster) Stop(app string) {
	defer c.Locked()()
	c.setStopped(c.job(app), true)
}

// DropRecords removes a job's allocations on Node without an event, as a purge or the garbage collector does.
func (c *Cluster) DropRecords(app string) {
	defer c.Locked()()
	c.index++
	for _, a := range c.allocs {
		if a.JobID != app || a.NodeID != model.Node || a.collected {
			continue
		}
		a.collected = true
		a.claimed = false
		a.copying = false
		c.stop(a, "")
		if a.process.WrittenOffAt.IsZero() {
			a.process.WrittenOffAt = time.Now()
		}
	}
}

// LoseTask kills the executor of a job's task on Node. Nomad calls the task dead, and its process runs on.
func (c *Cluster) LoseTask(app string) {
	defer c.Locked()()
	for _, a := range c.allocs {
		if a.JobID == app && a.NodeID == model.Node && a.process.Alive() && a.reportedAt.IsZero() && c.Machines[model.Node].Responsive() {
			a.process.Lost = true
			if a.wanted() {
				a.process.AskedAt = time.Now()
			}
			c.reportDead(a, "failed", taskEvent{Type: "Terminated", Message: "executor: error waiting on process: rpc error"})
		}
	}
}

// Unblock does nothing, since Nomad has no budgets or webhooks.
func (c *Cluster) Unblock() {}

// ForceDetach is nomad volume detach, for the allocations that no longer run.
func (c *Cluster) ForceDetach() {
	defer c.Locked()()
	for _, a := range c.allocs {
		a.claimed = a.claimed && (a.wanted() || a.process.Alive())
	}
}
