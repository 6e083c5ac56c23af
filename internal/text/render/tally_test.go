package render

import (
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

func TestOnlyAProvenStopIncludesItsKill(t *testing.T) {
	for status, want := range map[events.Status]string{
		events.Stopped:  "1 confirmed stopped, including 1 killed (shop/a)",
		events.Stopping: "0 confirmed stopped, 1 killed (shop/a), 1 not proven stopped (shop/a)",
	} {
		killed := events.WorkloadVerdict{Namespace: "shop", Name: "a", Status: status, Evidence: events.Confirmed}
		killed.Killed = new(true)
		if got := tallyOf([]events.WorkloadVerdict{killed}).String(); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}
