package nomad

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

const (
	// migratedByDrain is the scheduler's reason for a stop that it means to follow with a replacement.
	migratedByDrain = "alloc is being migrated"
	// downDetection is the longest that a node of a modest cluster is dead before Nomad calls it down.
	downDetection = time.Minute
)

// migratesData leaves out the jobs that run on every node, whose allocations are never replaced elsewhere.
func migratesData(alloc *api.Allocation) bool {
	return value(value(group(alloc).EphemeralDisk).Migrate) && !system(alloc) && jobType(alloc) != api.JobTypeSysbatch
}

// dataGate follows ephemeral disks off a node. Nomad shows one fact about a copy: the linked
// replacement starts once it is over. It starts even if the copy failed, so the data is never verified.
type dataGate struct {
	*Adapter
	// live holds the allocations that this drain saw before they had stopped, and moved those whose copy is over.
	live, moved map[string]bool
}

// judge returns what holds the allocation's data, or why it is lost.
func (g *dataGate) judge(ctx context.Context, alloc *api.Allocation, shot *snapshot) (hold events.Blocker, failure string, err error) {
	node := shot.node
	if g.live[alloc.ID] = g.live[alloc.ID] || !ended(alloc); node == nil || g.moved[alloc.ID] || !migratesData(alloc) {
		return hold, "", nil
	}
	// What an earlier drain lost is not this one's failure.
	ours := g.live[alloc.ID] || shot.changedInDrain(alloc)
	lose := func(why string) (events.Blocker, string, error) {
		if g.moved[alloc.ID] = !ours; !ours {
			why = ""
		}
		return events.Blocker{}, why, nil
	}
	if alloc.NextAllocation == "" {
		if alloc.DesiredStatus == api.AllocDesiredStatusStop && alloc.DesiredDescription == migratedByDrain {
			return lose("it was stopped with no replacement linked to it, so its ephemeral disk will not be copied; the data is still on the node")
		}
		return hold, "", nil
	}
	next, _, err := g.client.Allocations().Info(alloc.NextAllocation, query(ctx, alloc.Namespace))
	if notFound(err) {
		return lose("its replacement was purged before it was seen to start")
	} else if err != nil {
		return hold, "", err
	}
	hold = events.Blocker{Reason: events.ReasonDataMigrating, Workload: alloc.Namespace + "/" + alloc.Name, Subject: next.NodeName,
		Message: "its ephemeral disk is being copied to " + next.NodeName + ", where its replacement has yet to start; keep this node on"}
	startedAt := firstStart(next)
	switch down := unreachable(node.Status); {
	case down && !startedAt.IsZero() && startedAt.Add(downDetection).Before(time.Unix(node.StatusUpdatedAt, 0)):
	case down:
		return lose("the node went down before its ephemeral disk was known to have been copied")
	case startedAt.IsZero() && (next.DesiredStatus != api.AllocDesiredStatusRun || next.ClientStatus != api.AllocClientStatusPending) &&
		next.ClientStatus != api.AllocClientStatusRunning:
		return lose("its replacement ended without starting, so its ephemeral disk may not have been copied")
	case startedAt.IsZero():
		return hold, "", nil
	default:
		// A replacement also starts when the copy breaks off, long before Nomad calls the node down.
		if err := g.ping(ctx, node.ID); clientGone(err) {
			return lose("the node's client was gone when the replacement started, so the copy of its ephemeral disk may have broken off")
		} else if err != nil {
			hold.Message = "its replacement has started, but this node's client does not answer, so the copy may have broken off"
			if refusal := (api.UnexpectedResponseError{}); errors.As(err, &refusal) {
				hold.Message += fmt.Sprintf("; asking for its stats gave HTTP %d, and allclear keeps trying", refusal.StatusCode())
			}
			return hold, "", nil
		}
	}
	g.moved[alloc.ID] = true
	return events.Blocker{}, "", nil
}

// clientGone reports whether Nomad itself said that it has no way to the client. Any other error,
// a proxy's 404 included, says nothing about the client.
func clientGone(err error) bool {
	return notFound(err) && (strings.Contains(err.Error(), "No path to node") || strings.Contains(err.Error(), "Unknown node"))
}

func firstStart(alloc *api.Allocation) (first time.Time) {
	for _, task := range alloc.TaskStates {
		if !task.StartedAt.IsZero() && (first.IsZero() || task.StartedAt.Before(first)) {
			first = task.StartedAt
		}
	}
	return first
}
