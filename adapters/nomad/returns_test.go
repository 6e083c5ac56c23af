package nomad

import (
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"
)

func TestLastAbsence(t *testing.T) {
	const updatedAt = 9000
	at := func(seconds int64) time.Time { return time.Unix(seconds, 0) }
	event := func(message string, seconds int64) *api.NodeEvent {
		return &api.NodeEvent{Message: message, Timestamp: at(seconds), CreateIndex: uint64(seconds)}
	}
	missed := func(seconds int64) *api.NodeEvent { return event(eventMissed, seconds) }
	back := func(seconds int64) *api.NodeEvent { return event("Node reregistered by heartbeat", seconds) }
	type history = []*api.NodeEvent
	for name, c := range map[string]struct {
		status string
		events history
		allocs []*api.Allocation
		want   *absence
	}{
		"a new node":                {events: history{event(eventRegistered, 101)}},
		"a node that was collected": {events: history{event(eventRegistered, 130)}, want: &absence{0, at(130)}},
		"back by heartbeat":         {events: history{missed(200), back(300)}, want: &absence{200, at(300)}},
		"back by a restart":         {events: history{missed(200), event("Node re-registered", 300)}, want: &absence{200, at(300)}},
		"still down":                {status: api.NodeStatusDown, events: history{missed(200)}, want: &absence{lostRev: 200}},
		"down with no event left":   {status: api.NodeStatusDown, want: &absence{}},
		"away twice in a row":       {events: history{missed(200), back(300), missed(330), back(400)}, want: &absence{200, at(400)}},
		"away again much later":     {events: history{missed(200), back(300), missed(5000), back(5100)}, want: &absence{5000, at(5100)}},
		"back with no event":        {events: history{missed(200)}, want: &absence{200, at(updatedAt)}},
		"and given work since": {events: history{missed(200)}, want: &absence{200, at(500)}, allocs: []*api.Allocation{
			{CreateIndex: 150, CreateTime: at(150).UnixNano()}, {CreateIndex: 500, CreateTime: at(500).UnixNano()},
		}},
	} {
		node := &api.Node{Status: c.status, Events: c.events, StatusUpdatedAt: updatedAt, Drivers: map[string]*api.DriverInfo{"exec": {UpdateTime: at(100)}}}
		got, found := lastAbsence(node, c.allocs)
		if found != (c.want != nil) || got != value(c.want) {
			t.Errorf("%s: got %+v, %t", name, got, found)
		}
	}
}

func TestAReturnIsTimedByTheServersClock(t *testing.T) {
	backAt := time.Now().Add(-24 * time.Hour).Truncate(time.Second)
	adapter := answering(t, nil)
	adapter.serverClock.observe(&http.Response{Header: http.Header{"Date": {backAt.Add(6 * time.Second).UTC().Format(http.TimeFormat)}}})
	got := adapter.returnOf(t.Context(), &api.Node{Events: []*api.NodeEvent{{Message: "Node re-registered", Timestamp: backAt}}}, nil)
	if got == nil || time.Duration(got.Ago) != 6*time.Second {
		t.Errorf("got %+v", got)
	}
}

func TestOnlyTheNodesOwnClientTellsItsKillTimeout(t *testing.T) {
	for answersAs, want := range map[string]time.Duration{"n": time.Minute, "another": 0} {
		answers := map[string]any{"/v1/agent/self": map[string]any{
			"config": map[string]any{"Client": map[string]string{"MaxKillTimeout": "1m"}},
			"stats":  map[string]any{"client": map[string]string{"node_id": answersAs}},
		}}
		adapter := answering(t, answers)
		node := &api.Node{ID: "n", HTTPAddr: adapter.client.Address()[len("http://"):]}
		answers["/v1/node/n"] = node
		if got := adapter.maxKillTimeout(t.Context(), node); got != want {
			t.Errorf("with the answer of %s, got %s", answersAs, got)
		}
	}
}
