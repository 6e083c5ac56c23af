package engine

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// servedBy is who a drain is by, if no command asked for it.
const servedBy = "allclear serve"

var errNotNeeded = errors.New("no new drain is needed")

// Notice opens a drain that only observes, if the machine's state shows one that has yet to be announced.
func (e *Engine) Notice(ctx context.Context, machine port.MachineState) (port.Standing, error) {
	if !machine.Closed {
		return port.NotDrained, nil
	}
	target := events.Opened{Cluster: e.Cluster, Target: machine.Target, UID: machine.UID}
	holder, err := e.Store.Holder(ctx, target)
	if err != nil {
		return port.NotDrained, err
	}
	if holder != "" && e.Store.HasLog(ctx, holder) {
		return port.InProgress, nil
	}
	standing, _, err := e.openIfNeeded(ctx, machine, target, events.Policy{})
	return standing, err
}

// openIfNeeded returns the machine's standing, and its drain if that is InProgress. A new one gets the guard and the rules of that policy.
func (e *Engine) openIfNeeded(ctx context.Context, machine port.MachineState, target events.Opened, guarded events.Policy) (port.Standing, *journal.Journal, error) {
	standing, policy, err := e.weigh(ctx, machine, target)
	if err != nil || standing != port.InProgress {
		return standing, nil, err
	}
	policy.Guard = guarded.Guard
	policy.PodRules = guarded.PodRules
	// It is weighed again under the claim, because another replica may run this very drain to its end meanwhile.
	stillNeeded := func() (err error) {
		standing, _, err = e.weigh(ctx, machine, target)
		if err == nil && standing != port.InProgress {
			return port.Permanent(errNotNeeded)
		}
		return err
	}
	j, err := e.openNoticed(ctx, machine, policy, stillNeeded)
	if errors.Is(err, errNotNeeded) {
		return standing, nil, nil
	}
	return standing, j, err
}

// weigh puts the machine and its latest drain to fsm.Notice. InProgress calls for a new drain, with the policy.
func (e *Engine) weigh(ctx context.Context, machine port.MachineState, target events.Opened) (port.Standing, events.Policy, error) {
	policy := e.effective(wire.Request{Target: machine.Target})
	j, err := e.latest(ctx, target)
	if err != nil {
		return port.NotDrained, policy, err
	}
	var latest *fsm.Drain
	var damage *events.Loss
	if j != nil {
		latest = j.Drain
		if j.Damaged() != nil {
			damage = j.Loss()
		}
	}
	state, policy := fsm.Notice(closedMachine(machine), policy, latest, damage)
	return standings[state], policy, nil
}

var standings = map[events.State]port.Standing{"": port.NotDrained, events.Draining: port.InProgress, events.Complete: port.Drained}

func closedMachine(m port.MachineState) fsm.ClosedMachine {
	return fsm.ClosedMachine{
		Rev: m.Rev, ClosedRev: m.ClosedRev, ClosedAt: m.ClosedAt, Episode: m.Episode,
		Marked: m.Marked, Unreachable: m.Unreachable, Unanswered: m.Unanswered,
		Live: m.Live, Evicted: m.Evicted, LikelyEvicted: m.LikelyEvicted,
	}
}

func (e *Engine) openNoticed(ctx context.Context, machine port.MachineState, policy events.Policy, stillNeeded func() error) (*journal.Journal, error) {
	adapter, err := e.Adapter(machine.Target.Kind.Orchestrator())
	if err != nil {
		return nil, err
	}
	opened, err := e.describe(ctx, adapter, machine.Resolved)
	if err != nil {
		return nil, err
	}
	opened.By = servedBy
	opened.Policy = policy
	// The closing is logged at once, so that a mark which is taken back cancels the drain.
	closed := port.Target(events.TargetState{Rev: machine.Rev, Closed: true, Episode: machine.Episode})
	j, _, err := e.create(ctx, opened, append(machine.Seen, closed), stillNeeded)
	return j, err
}

// StillSpeaks reports whether the drain is the latest of a machine that is still closed. Without it, that would be announced again.
func (e *Engine) StillSpeaks(ctx context.Context, opened events.Opened) bool {
	if e.Machine == nil || !opened.Target.Kind.IsMachine() {
		return false
	}
	machine, err := e.Machine(ctx, opened.Target)
	if err == nil && (!machine.Closed || machine.UID != opened.UID) {
		return false
	}
	latest, err := e.latest(ctx, opened)
	if err != nil {
		return true
	}
	return latest != nil && latest.Drain.Opened().ID == opened.ID
}
