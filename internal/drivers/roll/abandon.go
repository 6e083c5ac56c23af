package roll

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// TidyAfter does what an abort or a skip leaves to the roll's command, if that has died. It returns the unfinished
// targets that an abort leaves closed.
func (r Rolls) TidyAfter(ctx context.Context, id string, order events.RollFact, service wire.Service, drains Drains) ([]events.RollTarget, error) {
	if order.Type != events.RollAbort && order.Type != events.TargetSkip {
		return nil, nil
	}
	roll, err := r.Load(ctx, id)
	if err != nil {
		return nil, err
	}
	if lives, err := journal.CommandLives(ctx, r.Log, roll); lives || err != nil {
		return nil, err
	}
	err = r.abandon(ctx, roll, order, service, drains)
	if order.Type == events.TargetSkip {
		return nil, err
	}
	closed := slices.DeleteFunc(slices.Clone(roll.Targets), func(t events.RollTarget) bool { return !t.Closed || t.Step == events.StepDone })
	return closed, err
}

// abandon undoes what it can for a roll that no command will carry on. Ending a drain puts its detached pods back.
func (r Rolls) abandon(ctx context.Context, roll *fsm.RollMachine, cause events.RollFact, service wire.Service, drains Drains) error {
	admissions, err := r.Log.Admissions(ctx)
	if err != nil {
		return err
	}
	undo := roll.Abandonment(cause, admissions.RollAdmissions)
	why := events.Statement{By: cause.By, Reason: undo.Reason}
	for _, id := range undo.Drains {
		if err := endDrain(ctx, service, drains, id, why, undo.Cancels); err != nil {
			return err
		}
	}
	if !undo.Untaint {
		return nil
	}
	if err := setTaints(ctx, service, roll.ID, roll.Targets, false); err != nil {
		return err
	}
	return r.Amend(ctx, roll.ID, func(latest *fsm.RollMachine) (events.RollFact, bool) {
		return events.RollFact{Type: events.RollUntaint}, latest.Tainted && latest.Damage == ""
	})
}

// anyDrain picks every drain to end.
func anyDrain(events.Policy) bool { return true }

// endDrain cancels a drain, if there is one, it is open, and the function picks it.
func endDrain(ctx context.Context, service wire.Service, drains Drains, id string, why events.Statement, ends func(events.Policy) bool) error {
	isOpen := func() (bool, error) {
		j, err := drains.Load(ctx, id)
		if isUnreadable(err) {
			return false, nil
		}
		return err == nil && !j.Drain.State().Ended() && ends(j.Drain.Opened().Policy), err
	}
	if id == "" {
		return nil
	}
	if open, err := isOpen(); !open {
		return err
	}
	_, err := service.Tell(ctx, wire.Instruction{ID: id, Cancel: &why})
	if open, readErr := isOpen(); !open && readErr == nil { // it may have ended by itself meanwhile
		return nil
	}
	return err
}

// isUnreadable reports whether a drain's log has been pruned or damaged.
func isUnreadable(err error) bool {
	return errors.Is(err, journal.ErrUnknown) || errors.As(err, new(*journal.DamageError))
}

func setTaints(ctx context.Context, service wire.Service, id string, targets []events.RollTarget, on bool) error {
	nodes := slices.DeleteFunc(slices.Clone(targets), func(t events.RollTarget) bool { return t.Target.Kind != events.KindNode })
	for _, node := range nodes {
		if _, err := service.Tell(ctx, wire.Instruction{Taint: &wire.Taint{Node: node.Target.Name, Roll: id, On: on}}); err != nil {
			return fmt.Errorf("the roll's taint on %s: %w", node.Target, err)
		}
	}
	return nil
}
