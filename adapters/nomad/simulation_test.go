package nomad

import (
	"context"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/testharness/simulator"
)

// simulated drives the real watcher's reads with allocations made from the model's records.
type simulated struct {
	*observer
	// trustsDesire puts back a classic fault: the desired status in place of the client's.
	trustsDesire bool
}

func (s *simulated) List(records []simulator.Record, rev uint64, _ bool) {
	shot := snapshot{index: rev}
	for _, record := range records {
		task := &api.TaskState{State: "running"}
		alloc := &api.Allocation{
			ID: record.UID, Name: record.Name, NodeID: simulator.Node, ModifyIndex: record.Rev,
			DesiredStatus: api.AllocDesiredStatusRun, ClientStatus: api.AllocClientStatusRunning, TaskStates: map[string]*api.TaskState{"main": task},
		}
		if record.Asked {
			alloc.DesiredStatus = api.AllocDesiredStatusStop
		}
		if record.WrittenOff {
			alloc.ClientStatus = api.AllocClientStatusLost
		}
		if record.Reported || s.trustsDesire && record.Asked {
			alloc.ClientStatus, task.State = api.AllocClientStatusComplete, taskDead
		}
		shot.allocs = append(shot.allocs, alloc)
	}
	seen, _, err := s.describeAll(context.Background(), &shot)
	if err != nil {
		panic(err) // only the data gate makes requests, and it is off
	}
	s.sink(seen...)
}

func (s *simulated) Change(simulator.Record, bool) {}

func (s *simulated) Fresh() {
	s.view.Set(readFeed, nil)
	s.view.Reassert()
}

func (s *simulated) Tend(work fsm.Work, _ map[string]bool) { s.Steer(work) }

func simulation(trustsDesire bool) simulator.Config {
	return simulator.Config{Polls: true, Watcher: func(memory fsm.Memory, sink port.Sink) simulator.Logic {
		return &simulated{observer: newObserver(&Adapter{}, memory, sink), trustsDesire: trustsDesire}
	}}
}

func TestSimulation(t *testing.T) { simulation(false).Prove(t) }

func TestSimulationCatchesDesiredStatusForClientStatus(t *testing.T) { simulation(true).Catch(t) }
