package nomad

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// migratedByDrain is the scheduler's reason for a stop that it means to follow with a replacement.
const migratedByDrain = "alloc is being migrated"

// migratesData leaves out the jobs that run on every node, whose allocations are never replaced elsewhere.
func migratesData(alloc *api.Allocation) bool {
	return value(value(group(alloc).EphemeralDisk).Migrate) && !system(alloc) && jobType(alloc) != api.JobTypeSysbatch
}

// copies follows ephemeral disks off a node. Nomad shows one fact about a copy: the linked
// replacement starts once it is over.
type copies struct {
	adapter *Adapter
	// live holds the allocations that this drain saw before they had stopped.
	live map[string]bool
	// final holds the facts that no later read can change.
	final map[string]*events.Copy
}

// of returns nil until the allocation's disk is due to move.
func (c *copies) of(ctx context.Context, alloc *api.Allocation, shot *snapshot) (*events.Copy, error) {
	if !ended(alloc) {
		c.live[alloc.ID] = true
	}
	if fact := c.final[alloc.ID]; fact != nil {
		return fact, nil
	}
	if shot.node == nil || !migratesData(alloc) || !dueToMove(alloc) {
		return nil, nil
	}
	fact, err := c.read(ctx, alloc.Namespace, alloc.NextAllocation, shot.node)
	if err != nil {
		return nil, err
	}
	fact.Earlier = !c.live[alloc.ID] && !shot.changedInDrain(alloc)
	if fact.Source == events.ReachAnswers || fact.Stage == events.CopyPurged || fact.Stage == events.CopyAbandoned {
		c.final[alloc.ID] = &fact
	}
	return &fact, nil
}

func dueToMove(alloc *api.Allocation) bool {
	migrated := alloc.DesiredStatus == api.AllocDesiredStatusStop && alloc.DesiredDescription == migratedByDrain
	return migrated || alloc.NextAllocation != ""
}

// read returns how the copy from the node to the replacement stands. The node is nil if it was purged.
func (c *copies) read(ctx context.Context, namespace, replacement string, node *api.Node) (events.Copy, error) {
	if replacement == "" {
		return events.Copy{Stage: events.CopyUnlinked}, nil
	}
	next, _, err := c.adapter.client.Allocations().Info(replacement, query(ctx, namespace))
	if notFound(err) {
		return events.Copy{Stage: events.CopyPurged}, nil
	}
	if err != nil {
		return events.Copy{}, err
	}
	fact := events.Copy{Stage: copyStage(next), Replacement: replacement, To: next.NodeName, StartedAt: firstStart(next).UTC()}
	switch {
	case node == nil:
		fact.Source = events.ReachGone
	case unreachable(node.Status):
		fact.Source = events.ReachDown
		fact.DownAt = time.Unix(node.StatusUpdatedAt, 0).UTC()
	case fact.Stage == events.CopyStarted:
		fact.Source, fact.Fault = reach(c.adapter.ping(ctx, node.ID))
	}
	return fact, nil
}

func copyStage(replacement *api.Allocation) events.CopyStage {
	waiting := replacement.DesiredStatus == api.AllocDesiredStatusRun && replacement.ClientStatus == api.AllocClientStatusPending
	switch {
	case !firstStart(replacement).IsZero():
		return events.CopyStarted
	case waiting || replacement.ClientStatus == api.AllocClientStatusRunning:
		return events.CopyPending
	}
	return events.CopyAbandoned
}

// underWay reports whether the copy may still be going on.
func underWay(fact *events.Copy) bool {
	if fact == nil {
		return false
	}
	awaitsStart := fact.Stage == events.CopyPending && fact.Source == ""
	return awaitsStart || fact.Source == events.ReachSilent
}

func reach(pingErr error) (source events.Reach, fault string) {
	switch {
	case pingErr == nil:
		return events.ReachAnswers, ""
	case clientGone(pingErr):
		return events.ReachGone, ""
	case statusOf(pingErr) != 0:
		return events.ReachSilent, fmt.Sprintf("asking for its stats gave HTTP %d", statusOf(pingErr))
	}
	return events.ReachSilent, ""
}

// clientGone reports whether Nomad itself said that it has no way to the client. Any other error,
// a proxy's 404 included, says nothing about the client.
func clientGone(err error) bool {
	noWay := says(err, "No path to node") || says(err, "Unknown node")
	return noWay && notFound(err)
}

func firstStart(alloc *api.Allocation) (first time.Time) {
	for _, task := range alloc.TaskStates {
		if task.StartedAt.IsZero() {
			continue
		}
		if first.IsZero() || task.StartedAt.Before(first) {
			first = task.StartedAt
		}
	}
	return first
}
