package roll

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// targetRun is a roll's work on one target. Each step is noted in the drain's log, which is all that a resume needs.
type targetRun struct {
	roll   *Roll
	uid    string
	opened events.Opened
	// done holds the steps that succeeded after the drain.
	done map[events.HookStage]events.Hook
}

func (t *targetRun) remember(j *journal.Journal) {
	t.opened, t.done = j.Drain.Opened(), map[events.HookStage]events.Hook{}
	for _, event := range j.Log {
		if hook := event.Hook; hook != nil && hook.Batch == t.roll.Key && hook.Error == "" {
			if t.done[hook.Stage] = *hook; hook.Stage == events.BatchClosed {
				clear(t.done)
			}
		}
	}
}

func (t *targetRun) did(stage events.HookStage) bool {
	_, did := t.done[stage]
	return did
}

// drained reports whether the drain need not be run again. A hook never runs on an old verdict.
func (t *targetRun) drained() bool {
	return t.did(events.Cleared) && (t.roll.PostDrain == "" || t.did(events.PostDrain))
}

func (t *targetRun) finished() bool { return t.did(events.Finished) }

func (t *targetRun) note(ctx context.Context, hook events.Hook) error {
	hook.By = t.roll.Request.By
	if hook.Stage != events.PreDrain {
		hook.Batch = t.roll.Key
	}
	_, err := t.roll.Service.Tell(ctx, wire.Word{ID: t.opened.ID, Hook: &hook})
	if err == nil && hook.Error == "" && hook.Batch != "" {
		t.done[hook.Stage] = hook
	}
	return err
}

// step does a stage unless it is done, and notes its outcome. An interruption is no outcome.
func (t *targetRun) step(ctx context.Context, stage events.HookStage, wanted bool, do func() error) error {
	if !wanted || t.did(stage) {
		return nil
	}
	began := time.Now()
	err := do()
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	hook := events.Hook{Stage: stage, Took: events.Duration(time.Since(began))}
	if err != nil {
		hook.Error = fmt.Sprintf("%.1000s", err)
		err = fmt.Errorf("%s of %s: %w", stage, t.roll.Operator.Name(t.opened.Target), err)
	}
	return cmp.Or(t.note(context.WithoutCancel(ctx), hook), err)
}

func (t *targetRun) run(ctx context.Context, request wire.Request) error {
	if t.finished() {
		t.roll.sayf("%s was finished by an interrupted run, in drain %s; --restart would do it again", t.roll.Operator.Name(request.Target), t.opened.ID)
		return nil
	}
	if !t.drained() {
		if err := t.drain(ctx, request); err != nil || !t.roll.followsUp() {
			return err
		}
		if err := t.noteCleared(ctx); err != nil {
			return err
		}
	}
	err := t.step(ctx, events.PostDrain, t.roll.PostDrain != "", func() error { return t.roll.Operator.Shell(ctx, t.roll.PostDrain, t.opened) })
	if err == nil {
		err = t.step(ctx, events.Reboot, t.roll.ExpectReboot, func() error { return t.awaitReboot(ctx) })
	}
	if err == nil {
		err = t.step(ctx, events.Restore, t.roll.Restore, func() error {
			reply, err := t.roll.Service.Restore(ctx, wire.Request{Target: request.Target, By: request.By})
			for _, note := range reply.Notes {
				t.roll.Operator.Say(note)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return t.note(ctx, events.Hook{Stage: events.Finished})
}

func (t *targetRun) drain(ctx context.Context, request wire.Request) error {
	reply, err := t.roll.Operator.Open(ctx, request)
	if err != nil {
		return err
	}
	j, err := t.roll.Load(ctx, reply.ID)
	if err != nil {
		return err
	}
	t.remember(j)
	if t.roll.PreDrain == "" || !j.Drain.AwaitsHook() {
		return t.roll.Operator.Follow(ctx, request, reply)
	}
	// The drain is followed meanwhile, so that its deadline or a cancellation ends the hook too.
	hooking, stopHook := context.WithCancel(ctx)
	following, abandon := context.WithCancel(ctx)
	defer abandon()
	unrecorded := make(chan error, 1)
	go func() {
		failed := false
		err := t.step(hooking, events.PreDrain, true, func() error {
			err := t.roll.Operator.Shell(hooking, t.roll.PreDrain, t.opened)
			failed = err != nil
			return err
		})
		if failed || hooking.Err() != nil {
			err = nil // the verdict says so
		}
		if unrecorded <- err; err != nil {
			abandon()
		}
	}()
	err = t.roll.Operator.Follow(following, request, reply)
	stopHook()
	return cmp.Or(<-unrecorded, err)
}

// noteCleared claims the follow-up, and records the node's boot before any hook can end it.
func (t *targetRun) noteCleared(ctx context.Context) error {
	hook := events.Hook{Stage: events.Cleared, Run: rand.Text()}
	if t.roll.ExpectReboot {
		machine, err := t.machine(ctx)
		if err != nil {
			return err
		}
		if hook.Boot = machine.Boot; hook.Boot == "" {
			return fmt.Errorf("%s reports no boot ID, so a reboot could not be seen", t.roll.Operator.Name(t.opened.Target))
		}
	}
	if err := t.note(ctx, hook); err != nil {
		return err
	}
	for ctx.Err() == nil {
		j, err := t.roll.Load(ctx, t.opened.ID)
		if err != nil {
			return err
		}
		for _, event := range j.Log {
			if first := event.Hook; first != nil && first.Stage == events.Cleared && first.Run == hook.Run {
				return nil
			} else if first != nil && first.Stage == events.Cleared {
				return fmt.Errorf("another command, run by %s, does the follow-up of drain %s", first.By, t.opened.ID)
			}
		}
		pace.Pause(ctx, 20*time.Millisecond) // a replica that lags answered
	}
	return ctx.Err()
}

func (t *targetRun) machine(ctx context.Context) (wire.Machine, error) {
	machines, err := t.roll.Service.Machines(ctx, wire.Request{Target: t.opened.Target})
	if err == nil && len(machines) == 0 {
		err = fmt.Errorf("%s: %w", t.opened.Target, port.ErrNotFound)
	}
	if err != nil {
		return wire.Machine{}, err
	}
	return machines[0], nil
}

// ErrNoReboot marks a node that did not come back in time.
var ErrNoReboot = errors.New("--reboot-timeout passed")

func (t *targetRun) awaitReboot(ctx context.Context) error {
	for began, said := time.Now(), ""; ctx.Err() == nil; pace.Pause(ctx, time.Second) {
		machine, err := t.machine(ctx)
		why := "it has not booted anew"
		switch rebooted := machine.BootedSince(t.done[events.Cleared].Boot); {
		case err != nil: // the control plane may be what reboots
			why = err.Error()
		case rebooted && machine.Ready:
			return nil
		case rebooted:
			why = "it has booted, and is not ready"
		}
		if limit := t.roll.RebootTimeout; limit > 0 && time.Since(began) > limit {
			return fmt.Errorf("%w: %s", ErrNoReboot, why)
		}
		if why != said {
			said = why
			t.roll.sayf("waiting for the reboot of %s: %s", t.roll.Operator.Name(t.opened.Target), why)
		}
	}
	return ctx.Err()
}
