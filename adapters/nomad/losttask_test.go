package nomad

import (
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestLostTask(t *testing.T) {
	booted := time.Unix(1000, 0)
	started := func(at int64) *api.TaskEvent {
		return &api.TaskEvent{Type: api.TaskStarted, Time: time.Unix(at, 0).UnixNano()}
	}
	exit := func(message string) *api.TaskEvent { return &api.TaskEvent{Type: api.TaskTerminated, Message: message} }
	unseen := exit("executor: error waiting on process: rpc error")
	unrestored := &api.TaskEvent{Type: taskRestoreFailed}
	for name, c := range map[string]struct {
		events []*api.TaskEvent
		want   bool
	}{
		"a clean exit":                    {[]*api.TaskEvent{started(2000), exit("")}, false},
		"a container's own failure":       {[]*api.TaskEvent{started(2000), exit("Docker container exited with non-zero exit code: 1")}, false},
		"its executor died":               {[]*api.TaskEvent{started(2000), unseen}, true},
		"dead with no report of its exit": {[]*api.TaskEvent{started(2000), {Type: api.TaskKilling}}, true},
		"and it was started again":        {[]*api.TaskEvent{started(2000), unseen, started(2010), exit("")}, true},
		"started twice":                   {[]*api.TaskEvent{started(2000), started(2010), exit("")}, true},
		"started again after a boot":      {[]*api.TaskEvent{started(500), started(1100), exit("")}, false},
		"not found by a new client":       {[]*api.TaskEvent{started(2000), unrestored}, true},
		"not found after a whole boot":    {[]*api.TaskEvent{started(500), unrestored, started(1100), exit("")}, false},
	} {
		if _, got := lostTask(&api.Allocation{TaskStates: map[string]*api.TaskState{"main": {State: taskDead, Events: c.events}}}, booted); got != c.want {
			t.Errorf("%s: lost is %t", name, got)
		}
	}
}
