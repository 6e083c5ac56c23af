package roll

import (
	"context"
	"errors"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// do carries out one task.
func (d *driver) do(ctx context.Context, task fsm.RollTask) fsm.RollResult {
	result := fsm.RollResult{Task: task, BeganAt: d.Rolls.Clock.Wall()}
	result.Late = !task.NotAfter.IsZero() && result.BeganAt.After(task.NotAfter)
	if task.Limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, task.Limit)
		defer cancel()
	}
	if !result.Late {
		result.Err = d.perform(ctx, task, &result)
	}
	result.EndedAt = d.Rolls.Clock.Wall()
	return result
}

func (d *driver) perform(ctx context.Context, task fsm.RollTask, result *fsm.RollResult) (err error) {
	switch task.Kind {
	case fsm.TaskLook:
		result.Sight, err = d.look(ctx, present(task.Target), task.Needs)
		return err
	case fsm.TaskHold:
		err = d.Rolls.Log.Hold(ctx, task.Revision, task.Holds)
		result.Raced = errors.Is(err, wire.ErrConflict)
		return err
	case fsm.TaskInherit:
		return d.inherit(ctx, task.Debts)
	case fsm.TaskOpen:
		return d.open(ctx, task, result)
	case fsm.TaskFollow:
		return d.follow(ctx, task, result)
	case fsm.TaskRelease:
		return d.tell(ctx, task.Target.Drain, task.Note)
	case fsm.TaskCancel:
		return endDrain(ctx, d.Service, d.Drains, task.Target.Drain, events.Statement{By: d.By, Reason: task.Reason}, anyDrain)
	case fsm.TaskPreDrain:
		return d.hook(ctx, d.Hooks.PreDrain, task, result)
	case fsm.TaskPostDrain:
		return d.hook(ctx, d.Hooks.PostDrain, task, result)
	case fsm.TaskVerify:
		return d.hook(ctx, d.Hooks.Verify, task, result)
	case fsm.TaskRestore:
		return d.restore(ctx, task.Target, result)
	case fsm.TaskTaint, fsm.TaskUntaint:
		return setTaints(ctx, d.Service, d.id, task.Nodes, task.Kind == fsm.TaskTaint)
	}
	return fmt.Errorf("this release does not know the task %q", task.Kind)
}

// present returns the target as the node that has taken its place, if one has.
func present(target events.RollTarget) events.RollTarget {
	if target.Replacement != nil {
		target.Target = target.Replacement.Target
		target.UID = target.Replacement.UID
	}
	return target
}

func (d *driver) inherit(ctx context.Context, debts []fsm.RollDebt) (err error) {
	for _, debt := range debts {
		if debt.Taint {
			err = errors.Join(err, setTaints(ctx, d.Service, debt.Roll, []events.RollTarget{debt.Target}, false))
		}
		err = errors.Join(err, d.Rolls.Amend(ctx, debt.Roll, func(other *fsm.RollMachine) (events.RollFact, bool) {
			fact := events.RollFact{Type: events.TargetCede, Target: debt.Index, Other: d.id}
			return fact, debt.Reopen && other.Permits(fact) == nil
		}))
	}
	return err
}

// openedDrain is what following a drain needs.
type openedDrain struct {
	request wire.Request
	reply   wire.Reply
}

func (d *driver) open(ctx context.Context, task fsm.RollTask, result *fsm.RollResult) error {
	request := d.RequestFor(task.Target.Target, task.Last)
	reply, err := d.Operator.Open(ctx, request)
	if err != nil {
		return err
	}
	j, err := d.Drains.Load(context.WithoutCancel(ctx), reply.ID) // an interrupted command still logs its drain
	if err != nil {
		return err
	}
	d.opened.Store(task.Index, openedDrain{request, reply})
	opened := j.Drain.Opened()
	result.Drain = reply.ID
	result.AwaitsHook = j.Drain.AwaitsHook()
	result.Joined = reply.Joined
	result.Node = events.RollNode{Target: opened.Target, UID: opened.UID}
	if d.Terms.Taints {
		// It is to take pods once it is reopened. The roll's end takes the taint off in any case.
		_ = setTaints(ctx, d.Service, d.id, []events.RollTarget{task.Target}, false)
	}
	return nil
}

func (d *driver) follow(ctx context.Context, task fsm.RollTask, result *fsm.RollResult) error {
	stored, _ := d.opened.LoadAndDelete(task.Index)
	drain := stored.(openedDrain)
	err := d.Operator.Follow(ctx, drain.request, drain.reply)
	result.TimedOut = errors.Is(err, ErrTimedOut)
	j, loadErr := d.Drains.Load(ctx, drain.reply.ID)
	if loadErr != nil {
		if ctx.Err() == nil {
			d.sayf("the roll's report lacks the harm of drain %s: %v", drain.reply.ID, loadErr)
		}
		return err
	}
	result.Harm = j.Drain.Verdict().Harm
	result.Closed = fsm.ClosedItsTarget(j.Log)
	return err
}

func (d *driver) hook(ctx context.Context, command string, task fsm.RollTask, result *fsm.RollResult) error {
	err := d.Operator.Shell(ctx, command, present(task.Target))
	result.TimedOut = err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
	if result.TimedOut {
		return fmt.Errorf("it was ended after %s", task.Limit)
	}
	return err
}

func (d *driver) restore(ctx context.Context, target events.RollTarget, result *fsm.RollResult) error {
	reply, err := d.Service.Restore(ctx, wire.Request{Target: target.Target, By: d.By})
	if errors.Is(err, wire.ErrForeign) {
		d.Operator.Say(err.Error())
		return nil
	}
	for _, note := range reply.Notes {
		d.Operator.Say(note)
	}
	result.Reopened = err == nil
	return err
}
