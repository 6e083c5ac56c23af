package nomad

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// returnWindow is how long after a node has come back its client may still hold what the servers collected meanwhile.
const returnWindow = 10 * time.Minute

// unrecordedWork stands for the allocations that a client which has just come back holds, and the servers
// do not. The client stops counting them as it begins to stop them, so nothing will report their end.
func (a *Adapter) unrecordedWork(ctx context.Context, shot *snapshot) (work events.Workload, found bool) {
	var returned time.Time
	for _, event := range shot.node.Events {
		if strings.Contains(event.Message, "registered") {
			returned = event.Timestamp
		}
	}
	// Otherwise a surplus is only what has finished, and is about to be collected there too.
	if time.Since(returned) > returnWindow || a.clientAllocations(ctx, shot.node) <= len(shot.allocs) {
		return work, false
	}
	return events.Workload{
		UID: fmt.Sprint("unrecorded-", shot.node.ID, "-", returned.Unix()), Namespace: "unknown", Name: "unrecorded-work", Host: shot.node.ID,
		Phase: events.PhaseLost, Untracked: true, Detail: "its client came back with allocations that the servers had collected",
	}, true
}

// clientAllocations returns how many allocations the node's client holds, or zero if it cannot be asked.
// Only its own address tells.
func (a *Adapter) clientAllocations(ctx context.Context, node *api.Node) int {
	if node.HTTPAddr == "" || unreachable(node.Status) {
		return 0
	}
	ctx, cancel := pace.Within(ctx, 500*time.Millisecond) // many networks have no route to it
	defer cancel()
	client, err := a.direct.GetNodeClient(node.ID, query(ctx, ""))
	if err != nil {
		return 0
	}
	var self struct {
		Stats struct{ Client map[string]string }
	}
	if _, err := client.Raw().Query("/v1/agent/self", &self, query(ctx, "")); err != nil || self.Stats.Client["node_id"] != node.ID {
		return 0
	}
	count, _ := strconv.Atoi(self.Stats.Client["num_allocations"])
	return count
}
