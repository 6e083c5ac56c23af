package nomad

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// rehearsalTimeout allows for a dry run of each job.
const rehearsalTimeout = 2 * time.Minute

// Rehearse implements port.Rehearser. It adds what only the scheduler and the other nodes can tell.
func (a *Adapter) Rehearse(ctx context.Context, target port.Resolved, policy events.Policy, rehearsal wire.Rehearsal, forecast *wire.Forecast) error {
	if !policy.Act || !target.Target.Kind.IsMachine() {
		return nil
	}
	ctx, cancel := pace.Within(ctx, rehearsalTimeout)
	defer cancel()
	opened := events.Opened{Target: target.Target, UID: target.UID, Terms: events.Terms{Policy: policy}}
	return a.explain(a.rehearse(ctx, opened, rehearsal, forecast))
}

func (a *Adapter) rehearse(ctx context.Context, opened events.Opened, rehearsal wire.Rehearsal, forecast *wire.Forecast) error {
	shot, err := a.scope(opened).read(ctx, recalled{})
	if err != nil || shot.node == nil {
		return err
	}
	forecastReturn(a.returnOf(ctx, shot.node, shot.allocs), forecast)
	earlier, err := a.nodeIDs(ctx, rehearsal.After)
	if err != nil {
		return err
	}
	room := a.roomWithout(append(slices.Clone(earlier), shot.node.ID)...)
	moves, err := a.movesOff(ctx, &shot, earlier, room)
	if err != nil {
		return err
	}
	if reopened := a.reopenedBefore(rehearsed{rehearsal.ID, shot.node.ID}, room.closed); reopened != "" {
		if err := a.addArrivals(ctx, moves, reopened, shot.node.ID); err != nil {
			return err
		}
	}
	o := outlook{opened.Policy, deadline(opened.Policy, shot.node.DrainStrategy), forecast}
	for _, m := range moves {
		o.addLostData(m) // first, as a drain's own refusal goes by each job alone
	}
	joint := room.share(ctx, moves)
	for _, m := range moves {
		if m.here > 0 { // any other only takes up room
			o.addWait(m)
			o.addOutage(m)
		}
	}
	if joint.unplaced > 0 {
		o.addJointShortage(joint, moves)
	}
	return nil
}

// rehearsed is the node that a command last asked about.
type rehearsed struct{ id, node string }

// reopenedBefore returns the node that the roll would have drained and reopened just before this one, if any.
func (a *Adapter) reopenedBefore(now rehearsed, closed []string) string {
	last := value(a.rehearsed.Swap(&now))
	if last.id != now.id || slices.Contains(closed, last.node) {
		return ""
	}
	return last.node
}

// nodeIDs resolves the names that a command gave.
func (a *Adapter) nodeIDs(ctx context.Context, names []string) (ids []string, _ error) {
	if len(names) == 0 {
		return nil, nil
	}
	nodes, _, err := a.client.Nodes().List(query(ctx, ""))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		node, err := matchNode(nodes, events.Target{Kind: events.KindNomadNode, Name: name})
		if err != nil {
			return nil, err
		}
		ids = append(ids, node.UID)
	}
	return ids, nil
}

// outlook adds findings to the forecast of a drain on these terms.
type outlook struct {
	policy events.Policy
	// deadline is in Nomad's terms.
	deadline time.Duration
	forecast *wire.Forecast
}

func (o outlook) forces() bool { return o.deadline < 0 }

func (o outlook) hasNoDeadline() bool { return o.deadline == 0 }

func (o outlook) add(severity wire.Severity, m *move, message string) {
	o.forecast.Add(severity, events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: label(m.workload), Subject: m.key.String(), Message: message})
}

