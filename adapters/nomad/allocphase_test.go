package nomad

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

func TestAllocationPhase(t *testing.T) {
	for _, c := range []struct {
		desired, client, task string
		want                  events.Phase
	}{
		{"run", "running", "running", events.PhaseRunning},
		{"stop", "running", "running", events.PhaseStopping},
		{"stop", "pending", "pending", events.PhaseStopping}, // between a main task and its poststop task
		{"run", "failed", "running", events.PhaseStopping},
		{"stop", "complete", "running", events.PhaseStopping},
		{"stop", "lost", "dead", events.PhaseLost},
		{"run", "unknown", "running", events.PhaseLost},
		{"stop", "complete", "dead", events.PhaseStopped},
		{"run", "failed", "dead", events.PhaseStopped},
	} {
		alloc := &api.Allocation{DesiredStatus: c.desired, ClientStatus: c.client, TaskStates: map[string]*api.TaskState{
			"first": {State: "dead"}, "second": {State: c.task},
		}}
		if got := describe(alloc, &snapshot{}).Phase; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
