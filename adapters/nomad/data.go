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
	c.live[alloc.ID] = c.live[alloc.ID] || !ended(alloc)
	if shot.node == nil || c.final[alloc.ID] != nil || !migratesData(alloc) {
		return c.final[alloc.ID], nil
	}
	if alloc.NextAllocation == "" && (alloc.DesiredStatus != api.AllocDesiredStatusStop || alloc.DesiredDescription != migratedByDrain) {
		return nil, nil
	}
	fact, err := c.read(ctx, alloc.Namespace, alloc.NextAllocation, shot.node)
	fact.Earlier = !c.live[alloc.ID] && !shot.changedInDrain(alloc)
	if fact.Source == events.ReachAnswers || fact.Stage == events.CopyPurged || fact.Stage == events.CopyAbandoned {
		c.final[alloc.ID] = &fact
	}
	return &fact, err
}

func (c *copies) read(ctx context.Context, namespace, replacement string, node *api.Node) (events.Copy, error) {
	if replacement == "" {
		return events.Copy{Stage: events.CopyUnlinked}, nil
	}
	next, _, err := c.adapter.client.Allocations().Info(replacement, query(ctx, namespace))
	if notFound(err) {
		return events.Copy{Stage: events.CopyPurged}, nil
	} else if err != nil {
		return events.Copy{}, err
	}
	fact := events.Copy{Stage: events.CopyPending, Replacement: replacement, To: next.NodeName, StartedAt: firstStart(next).UTC()}
	waiting := next.DesiredStatus == api.AllocDesiredStatusRun && next.ClientStatus == api.AllocClientStatusPending
	if !fact.StartedAt.IsZero() {
		fact.Stage = events.CopyStarted
	} else if !waiting && next.ClientStatus != api.AllocClientStatusRunning {
		fact.Stage = events.CopyAbandoned
	}
	if node == nil {
		fact.Source = events.ReachGone
	} else if unreachable(node.Status) {
		fact.Source = events.ReachDown
		fact.DownAt = time.Unix(node.StatusUpdatedAt, 0).UTC()
	} else if fact.Stage == events.CopyStarted {
		fact.Source, fact.Fault = reach(c.adapter.ping(ctx, node.ID))
	}
	return fact, nil
}

// underWay reports whether the copy may still be going on.
func underWay(fact *events.Copy) bool {
	return fact != nil && (fact.Stage == events.CopyPending && fact.Source == "" || fact.Source == events.ReachSilent)
}

func reach(pingErr error) (events.Reach, string) {
	var refusal api.UnexpectedResponseError
	switch {
	case pingErr == nil:
		return events.ReachAnswers, ""
	case clientGone(pingErr):
		return events.ReachGone, ""
	case errors.As(pingErr, &refusal):
		return events.ReachSilent, fmt.Sprintf("asking for its stats gave HTTP %d", refusal.StatusCode())
	}
	return events.ReachSilent, ""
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
