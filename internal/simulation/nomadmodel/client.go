package nomadmodel

import "time"

// syncAlloc is the client's work on one allocation, and the release of its volume.
func (c *Cluster) syncAlloc(a *alloc) {
	p := a.process
	app := a.Job.app
	traits := a.Job.traits
	if a.claimed && !a.reportedAt.IsZero() && time.Since(a.reportedAt) >= app.DetachIn {
		a.claimed = false
	}
	switch {
	case !c.Machines[a.NodeID].Responsive() || !a.reportedAt.IsZero():
	case !a.wanted() && p.Alive():
		p.Terminate(app.StopsIn, app.Grace)
	case !a.wanted():
		end := taskEvent{Type: "Terminated"}
		if p.Killed {
			end.Signal = 9
			end.ExitCode = 137
		}
		c.reportDead(a, "complete", taskEvent{Type: "Killing"}, end)
	case traits.RunsFor > 0 && time.Since(a.madeAt) >= traits.RunsFor:
		c.finish(a)
	case traits.Broken:
		c.failToStart(a)
	case !p.Alive() && !c.awaitsDisk(a):
		p.Start()
		a.ClientStatus = "running"
		a.claimed = app.DetachIn > 0
		a.TaskStates = map[string]*taskState{"main": {State: "running", StartedAt: p.StartedAt, Events: []taskEvent{{Type: "Started", Time: p.StartedAt.UnixNano()}}}}
		c.allocChanged(a)
	case p.Alive() && !a.DeploymentStatus.Healthy && time.Since(p.StartedAt) >= app.ReadyIn:
		a.DeploymentStatus.Healthy = true
		c.allocChanged(a)
	}
}

// finish ends batch work that nobody has asked to stop.
func (c *Cluster) finish(a *alloc) {
	a.finished = true
	if a.Job.traits.Broken {
		c.reportDead(a, "failed", taskEvent{Type: "Not Restarting"})
		return
	}
	a.process.EndedAt = time.Now()
	c.reportDead(a, "complete", taskEvent{Type: "Terminated"})
}

func (c *Cluster) failToStart(a *alloc) {
	if a.TaskStates == nil {
		failure := taskEvent{Type: "Driver Failure", Time: time.Now().UnixNano(), Message: "no such image"}
		a.TaskStates = map[string]*taskState{"main": {State: "pending", Events: []taskEvent{failure}}}
		c.allocChanged(a)
	}
}

// awaitsDisk reports whether a replacement is still copying. It also starts once the copy has broken off.
func (c *Cluster) awaitsDisk(a *alloc) bool {
	from := a.previous
	if from == nil || !from.copying {
		return false
	}
	m := c.Machines[from.NodeID]
	from.copying = !m.Off && !m.Unreachable && (from.reportedAt.IsZero() || time.Since(from.reportedAt) < a.Job.app.CopyIn)
	return from.copying
}

func (c *Cluster) reportDead(a *alloc, status string, events ...taskEvent) {
	a.ClientStatus = status
	a.reportedAt = time.Now()
	if a.previous != nil {
		a.previous.copying = false
	}
	if state := a.TaskStates["main"]; state != nil {
		for _, event := range events {
			event.Time = a.reportedAt.UnixNano()
			state.Events = append(state.Events, event)
		}
		state.State = "dead"
		state.FinishedAt = a.reportedAt
	}
	c.allocChanged(a)
}
