package service

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rs/zerolog"
	"k8s.io/apimachinery/pkg/util/wait"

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
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := a.catchUp(ctx)
		if err == nil && slices.ContainsFunc(a.service.replicas, func(r *Replica) bool { return r.acting.Load() }) {
			err = a.look(ctx)
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, port.ErrConflict) {
			zerolog.Ctx(ctx).Warn().Err(err).Msg("could not look for stuck rolls")
		}
	}, min(max(a.service.StuckAfter/4, 250*time.Millisecond), 5*time.Second))
}

func (a *rollAlerter) look(ctx context.Context) error {
	rolls := a.service.ownRolls()
	unsettled, err := rolls.All(ctx, wire.RollQuery{Unsettled: true})
	if err != nil {
		return err
	}
	admissions, err := rolls.Log.Admissions(ctx)
	if err != nil {
		return err
	}
	raised := map[string]projectors.Alert{}
	for _, alert := range a.raised() {
		raised[alert.Roll] = alert
	}
	var changes []projectors.Alert
	commands := a.commands(unsettled, admissions)
	for _, roll := range unsettled {
		command := commands[roll.ID]
		last, isRaised := raised[roll.ID]
		command.Alerted = isRaised
		command.Succeeded, err = a.hasSuccessor(ctx, roll, command)
		if err != nil {
			return err
		}
		stuck := roll.Stuck(command, a.service.StuckAfter, time.Now(), func(t events.RollTarget) bool { return a.isClosed(ctx, t) })
		if len(stuck.Blockers) == 0 {
			continue
		}
		delete(raised, roll.ID)
		sameCause := isRaised && len(last.Blockers) > 0 && last.Blockers[0].Reason == stuck.Blockers[0].Reason
		alert := projectors.Alert{
			State: projectors.Stuck, Cluster: rolls.Cluster, Roll: roll.ID,
			Target: stuck.Target.Target, Drain: stuck.Target.Drain, Since: stuck.Since.UTC(), Blockers: stuck.Blockers,
		}
		// Once a failed roll's nodes have been open, a closing is someone else's.
		wasCleared := !isRaised && a.last[alert.Subject()].Alert.Since.Equal(alert.Since)
		if !sameCause && !wasCleared {
			changes = append(changes, alert)
		}
	}
	for _, alert := range raised {
		alert.State = projectors.Cleared
		alert.Blockers = nil
		changes = append(changes, alert)
	}
	return a.announce(ctx, changes)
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

// isClosed takes the log's word for a target that it cannot read.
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
