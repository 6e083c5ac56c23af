package fsm

import (
	"context"
	"sync"

	looplab "github.com/looplab/fsm"

	"github.com/allclear-io/allclear/events"
)

var openStates = []string{string(events.Draining), string(events.Waiting)}

// transitions is the whole table. It has no callbacks: drains are plain data.
var transitions = looplab.Events{
	{Name: "all asked", Src: []string{string(events.Draining)}, Dst: string(events.Waiting)},
	{Name: "work arrived", Src: []string{string(events.Waiting)}, Dst: string(events.Draining)},
	{Name: "proven", Src: []string{string(events.Waiting)}, Dst: string(events.Complete)},
	{Name: "deadline passed", Src: openStates, Dst: string(events.TimedOut)},
	{Name: "called off", Src: openStates, Dst: string(events.Cancelled)},
	{Name: "cannot succeed", Src: openStates, Dst: string(events.Failed)},
}

var machines = sync.Pool{New: func() any { return newMachine() }}

func newMachine() *looplab.FSM { return looplab.NewFSM(string(events.Draining), transitions, nil) }

// allowed reports whether the table leads from one state to the other.
func allowed(from, to events.State) bool {
	machine := machines.Get().(*looplab.FSM)
	defer machines.Put(machine)
	machine.SetState(string(from))
	for _, transition := range transitions {
		if transition.Dst == string(to) {
			// A cancelled context would wedge the machine, so it never gets the caller's.
			return machine.Event(context.Background(), transition.Name) == nil
		}
	}
	return false
}
