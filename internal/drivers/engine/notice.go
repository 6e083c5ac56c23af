package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// closingSlack covers the cluster's clock, and a controller that stamps a closing a little after it.
const closingSlack = 5 * time.Second

var errNotNeeded = errors.New("no new drain is needed")

// Notice opens a drain that only observes, if the machine's state shows one that has yet to be announced.
func (e *Engine) Notice(ctx context.Context, machine port.MachineState) (port.Standing, error) {
	if !machine.Closed {
		return port.NotDrained, nil
	}
	opened := events.Opened{Cluster: e.Cluster, Target: machine.Target, UID: machine.UID}
	if id, err := e.Store.Holder(ctx, opened); err != nil {
		return port.NotDrained, err
	} else if id != "" && e.Store.HasLog(ctx, id) {
		return port.InProgress, nil
	}
	var standing port.Standing
	// It is asked again under the claim, because another replica may run this very drain to its end meanwhile.
	needed := func() (err error) {
		standing, err = e.standing(ctx, machine, opened)
		if err == nil && standing != port.InProgress {
			return port.Permanent(errNotNeeded)
		}
		return err
	}
	err := needed()
	if err == nil {
		err = e.openNoticed(ctx, machine, needed)
	}
	if errors.Is(err, errNotNeeded) {
		return standing, nil
	}
	return standing, err
}

func (e *Engine) openNoticed(ctx context.Context, machine port.MachineState, needed func() error) error {
	adapter, err := e.Adapter(machine.Target.Kind.Orchestrator())
	if err != nil {
		return err
	}
	opened, err := e.describe(ctx, adapter, machine.Resolved)
	if err != nil {
		return err
	}
	opened.By = "allclear serve"
	opened.Policy = e.effective(wire.Request{Target: opened.Target})
	if last, err := e.latest(ctx, opened); err != nil {
		return err
	} else if last != nil && last.Drain.State() == events.TimedOut && !closedAgain(machine, last.Drain) {
		opened.Policy = withGates(opened.Policy, last.Drain.Opened().Policy, nil) // this drain finishes that one's work
	}
	// The closing is logged at once, so that a mark which is taken back cancels the drain.
	closed := port.Target(events.TargetState{Rev: machine.Rev, Closed: true, Episode: machine.Episode})
	_, _, err = e.create(ctx, opened, append(machine.Seen, closed), needed)
	return err
}

// standing weighs a machine's state against its latest drain. InProgress calls for a new one.
func (e *Engine) standing(ctx context.Context, machine port.MachineState, opened events.Opened) (port.Standing, error) {
	switch last, err := e.latest(ctx, opened); {
	case err != nil:
		return port.NotDrained, err
	case last != nil && last.Damaged() != nil:
		if last.Loss().Outcome == events.Complete || machine.Marked {
			return port.InProgress, nil // only a new drain can say how it stands
		}
	case last != nil:
		return judge(machine, last.Drain), nil
	case machine.Marked:
		return port.InProgress, nil
	}
	return port.NotDrained, nil
}

// judge says what a closed machine's latest drain still says about it. InProgress calls for a new one.
func judge(machine port.MachineState, last *fsm.Drain) port.Standing {
	verdict := last.Verdict()
	switch again := closedAgain(machine, last); {
	case !verdict.State.Ended(), again && machine.Marked:
		return port.InProgress
	case again:
		return port.NotDrained
	case last.Loss() != nil && last.Loss().Outcome == events.Complete && verdict.State != events.Complete,
		last.Loss() != nil && last.Loss().Outcome == "" && machine.Marked:
		return port.InProgress // the drain's log failed, and not the drain
	case verdict.State == events.TimedOut && !slices.ContainsFunc(machine.Live, func(w events.Workload) bool { return !fsm.Unaccounted(w) }):
		return port.InProgress // it has emptied since, and subscribers still need the all-clear
	case verdict.Evidence == events.Attested && !machine.Unreachable &&
		slices.ContainsFunc(last.Memory().Hosts, func(h events.Host) bool { return h.Unreachable }):
		return port.InProgress // it has come back, which voids the word that it was off
	}
	statuses := map[string]events.Status{}
	for _, w := range verdict.Workloads {
		statuses[w.UID] = w.Status
	}
	if verdict.State != events.Complete {
		// It was called off or gave up. Only a further eviction says that someone has started again.
		if slices.ContainsFunc(machine.Evicted, func(uid string) bool { return statuses[uid] == "" || statuses[uid] == events.Running }) {
			return port.InProgress
		}
		return port.NotDrained
	}
	if machine.Unanswered && verdict.NodeChecked || slices.ContainsFunc(machine.Live, func(w events.Workload) bool { return statuses[w.UID] == "" }) {
		return port.InProgress // work has, or may have, landed since the all-clear
	}
	return port.Drained
}

// closedAgain reports whether the machine has been reopened and closed since the drain saw it.
func closedAgain(machine port.MachineState, last *fsm.Drain) bool {
	target := last.Memory().Target
	return machine.ClosedRev > target.Rev || machine.Episode != target.Episode ||
		machine.ClosedAt.After(last.Verdict().EndedAt.Add(closingSlack)) || !target.Closed && !target.Closing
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
	return err != nil || latest != nil && latest.Drain.Opened().ID == opened.ID
}
