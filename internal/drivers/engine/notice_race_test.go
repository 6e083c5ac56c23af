package engine

import (
	"io"
	"testing"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/store/archive"
)

func TestAnOvertakenNoticeOpensNoSecondDrain(t *testing.T) {
	dir := t.TempDir()
	slow, quick := start(t, dir, "a"), start(t, dir, "a")
	// Notice asks for the adapter between finding a drain and opening it.
	slow.Adapter = func(orchestrator events.Orchestrator) (port.Cluster, error) {
		must(t, quick.run(t.Context(), quick.open(t, node).ID))
		return quick.Adapter(orchestrator)
	}
	standing, err := slow.Notice(t.Context(), port.MachineState{
		Resolved: port.Resolved{Target: node.Target, UID: "a"}, Closed: true, Marked: true,
	})
	must(t, err)
	drains, err := archive.Backup(t.Context(), slow.store, io.Discard)
	must(t, err)
	claimed, err := slow.Store.Claimed(t.Context(), "default", node.Target.Kind.Orchestrator())
	if must(t, err); standing != port.Drained || drains.Drains != 1 || len(claimed) != 0 {
		t.Fatalf("standing %v, with %d drains and the claims %v", standing, drains.Drains, claimed)
	}
}
