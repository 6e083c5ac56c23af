package engine

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Another writer's clock, an hour behind, has stamped the pause's beginning.
func TestASkewedClockShortensNoPause(t *testing.T) {
	const settle = 300 * time.Millisecond
	p := start(t, t.TempDir(), "a")
	opened := events.Opened{ID: journal.NewID(time.Now()), Cluster: "default", Target: node.Target, UID: "a", Site: events.Site{Endpoint: "a"}}
	opened.Policy.Settle = events.Duration(settle)
	_, err := journal.New(p.Store, opened.ID).Append(t.Context(), []events.Event{
		{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules},
		port.Target(events.TargetState{Closed: true}), {Type: events.TypeView, View: &events.View{}},
	}, time.Now().Add(-time.Hour))
	must(t, err)
	began := time.Now()
	if must(t, p.run(t.Context(), opened.ID)); time.Since(began) < settle {
		t.Fatalf("it completed after %s", time.Since(began))
	}
}

func TestAHeartbeatCountsOnlyAfterTheWholeGracePeriod(t *testing.T) {
	var timers timers
	timers.start([]fsm.Pause{{Since: 3, For: time.Hour, Host: "n"}})
	beat := func(host string, after time.Duration) events.Event {
		return port.Host(events.Host{Name: host, AliveAfter: time.Now().Add(after)})
	}
	if !timers.premature(beat("n", 0)) || timers.premature(beat("n", 2*time.Hour)) || timers.premature(beat("other", 0)) || timers.beforeFinalRead() > 0 {
		t.Fatal("the wrong heartbeat counts")
	}
}
