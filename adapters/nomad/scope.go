package nomad

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// scope is what differs between a node and a job.
type scope interface {
	// read returns the target and its allocations, consistently.
	read(ctx context.Context, last recalled) (snapshot, error)
	// close closes the target. It calls intend before each write, with what restore will need.
	close(ctx context.Context, intend func(undo string) error) error
	// pending returns what could still bring work to a target whose allocations have stopped.
	pending(ctx context.Context) (events.Gates, error)
}

// recalled is what a read needs of the drain's memory.
type recalled struct {
	target events.TargetState
	// hosts ran allocations that are unproven, though their records may be gone or say that they have ended.
	hosts []string
}

// snapshot is one consistent read of a target.
type snapshot struct {
	target events.TargetState
	hosts  []events.Host
	allocs []*api.Allocation
	index  uint64
	// node is set for a node that exists.
	node *api.Node
	// bootedAt holds, by ID, the boots of the nodes that have lost a task.
	bootedAt map[string]time.Time
	// exemptsSystem is set if the drain leaves system jobs running.
	exemptsSystem bool
}

// listed returns the set of the allocations' IDs.
func (s *snapshot) listed() map[string]bool {
	ids := map[string]bool{}
	for _, alloc := range s.allocs {
		ids[alloc.ID] = true
	}
	return ids
}

// changedInDrain reports whether the allocation last changed after the Nomad drain that is followed began.
func (s *snapshot) changedInDrain(alloc *api.Allocation) bool {
	return s.node != nil && s.target.Tool != "" && alloc.ModifyTime >= s.node.LastDrain.StartedAt.UnixNano()
}

// reaches reports whether the read showed the node, and as reachable.
func (s *snapshot) reaches(nodeID string) bool {
	return slices.ContainsFunc(s.hosts, func(h events.Host) bool { return h.Name == nodeID && !h.Unreachable })
}

// exempts reports whether the drain leaves the allocation running.
func (s *snapshot) exempts(alloc *api.Allocation) bool {
	return s.exemptsSystem && system(alloc) && !value(alloc.DesiredTransition.Migrate)
}

func (a *Adapter) scope(opened events.Opened) scope {
	if opened.Target.Kind == events.KindNomadNode {
		return &nodeScope{a, opened}
	}
	return &jobScope{a, opened}
}
