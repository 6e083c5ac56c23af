package render

import (
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
	"github.com/allclear-io/allclear/testharness"
)

func TestAReportHasRoutineBlockersOnlyIfTheyWereSlow(t *testing.T) {
	for _, c := range []struct {
		reason string
		times  int
		total  time.Duration
		shown  bool
	}{
		{"StaleView", 6, 80 * time.Millisecond, false},
		{"TargetOpen", 100, 3 * time.Second, false},
		{"FinalCheck", 1, 9 * time.Millisecond, false},
		{"FinalCheck", 1, 9 * time.Second, true},
		{"StaleView", 1000, 5 * time.Minute, true},
		{"DisruptionBudget", 1, 80 * time.Millisecond, true},
	} {
		var out strings.Builder
		Report(&out, wire.Report{Drains: c.times, Blockers: []wire.Cost{{Name: c.reason, Count: c.times, Total: events.Duration(c.total)}}})
		if strings.Contains(out.String(), c.reason) != c.shown {
			t.Errorf("%+v: got:\n%s", c, &out)
		}
	}
}

func TestTheListOfRollsFillsEachColumn(t *testing.T) {
	at := time.Date(2026, 12, 27, 9, 0, 0, 0, time.Local)
	var out strings.Builder
	Rolls(&out, []projectors.RollStatus{
		{ID: "c", State: events.RollPaused, Total: 2, StartedAt: at, By: "ann", Reason: "lunch"},
		{ID: "b", State: events.RollRunning, Total: 2, StartedAt: at, Attached: true},
		{ID: "a", State: events.RollComplete, Done: 2, Total: 2, StartedAt: at, By: "ann", Name: "patch"},
	})
	want := `ID  STATE     DONE    NAME   STARTED              BY   NOTE
c   paused    0 of 2  -      2026-12-27 09:00:00  ann  its command is not attached; lunch
b   running   0 of 2  -      2026-12-27 09:00:00  -
a   complete  2 of 2  patch  2026-12-27 09:00:00  ann
`
	if out.String() != want {
		t.Errorf("got:\n%s", &out)
	}
}

func TestAnOutcomeHasItsHarmOnTheSameLine(t *testing.T) {
	pods := []string{"a\n", "b", "c", "d", "e", "f", "g"}
	line := Outcome(testharness.NewScenario("node/n", pods...).Asked(pods...).Killed(pods...).Check().Verdict())
	for _, want := range []string{"node/n complete (confirmed)", `; harm: default/a\n was killed`, "; and 2 more"} {
		if !strings.Contains(line, want) {
			t.Errorf("%q lacks %q", line, want)
		}
	}
}
