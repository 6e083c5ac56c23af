package nomad

import (
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestATasksTrouble(t *testing.T) {
	type history = []*api.TaskEvent
	crash := &api.TaskEvent{Type: api.TaskTerminated, ExitCode: 3}
	restarting := &api.TaskEvent{Type: api.TaskRestarting}
	started := &api.TaskEvent{Type: api.TaskStarted}
	pull := &api.TaskEvent{Type: api.TaskDriverFailure, DisplayMessage: "no such image\nat 2026-01-02T03:04:05Z"}
	for name, test := range map[string]struct {
		state api.TaskState
		want  string
	}{
		"between tries":      {api.TaskState{State: taskPending, Events: history{crash, restarting}}, "exits with code 3"},
		"briefly up":         {api.TaskState{State: taskRunning, Restarts: 7, LastRestart: time.Now(), Events: history{crash, restarting, started}}, "exits with code 3"},
		"long recovered":     {api.TaskState{State: taskRunning, Restarts: 7, Events: history{crash, restarting, started}}, ""},
		"restarted by Nomad": {api.TaskState{State: taskPending, Events: history{{Type: api.TaskRestartSignal}, crash, restarting}}, ""},
		"no image":           {api.TaskState{State: taskPending, Events: history{pull, restarting}}, "cannot start: Driver Failure: no such image at *"},
		"new":                {api.TaskState{State: taskPending}, ""},
	} {
		if got := troubleIn(map[string]*api.TaskState{"main": &test.state}).what; got != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestACauseIsSteadyAndShort(t *testing.T) {
	first := steady("read tcp 192.0.2.1:40112->192.0.2.2:443: /tmp/getter123456789")
	if second := steady("read tcp 192.0.2.1:51007->192.0.2.2:443: /tmp/getter987654321"); first != second {
		t.Errorf("%q became %q", first, second)
	}
	if long := steady(strings.Repeat("x", 10_000)); len(long) > maxCauseLength+len("...") {
		t.Errorf("it is %d long", len(long))
	}
}
