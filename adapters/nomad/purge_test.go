package nomad

import (
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

func TestAnAllocationKeepsItsVolumesAndGraceWhenItsJobIsPurged(t *testing.T) {
	before := events.Workload{UID: "a", Phase: events.PhaseRunning, Grace: events.Duration(time.Minute), Volumes: []string{"data"}}
	memory := fsm.Memory{Workloads: []events.Workload{before}}
	memory.Opened.Policy.SkipData = true
	seen, err := newObserver(&Adapter{}, memory, nil).describeAll(t.Context(), &snapshot{allocs: []*api.Allocation{{ID: "a"}}})
	if err != nil || len(seen) != 1 {
		t.Fatal(seen, err)
	}
	if after := seen[0].Workload; after.Grace != before.Grace || !slices.Equal(after.Volumes, before.Volumes) {
		t.Errorf("got the grace period %s and the volumes %q", after.Grace, after.Volumes)
	}
}
