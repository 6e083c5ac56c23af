package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// rollAlerter raises an alert for each roll that needs a person, and clears it.
type rollAlerter struct {
	*alerter
	// absentSince holds, for each open roll, when this replica first saw it without a command.
	absentSince map[string]time.Time
}

func (a *rollAlerter) run(ctx context.Context) {
	a.repeat(ctx, 5*time.Second, "could not look for stuck rolls", a.lookAtRolls)
}

func (a *rollAlerter) lookAtRolls(ctx context.Context) error {
	acts := slices.ContainsFunc(a.service.replicas, func(r *Replica) bool { return r.acting.Load() })
	if !acts {
		return nil
	}
	rolls := a.service.ownRolls()
	unsettled, err := rolls.All(ctx, wire.RollQuery{Unsettled: true})
	if err != nil {
		return err
	}
	admissions, err := rolls.Log.Admissions(ctx)
	if err != nil {
		return err
	}
	found := newFindings()
	commands := a.commands(unsettled, admissions)
	for _, roll := range unsettled {
		if err := a.holdIfStuck(ctx, roll, commands[roll.ID], found); err != nil {
			return err
		}
	}
	return a.announce(ctx, a.changes(found, a.raised()))
}

func (a *rollAlerter) holdIfStuck(ctx context.Context, roll *fsm.RollMachine, command fsm.RollCommandState, found findings) (err error) {
	alert := projectors.Alert{State: projectors.Stuck, Cluster: a.service.Engine.Cluster, Roll: roll.ID}
	command.Alerted = a.caseOf(alert.Subject(), found).Raised
	command.Succeeded, err = a.hasSuccessor(ctx, roll, command)
	if err != nil {
		return err
	}
	isDown := func(t events.RollTarget) bool { return a.isClosed(ctx, t) }
	stuck := roll.Stuck(command, a.service.StuckAfter, time.Now(), isDown)
	if len(stuck.Blockers) == 0 {
		return nil
	}
	alert.Target = stuck.Target.Target
	alert.Drain = stuck.Target.Drain
	alert.Since = stuck.Since.UTC()
	alert.Blockers = stuck.Blockers
	found.hold(alert)
	return nil
}

// hasSuccessor looks among the newest rolls. An open one with no command is all that it matters for.
func (a *rollAlerter) hasSuccessor(ctx context.Context, roll *fsm.RollMachine, command fsm.RollCommandState) (bool, error) {
	const newest = 20
	if roll.State.Ended() || command.AbsentSince.IsZero() {
		return false, nil
	}
	others, err := a.service.ownRolls().All(ctx, wire.RollQuery{Limit: newest})
	return slices.ContainsFunc(others, func(other *fsm.RollMachine) bool { return other.Succeeds(roll) }), err
}

// commands returns what each roll's lease says, or for how long it has had none.
func (a *rollAlerter) commands(rolls []*fsm.RollMachine, admissions wire.Admissions) map[string]fsm.RollCommandState {
	commands := map[string]fsm.RollCommandState{}
	absentSince := map[string]time.Time{}
	for _, roll := range rolls {
		lease, attached := admissions.LeaseOf(roll)
		if !attached {
			absentSince[roll.ID] = cmp.Or(a.absentSince[roll.ID], time.Now())
		}
		commands[roll.ID] = fsm.RollCommandState{AbsentSince: absentSince[roll.ID], Stalled: time.Duration(lease.Stalled), WaitsFor: lease.WaitsFor}
	}
	a.absentSince = absentSince
	return commands
}

// isClosed goes by the log for a target that it cannot read.
func (a *rollAlerter) isClosed(ctx context.Context, target events.RollTarget) bool {
	if !target.Target.Kind.IsMachine() {
		forecast, err := a.service.Engine.Predict(ctx, wire.Request{Target: target.Target, Policy: events.Policy{Act: true}})
		return !forecast.Presence.Open && !errors.Is(err, port.ErrNotFound)
	}
	machines, err := a.service.Engine.Machines(ctx, wire.Request{Target: target.Target})
	if err == nil && len(machines) == 0 {
		return target.Step != events.StepDone
	}
	return err != nil || machines[0].Closed
}
