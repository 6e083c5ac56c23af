package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/render"
	"github.com/allclear-io/allclear/internal/wire"
)

// turn is a batch's work on one target. Each step is noted in the drain's log, which is all that a resume needs.
type turn struct {
	*batch
	uid    string
	opened events.Opened
	// done holds the steps that succeeded after the drain.
	done map[events.HookStage]events.Hook
}

func (t *turn) remember(j *journal.Journal) {
	t.opened, t.done = j.Drain.Opened(), map[events.HookStage]events.Hook{}
	for _, event := range j.Log {
		if hook := event.Hook; hook != nil && hook.Batch == t.id && hook.Error == "" {
			if t.done[hook.Stage] = *hook; hook.Stage == events.BatchClosed {
				clear(t.done)
			}
		}
	}
}

func (t *turn) did(stage events.HookStage) bool {
	_, did := t.done[stage]
	return did
}

// drained reports whether the drain need not be run again. A hook never runs on an old verdict.
func (t *turn) drained() bool {
	return t.did(events.Cleared) && (t.flags.postDrain == "" || t.did(events.PostDrain))
}

func (t *turn) finished() bool { return t.did(events.Finished) }

func (t *turn) note(ctx context.Context, hook events.Hook) error {
	hook.By = t.request.By
	if hook.Stage != events.PreDrain {
		hook.Batch = t.id
	}
	_, err := t.session.service.Tell(ctx, wire.Word{ID: t.opened.ID, Hook: &hook})
	if err == nil && hook.Error == "" && hook.Batch != "" {
		t.done[hook.Stage] = hook
	}
	return err
}

// step does a stage unless it is done, and notes its outcome. An interruption is no outcome.
func (t *turn) step(ctx context.Context, stage events.HookStage, wanted bool, do func() error) error {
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
		err = fmt.Errorf("%s of %s: %w", stage, render.Target(t.opened.Target), err)
	}
	return cmp.Or(t.note(context.WithoutCancel(ctx), hook), err)
}

func (t *turn) run(ctx context.Context, request wire.Request) error {
	if t.finished() {
		render.Linef(t.stderr, "%s was finished by an interrupted run, in drain %s; --restart would do it again", render.Target(request.Target), t.opened.ID)
		return nil
	}
	if !t.drained() {
		if err := t.drain(ctx, request); err != nil || !t.followsUp() {
			return err
		}
		if err := t.noteCleared(ctx); err != nil {
			return err
		}
	}
	err := t.step(ctx, events.PostDrain, t.flags.postDrain != "", func() error { return t.shell(ctx, t.flags.postDrain) })
	if err == nil {
		err = t.step(ctx, events.Reboot, t.flags.expectReboot, func() error { return t.awaitReboot(ctx) })
	}
	if err == nil {
		err = t.step(ctx, events.Restore, t.flags.restore, func() error {
			receipt, err := t.session.service.Restore(ctx, wire.Request{Target: request.Target, By: request.By})
			t.printNotes(receipt)
			return err
		})
	}
	if errors.Is(err, errNoReboot) {
		render.Linef(t.stderr, "allclear: %v", err)
		return exitTimedOut
	} else if err != nil {
		return err
	}
	return t.note(ctx, events.Hook{Stage: events.Finished})
}

func (t *turn) drain(ctx context.Context, request wire.Request) error {
	receipt, err := t.open(ctx, t.session, request)
	if err != nil {
		return err
	}
	j, err := t.session.load(ctx, receipt.ID)
	if err != nil {
		return err
	}
	t.remember(j)
	progress := render.NewProgress(t.stderr)
	if t.atOnce > 1 {
		progress = render.NewLines(t.stderr, render.Target(request.Target)+" ")
	} else if t.flags.preDrain != "" {
		progress = render.NewLines(t.stderr, "") // the hook writes to the same terminal
	}
	if t.flags.preDrain == "" || !j.Drain.AwaitsHook() {
		return t.follow(ctx, t.session, request, receipt, progress)
	}
	// The drain is followed meanwhile, so that its deadline or a cancellation ends the hook too.
	hooking, stopHook := context.WithCancel(ctx)
	following, abandon := context.WithCancel(ctx)
	defer abandon()
	unrecorded := make(chan error, 1)
	go func() {
		failed := false
		err := t.step(hooking, events.PreDrain, true, func() error {
			err := t.shell(hooking, t.flags.preDrain)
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
	err = t.follow(following, t.session, request, receipt, progress)
	stopHook()
	return cmp.Or(<-unrecorded, err)
}

// noteCleared claims the follow-up, and records the node's boot before any hook can end it.
func (t *turn) noteCleared(ctx context.Context) error {
	hook := events.Hook{Stage: events.Cleared, Run: rand.Text()}
	if t.flags.expectReboot {
		machine, err := t.machine(ctx)
		if err != nil {
			return err
		}
		if hook.Boot = machine.Boot; hook.Boot == "" {
			return fmt.Errorf("%s reports no boot ID, so a reboot could not be seen", render.Target(t.opened.Target))
		}
	}
	if err := t.note(ctx, hook); err != nil {
		return err
	}
	for ctx.Err() == nil {
		j, err := t.session.load(ctx, t.opened.ID)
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

func (t *turn) machine(ctx context.Context) (wire.Machine, error) {
	machines, err := t.session.service.Machines(ctx, wire.Request{Target: t.opened.Target})
	if err == nil && len(machines) == 0 {
		err = fmt.Errorf("%s: %w", t.opened.Target, port.ErrNotFound)
	}
	if err != nil {
		return wire.Machine{}, err
	}
	return machines[0], nil
}

var errNoReboot = errors.New("--reboot-timeout passed")

func (t *turn) awaitReboot(ctx context.Context) error {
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
		if limit := t.flags.rebootTimeout; limit > 0 && time.Since(began) > limit {
			return fmt.Errorf("%w: %s", errNoReboot, why)
		}
		if why != said {
			said = why
			render.Linef(t.stderr, "waiting for the reboot of %s: %s", render.Target(t.opened.Target), why)
		}
	}
	return ctx.Err()
}

// shell gives the target in variables, never in the command's text, so that a name stays text.
func (t *turn) shell(ctx context.Context, command string) error {
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", command)
	if runtime.GOOS == "windows" {
		cmd = exec.CommandContext(ctx, "cmd", "/C", command)
	}
	target := t.opened.Target
	cmd.Env = append(os.Environ(),
		"ALLCLEAR_DRAIN_ID="+t.opened.ID, "ALLCLEAR_TARGET="+string(target.Kind)+"/"+target.Name,
		"ALLCLEAR_TARGET_KIND="+string(target.Kind), "ALLCLEAR_TARGET_NAMESPACE="+target.Namespace,
		"ALLCLEAR_TARGET_NAME="+cmp.Or(target.Alias, target.Name), "ALLCLEAR_TARGET_UID="+t.opened.UID)
	cmd.Stdout, cmd.Stderr = t.stderr, t.stderr // stdout is for verdicts
	return cmd.Run()
}
