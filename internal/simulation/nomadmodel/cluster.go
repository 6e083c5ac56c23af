// Package nomadmodel is a model of a Nomad cluster: its HTTP API, scheduler, drainer and two clients.
package nomadmodel

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/internal/simulation/model"
)

// Namespace holds every job.
const Namespace = "default"

const (
	// maxKillTimeout is the clients' own, which no app's grace period may pass.
	maxKillTimeout = 12 * time.Second
	// clientDomain follows a node's ID in the address of its client.
	clientDomain = ".client.example.test"
)

// Cluster is an http.Handler. Nothing in it moves unless Run does.
type Cluster struct {
	model.Base
	index  uint64
	nodes  []*node
	jobs   []*job
	allocs []*alloc
	// spareSlots, if set, is how many allocations Spare holds.
	spareSlots *int
	// events are for the event stream. wake closes at each change.
	events []event
	wake   chan struct{}
}

// The exported fields of the types below are the part of Nomad's JSON that the model fills in.

type node struct {
	ID, Name, Datacenter, Status, SchedulingEligibility string
	HTTPAddr                                            string
	StatusUpdatedAt                                     int64
	ModifyIndex                                         uint64
	DrainStrategy                                       *drainStrategy
	LastDrain                                           *drainMetadata
	Events                                              []nodeEvent
}

type drainStrategy struct {
	Deadline         time.Duration
	IgnoreSystemJobs bool
	ForceDeadline    time.Time
}

type drainMetadata struct {
	StartedAt, UpdatedAt time.Time
	Status               string
	Meta                 map[string]string
}

type nodeEvent struct {
	Subsystem, Message string
	Timestamp          time.Time
	CreateIndex        uint64
}

type job struct {
	ID, Type                          string
	Stop                              bool
	Version, CreateIndex, ModifyIndex uint64
	Datacenters                       []string
	TaskGroups                        []group

	app    *model.App
	traits Traits
}

type group struct {
	Name          string
	Count         int
	Tasks         []task
	Volumes       map[string]volumeRequest  `json:",omitempty"`
	Migrate       struct{ MaxParallel int } `json:",omitzero"`
	RestartPolicy struct{ Mode string }     `json:",omitzero"`
	EphemeralDisk struct{ Migrate bool }    `json:",omitzero"`
}

type task struct {
	Name        string
	KillTimeout time.Duration
}

type volumeRequest struct{ Type, Source string }

// alloc outlives its record.
type alloc struct {
	ID, Namespace, Name, NodeID, NodeName, JobID, TaskGroup string
	DesiredStatus, ClientStatus                             string
	DesiredDescription, NextAllocation                      string                 `json:",omitempty"`
	DesiredTransition                                       struct{ Migrate bool } `json:",omitzero"`
	DeploymentStatus                                        struct{ Healthy bool } `json:",omitzero"`
	TaskStates                                              map[string]*taskState
	CreateIndex, ModifyIndex, AllocModifyIndex              uint64
	ModifyTime                                              int64
	Job                                                     *job

	process  *model.Process
	previous *alloc
	madeAt   time.Time
	// collected is set once its record has gone, and copying while its disk is being read by its replacement.
	collected, claimed, copying bool
	// finished is set once batch work has ended by itself.
	finished   bool
	reportedAt time.Time
}

type taskState struct {
	State                 string
	StartedAt, FinishedAt time.Time `json:",omitzero"`
	Events                []taskEvent
}

type taskEvent struct {
	Type             string
	Time             int64
	Message          string `json:",omitempty"`
	Signal, ExitCode int    `json:",omitempty"`
}

type event struct {
	Topic, Key string
	FilterKeys []string
	Payload    map[string]struct{ NodeID string }
}

// New returns a cluster with two empty nodes.
func New() *Cluster {
	c := &Cluster{index: 1, wake: make(chan struct{})}
	c.Boot()
	for _, id := range []string{model.Node, model.Spare} {
		c.nodes = append(c.nodes, &node{
			ID: id, Name: id, Datacenter: "dc1", HTTPAddr: id + clientDomain, Status: "ready", SchedulingEligibility: "eligible", ModifyIndex: 1,
		})
	}
	return c
}

// Run runs the servers and the clients until the context ends.
func (c *Cluster) Run(ctx context.Context) {
	c.Loop(ctx, func() {
		for _, n := range c.nodes {
			c.syncNode(n)
			c.syncDrain(n)
		}
		for _, j := range c.jobs {
			c.schedule(j)
		}
		for _, a := range c.allocs {
			c.syncAlloc(a)
		}
	})
}

// publish returns the index of a change.
func (c *Cluster) publish(e event) uint64 {
	c.index++
	c.events = append(c.events, e)
	close(c.wake)
	c.wake = make(chan struct{})
	return c.index
}

// nodeChanged adds the reason to the node's events, of which Nomad keeps ten.
func (c *Cluster) nodeChanged(n *node, subsystem, why string) {
	n.ModifyIndex = c.publish(event{Topic: "Node", Key: n.ID})
	n.Events = append(n.Events[max(len(n.Events)-9, 0):], nodeEvent{subsystem, why, time.Now(), n.ModifyIndex})
}

func (c *Cluster) jobChanged(j *job) { j.ModifyIndex = c.publish(event{Topic: "Job", Key: j.ID}) }

func (c *Cluster) allocChanged(a *alloc) {
	if !a.collected {
		a.ModifyTime = time.Now().UnixNano()
		a.ModifyIndex = c.publish(event{Topic: "Allocation", Key: a.ID, FilterKeys: []string{a.JobID},
			Payload: map[string]struct{ NodeID string }{"Allocation": {a.NodeID}}})
	}
}

// Truth returns what is really so.
func (c *Cluster) Truth() model.Truth {
	defer c.Locked()()
	truth := c.Snapshot()
	for _, j := range c.jobs {
		if j.app.Kind != model.Service {
			continue
		}
		var replicas model.Replicas
		if !j.Stop {
			replicas.Wanted = j.app.Replicas
		}
		for _, a := range c.active(j) {
			if a.DeploymentStatus.Healthy {
				replicas.Ready = append(replicas.Ready, a.madeAt)
			}
		}
		truth.Apps[j.ID] = replicas
	}
	for _, a := range c.allocs {
		if a.claimed {
			truth.Volumes = append(truth.Volumes, model.Hold{Process: a.ID})
		}
		if a.copying {
			truth.Copying = append(truth.Copying, model.Hold{Process: a.ID})
		}
	}
	return truth
}
