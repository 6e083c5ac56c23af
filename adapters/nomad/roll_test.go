package nomad

import (
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

func TestASystemJobIsReadyByItsTasksLifecycles(t *testing.T) {
	prestart := &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart}
	poststart := &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststart}
	poststop := &api.TaskLifecycle{Hook: api.TaskLifecycleHookPoststop}
	sidecar := &api.TaskLifecycle{Hook: api.TaskLifecycleHookPrestart, Sidecar: true}
	for name, c := range map[string]struct {
		main      string
		lifecycle *api.TaskLifecycle
		other     api.TaskState
		want      bool
	}{
		"a poststop task waits":        {"running", poststop, api.TaskState{State: "pending"}, true},
		"a poststop task runs":         {"dead", poststop, api.TaskState{State: "running"}, false},
		"the main task restarts":       {"pending", poststop, api.TaskState{State: "pending"}, false},
		"a prestart task runs":         {"pending", prestart, api.TaskState{State: "running"}, false},
		"a prestart task has ended":    {"running", prestart, api.TaskState{State: "dead"}, true},
		"a poststart task waits":       {"running", poststart, api.TaskState{State: "pending"}, false},
		"a poststart task runs":        {"running", poststart, api.TaskState{State: "running"}, true},
		"a poststart task has ended":   {"running", poststart, api.TaskState{State: "dead"}, true},
		"a poststart task has failed":  {"running", poststart, api.TaskState{State: "dead", Failed: true}, false},
		"a sidecar runs":               {"running", sidecar, api.TaskState{State: "running"}, true},
		"a sidecar has ended":          {"running", sidecar, api.TaskState{State: "dead"}, false},
		"only a sidecar is left":       {"dead", sidecar, api.TaskState{State: "running"}, false},
		"a second main task is to run": {"running", nil, api.TaskState{State: "pending"}, false},
	} {
		group := &api.TaskGroup{Name: new("app"), Tasks: []*api.Task{{Name: "main"}, {Name: "other", Lifecycle: c.lifecycle}}}
		adapter := answering(t, map[string]any{"/v1/node/n/allocations": []api.Allocation{{
			Job: &api.Job{Type: new(api.JobTypeSystem), TaskGroups: []*api.TaskGroup{group}}, TaskGroup: "app",
			DesiredStatus: api.AllocDesiredStatusRun, ClientStatus: api.AllocClientStatusRunning,
			TaskStates: map[string]*api.TaskState{"main": {State: c.main}, "other": &c.other},
		}}})
		daemons, err := adapter.Daemons(t.Context(), events.Target{Name: "n"})
		if err != nil || len(daemons) != 1 || daemons[0].Ready != c.want {
			t.Errorf("%s: got %+v, %v", name, daemons, err)
		}
	}
}
