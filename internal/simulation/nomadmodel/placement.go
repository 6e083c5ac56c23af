package nomadmodel

import (
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// Traits are what a job may have beyond its app. Their zero value changes nothing.
type Traits struct {
	// Stacked allocations all go to the first node with room. Bound ones fit only on Node.
	Stacked, Bound bool
	// MaxParallel, unless zero, has the drainer count the group's judged allocations, as Nomad's does.
	MaxParallel int
	// RunsFor, unless zero, is how long batch work takes.
	RunsFor time.Duration
	// A broken task never starts. Nomad fails it after RunsFor, or else keeps trying.
	Broken bool
}

// metric is why a group was not placed.
type metric struct {
	ConstraintFiltered, DimensionExhausted map[string]int
	CoalescedFailures                      int
}

type evaluation struct {
	Status         string
	FailedTGAllocs map[string]*metric `json:",omitempty"`
}

// LimitSpare lets Spare take only so many allocations more.
func (c *Cluster) LimitSpare(more int) {
	defer c.Locked()()
	c.spareSlots = new(c.load(model.Spare) + more)
}

func (c *Cluster) load(id string) int {
	return len(c.records(func(a *alloc) bool { return a.NodeID == id && a.wanted() && a.reportedAt.IsZero() }))
}

// takes reports whether the node has a place for the job, once it has been given so many other allocations.
func (c *Cluster) takes(n *node, j *job, others int) bool {
	if n.SchedulingEligibility != "eligible" || n.Status != "ready" {
		return false
	}
	if n.ID == model.Node {
		return true
	}
	full := c.Full || c.spareSlots != nil && c.load(n.ID)+others >= *c.spareSlots
	return !full && !j.traits.Bound && j.app.Kind != model.Daemon
}

// nodeFor returns nil if there is no room.
func (c *Cluster) nodeFor(j *job) *node {
	first, spare := c.nodes[0], c.nodes[1]
	hasOne := slices.ContainsFunc(c.active(j), func(a *alloc) bool { return a.NodeID == first.ID })
	stacks := j.traits.Stacked || j.traits.Bound || spare.SchedulingEligibility != "eligible"
	switch {
	case c.takes(first, j, 0) && (!hasOne || stacks):
		return first
	case c.takes(spare, j, 0):
		return spare
	}
	return nil
}

func failureOf(j *job, unplaced int) *metric {
	if j.traits.Bound {
		return &metric{ConstraintFiltered: map[string]int{"${node.unique.id} = " + model.Node: 1}, CoalescedFailures: unplaced - 1}
	}
	return &metric{DimensionExhausted: map[string]int{"memory": 1}, CoalescedFailures: unplaced - 1}
}

func (c *Cluster) evaluations(j *job) []evaluation {
	switch {
	case j == nil:
	case j.Stop && len(c.active(j)) > 0:
		return []evaluation{{Status: "pending"}}
	case !j.Stop && j.app.Kind == model.Service && len(c.active(j)) < j.app.Replicas:
		failed := map[string]*metric{"group": failureOf(j, j.app.Replicas-len(c.active(j)))}
		return []evaluation{{Status: "blocked"}, {Status: "complete", FailedTGAllocs: failed}}
	}
	return []evaluation{}
}

// plan is a dry run of a job, which may be new, whose constraints rule out nodes by their IDs.
func (c *Cluster) plan(request *http.Request, j *job) evaluation {
	var body struct {
		Job struct {
			Constraints []struct{ RTarget string }
			TaskGroups  []group
		}
	}
	_ = json.NewDecoder(request.Body).Decode(&body) // a damaged job has no groups to place
	closed := map[string]bool{}
	for _, constraint := range body.Job.Constraints {
		closed[constraint.RTarget] = true
	}
	if j == nil {
		j = &job{app: &model.App{}}
	}
	staying := slices.DeleteFunc(c.active(j), func(a *alloc) bool { return closed[a.NodeID] })
	failed := map[string]*metric{}
	placed := 0
	for _, g := range body.Job.TaskGroups {
		needed := g.Count - len(staying)
		for needed > 0 && slices.ContainsFunc(c.nodes, func(n *node) bool { return !closed[n.ID] && c.takes(n, j, placed) }) {
			needed--
			placed++
		}
		if needed > 0 {
			failed[g.Name] = failureOf(j, needed)
		}
	}
	return evaluation{FailedTGAllocs: failed}
}

// mayMigrate reports whether the drainer would move a service's allocation now.
func (c *Cluster) mayMigrate(a *alloc) bool {
	peers := c.active(a.Job)
	if a.Job.traits.MaxParallel == 0 {
		return !slices.ContainsFunc(peers, func(peer *alloc) bool { return peer.NodeID != a.NodeID && !peer.DeploymentStatus.Healthy })
	}
	judged := slices.DeleteFunc(peers, func(peer *alloc) bool { return !peer.DeploymentStatus.Healthy })
	return len(judged) > a.Job.app.Replicas-a.Job.traits.MaxParallel
}
