package nomad

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// answering returns an adapter whose Nomad gives these answers, by path.
func answering(t *testing.T, answers map[string]any) *Adapter {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := json.NewEncoder(w).Encode(answers[r.URL.Path]); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	adapter, err := New(&api.Config{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return adapter
}

func TestTheBootTimeDoesNotDependOnTheAgeOfTheStats(t *testing.T) {
	collected := time.Unix(1_700_000_600, 0)
	for name, c := range map[string]struct {
		stats clientStats
		want  string
	}{
		"old stats":      {clientStats{collected.UnixNano(), 600}, "1700000000"},
		"the next stats": {clientStats{collected.Add(time.Minute).UnixNano(), 660}, "1700000000"},
		"after a reboot": {clientStats{collected.Add(time.Minute).UnixNano(), 10}, "1700000650"},
		"no uptime":      {clientStats{collected.UnixNano(), 0}, ""},
	} {
		adapter := answering(t, map[string]any{
			"/v1/nodes": []api.NodeListStub{{ID: "n"}}, "/v1/node/n": api.Node{ID: "n"}, "/v1/client/stats": c.stats,
		})
		machines, err := adapter.Machines(t.Context(), events.Target{Name: "n"})
		if err != nil || len(machines) != 1 || machines[0].Boot != c.want {
			t.Errorf("%s: got %+v, %v; want the boot %q", name, machines, err, c.want)
		}
	}
}

func TestStatsWithoutAnUptimeClearNoLostTask(t *testing.T) {
	alloc := &api.Allocation{NodeID: "n", TaskStates: map[string]*api.TaskState{
		"main": {State: taskDead, Events: []*api.TaskEvent{{Type: api.TaskStarted, Time: time.Unix(1000, 0).UnixNano()}}},
	}}
	for uptime, want := range map[int64]bool{0: true, 1500: true, 500: false} {
		adapter := answering(t, map[string]any{"/v1/client/stats": clientStats{time.Unix(2000, 0).UnixNano(), uptime}})
		booted := adapter.bootTimes(t.Context(), []*api.Allocation{alloc}, nil)
		if _, lost := lostTask(alloc, booted["n"]); lost != want {
			t.Errorf("with an uptime of %d s, lost is %t", uptime, lost)
		}
	}
}
