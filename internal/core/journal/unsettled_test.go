package journal

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestALostTaskIsUnaccountedForWhileItsSuccessorStillStops(t *testing.T) {
	opened := events.Opened{ID: "d", Cluster: "default", UID: "job", Target: events.Target{Kind: events.KindNomadJob, Namespace: "default", Name: "api"}}
	drain := New(nil, opened.ID).Drain
	for _, event := range []events.Event{
		{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules},
		port.Workload(events.Workload{UID: "lost", Name: "lost", Host: "n", Rev: 1, Phase: events.PhaseStopping, Untracked: true}),
		port.Workload(events.Workload{UID: "plain", Name: "plain", Host: "n", Rev: 1, Phase: events.PhaseStopping}),
	} {
		if _, err := drain.Record(event, time.Unix(1, 0)); err != nil {
			t.Fatal(err)
		}
	}
	if left := unaccounted(drain); len(left) != 1 || left[0].UID != "lost" {
		t.Fatalf("got %+v", left)
	}
}
