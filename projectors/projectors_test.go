package projectors_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
	"github.com/allclear-io/allclear/testharness"
)

func TestAHugeVerdictFitsOneMessageAndKeepsWhatMatters(t *testing.T) {
	var names []string
	for i := range 10_000 {
		names = append(names, fmt.Sprintf("%s-%05d", strings.Repeat("x", 240), i))
	}
	last := names[len(names)-1]
	verdict := testharness.NewScenario("node/n", names...).Stops(names[:len(names)-1]...).Killed(last).Check().Verdict()
	announcement, err := projectors.Announce(verdict, 1)
	var cut events.Verdict
	if err != nil || json.Unmarshal(announcement.Body, &cut) != nil || len(announcement.Body) > 1<<20 {
		t.Fatalf("%d bytes, %v", len(announcement.Body), err)
	}
	if !cut.Truncated || cut.Counts.Stopped != 10_000 || cut.Workloads[0].Name != last || len(verdict.Workloads) != 10_000 {
		t.Fatalf("got counts %+v, and first %s", cut.Counts, cut.Workloads[0].Name)
	}
}

func TestTimelineChargesTimeToBlockers(t *testing.T) {
	log := testharness.NewScenario("node/n", "a").Budget("shop/web", "a").After(38 * time.Minute).
		Asked("a").After(2 * time.Minute).Stops("a").Check().Log()
	timeline, err := projectors.NewTimeline(log, time.Now().Add(time.Hour))
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, hold := range timeline.Holds {
		got = append(got, fmt.Sprint(hold.Total, " ", hold.Reason, " ", hold.Subject))
	}
	if want := "38m0s DisruptionBudget shop/web|2m0s Stopping "; strings.Join(got, "|") != want || len(timeline.Steps) != 2 {
		t.Fatalf("got %q in %d steps, want %q", got, len(timeline.Steps), want)
	}
}
