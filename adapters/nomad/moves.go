package nomad

import (
	"context"
	"slices"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

// move is what a node's drain would do to one task group of a service.
type move struct {
	key groupKey
	// alloc is the first of the group to leave, and workload its description.
	alloc    *api.Allocation
	workload events.Workload
	// here counts its allocations on the node, leaving those on any closed node, and staying those that run elsewhere.
	here, leaving, staying int
	allocs                 census
	// missing counts those that have no place already.
	missing int
	// failure is what would keep the group short of healthy allocations, whatever the room.
	failure string
	shortage
}

// movesOff returns the groups that would be on the node, after those nodes have been drained.
func (a *Adapter) movesOff(ctx context.Context, shot *snapshot, after []string, room *room) ([]*move, error) {
	allocs := slices.Clone(shot.allocs)
	for _, id := range after {
		earlier, _, err := a.client.Nodes().Allocations(id, query(ctx, api.AllNamespacesNamespace))
		if err != nil {
			return nil, err
		}
		allocs = append(allocs, earlier...)
	}
	var moves []*move
	seen := map[groupKey]bool{}
	for _, alloc := range allocs {
		m := &move{key: keyOf(alloc), alloc: alloc, workload: describe(alloc, shot)}
		if seen[m.key] || jobType(alloc) != api.JobTypeService || m.workload.Phase != events.PhaseRunning {
			continue
		}
		seen[m.key] = true
		if err := a.survey(ctx, m, shot.node.ID, room); err != nil {
			return nil, err
		}
		moves = append(moves, m)
	}
	return moves, nil
}

func (a *Adapter) survey(ctx context.Context, m *move, nodeID string, room *room) error {
	allocs, err := a.census(ctx, m.key)
	if err != nil {
		return err
	}
	m.allocs = slices.Clone(allocs)
	leaves := func(alloc *api.AllocationListStub) bool {
		return isPlaced(alloc) && slices.Contains(room.closed, alloc.NodeID)
	}
	m.here = allocs.count(func(alloc *api.AllocationListStub) bool { return isPlaced(alloc) && alloc.NodeID == nodeID })
	m.leaving = allocs.count(leaves)
	m.staying = allocs.count(func(alloc *api.AllocationListStub) bool {
		return alloc.ClientStatus == api.AllocClientStatusRunning && !leaves(alloc)
	})
	m.missing = max(m.wanted()-allocs.count(isPlaced), 0)
	m.shortage, err = room.shortageOf(ctx, m.key, m.leaving+m.missing)
	// What has no place on any other node has come to this one from the earlier ones.
	m.here = max(m.here, min(m.unplaced-m.missing, m.leaving))
	if m.here == 0 {
		return err
	}
	// A replacement is judged afresh, but its tasks are likely to fail as these do.
	mendedByMoving := func(alloc *api.AllocationListStub) bool { return leaves(alloc) && !troubleIn(alloc.TaskStates).found() }
	m.failure = slices.DeleteFunc(allocs, mendedByMoving).failure()
	return err
}

// addArrivals counts as here what an earlier drain of the roll can only have moved to this node.
func (a *Adapter) addArrivals(ctx context.Context, moves []*move, from, nodeID string) error {
	then := a.roomWithout(from)
	neither := a.roomWithout(from, nodeID)
	for _, m := range moves {
		moved := m.allocs.count(func(alloc *api.AllocationListStub) bool { return isPlaced(alloc) && alloc.NodeID == from })
		if moved == 0 {
			continue
		}
		returned, err := then.shortageOf(ctx, m.key, moved)
		if err != nil {
			return err
		}
		nowhereElse, err := neither.shortageOf(ctx, m.key, moved+m.here)
		if err != nil {
			return err
		}
		arrived := max(min(nowhereElse.unplaced-m.here, moved)-returned.unplaced, 0)
		m.here += arrived
		m.leaving += arrived
		m.staying -= arrived
	}
	return nil
}

func (m *move) wanted() int { return value(group(m.alloc).Count) }

// allowance is how many allocations Nomad's drain stops before it needs a replacement.
func (m *move) allowance() int { return maxParallel(group(m.alloc)) - m.missing }

// firstStep is how many replacements the group has placed by the time that Nomad's drain first pauses.
func (m *move) firstStep() int {
	return min(m.leaving-m.here+min(m.here, m.allowance()), m.leaving+m.missing-m.unplaced)
}

// stalls reports whether the allowance is used up while an allocation is still on the node.
func (m *move) stalls() bool { return m.here > 0 && m.unplaced > maxParallel(group(m.alloc)) }

// owner is how the group would stand once all that has a place is healthy.
func (m *move) owner() events.Owner {
	placed := m.wanted() - m.unplaced
	return events.Owner{Wanted: new(m.wanted()), Undated: true, Lost: m.here, Placed: placed, Ready: placed, Unplaced: m.unplaced}
}
