package render

import (
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
)

func TestTheLastLineSaysWhatCouldNotBeSeen(t *testing.T) {
	asked := events.WorkloadVerdict{Name: "a", Host: "n", Status: events.Stopped, Evidence: events.Confirmed, AskedAt: time.Unix(1, 0)}
	with := func(exit events.Exit) []events.WorkloadVerdict {
		w := asked
		w.Exit = exit
		return []events.WorkloadVerdict{w}
	}
	for ending, workloads := range map[string][]events.WorkloadVerdict{
		"removed by force earlier would not show":       nil,
		"a process that it lost earlier would not show": with(events.Exit{Killed: new(false), HistoryCut: true}),
		"for lack of an exit status":                    with(events.Exit{}),
		"0 ignored and left running":                    with(events.Exit{Killed: new(false)}),
	} {
		verdict := events.Verdict{Target: events.Target{Kind: events.KindDeployment, Name: "web"}, State: events.Complete, Workloads: workloads}
		verdict.Policy.FailOnKilled = true
		if line := summary(verdict, time.Time{}); !strings.HasSuffix(line, ending) {
			t.Errorf("%q does not end in %q", line, ending)
		}
	}
}