// addLostData adds a refusal that comes only once earlier nodes are closed.
func (o outlook) addLostData(m *move) {
	losesData := m.here > 0 && m.unplaced > 0 && migratesData(m.alloc)
	refusedAlready := slices.ContainsFunc(o.forecast.With(wire.Refuses), func(f wire.Finding) bool { return f.Workload == label(m.workload) })
	if losesData && !o.policy.SkipData && !refusedAlready {
		refuseLostData(m.workload, m.cause, o.forecast)
	}
}

func (o outlook) addWait(m *move) {
	noRoom := "has no place for a replacement (" + m.cause + ")"
	stalls := m.stalls() && !o.forces()
	stalled := fmt.Sprintf("%s, so its group's max_parallel of %d holds it on the node", noRoom, maxParallel(group(m.alloc)))
	switch {
	case stalls && o.hasNoDeadline():
		o.add(wire.Blocks, m, stalled+", and the drain has no deadline; add room, or drain with a deadline")
	case m.failure != "" && o.policy.WaitReplacements:
		o.add(wire.Blocks, m, "is in a group that the drain waits for, and "+m.failure+"; mend that, or give --wait-replacements=false")
	case m.unplaced > 0 && o.awaits(m.owner()):
		o.add(wire.Blocks, m, noRoom+", and the drain waits for one; add room, or give --wait-replacements=false")
	case stalls:
		o.add(wire.Warns, m, stalled+" until Nomad's deadline")
	case m.unplaced > 0:
		o.add(wire.Warns, m, noRoom)
	case m.unknown != "" && o.mayWaitForRoom(m):
		o.add(wire.Warns, m, "may or may not fit elsewhere, which is unknown: "+m.unknown)
	}
}

// awaits reports whether the drain would wait for an owner that is short.
func (o outlook) awaits(owner events.Owner) bool {
	excused := o.policy.Reopens && fsm.AwaitsReopening(owner)
	return o.policy.WaitReplacements && !excused
}

func (o outlook) mayWaitForRoom(m *move) bool {
	return o.policy.WaitReplacements || m.here > maxParallel(group(m.alloc))
}

func (o outlook) addJointShortage(joint shortage, moves []*move) {
	severity := wire.Warns
	if o.policy.WaitReplacements && !o.policy.Reopens {
		severity = wire.Blocks
	}
	message := "the replacements of each job have a place, but not all of them together: " + joint.cause
	hasDisk := func(m *move) bool { return m.here > 0 && migratesData(m.alloc) }
	if !o.policy.SkipData && slices.ContainsFunc(moves, hasDisk) {
		message += "; the drain fails if one with an ephemeral disk to migrate gets none"
	}
	o.forecast.Add(severity, events.Blocker{Reason: events.ReasonReplacementNotReady, Message: message})
}

func (o outlook) addOutage(m *move) {
	// Those that stay were running before the drain, and those that are placed in time run before the last is stopped.
	allAtOnce := o.forces() || m.here <= m.allowance()
	nonePlaced := m.unplaced >= m.leaving
	stoppedByDeadline := nonePlaced && !o.hasNoDeadline()
	switch {
	case m.staying > 0:
	case m.leaving > m.here && !nonePlaced: // an earlier node's replacement may run elsewhere
	case allAtOnce:
		addOutage(m.workload, "would leave its group with no ready replica, since Nomad stops all of it at once", o.forecast)
	case stoppedByDeadline:
		addOutage(m.workload, "would leave its group with no ready replica, once Nomad's deadline passes", o.forecast)
	}
}

func forecastReturn(back *events.Return, forecast *wire.Forecast) {
	if back == nil || back.At.IsZero() {
		return
	}
	wait := fsm.WaitAfter(back)
	left := wait - time.Duration(back.Ago)
	if left <= 0 {
		return
	}
	forecast.Longest = max(forecast.Longest, events.Duration(left.Round(time.Second)))
	forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonUnverified, Message: "the node has been cut off, so the drain waits until " +
		back.At.Add(wait).Format(time.RFC3339) + " for any allocations that the servers collected meanwhile"})
}
