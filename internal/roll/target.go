package roll

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/wire"
)

// targetRun is a roll's work on one target. Each step is logged before the next begins.
type targetRun struct {
	events.RollTarget
	roll  *Roll
	index int
	// waitingSince is when the steps that share --reboot-timeout began.
	waitingSince time.Time
}

func (t *targetRun) name() string { return t.roll.Operator.Name(t.Target) }

// record logs how the target stands. What has been done is logged even if the command is being interrupted.
func (t *targetRun) record(parent context.Context) error {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	defer cancel()
	defer context.AfterFunc(parent, func() { time.AfterFunc(5*time.Second, cancel) })()
	return t.roll.decide(ctx, func(own *fsm.Roll) (*events.RollEvent, error) {
		if reflect.DeepEqual(own.Targets[t.index], t.RollTarget) {
			return nil, nil
		}
		return &events.RollEvent{Change: events.RollProgress, From: t.index, Targets: []events.RollTarget{t.RollTarget}}, nil
	})
}

func (t *targetRun) run(ctx context.Context) error {
	r := t.roll
	defer r.showWait(t.index, "")
	for fsm.Begun(t.Step) {
		step, began := t.Step, time.Now()
		r.showWait(t.index, fmt.Sprintf("the step %s of %s", step, t.name()))
		err := t.do(ctx)
		if err != nil && ctx.Err() != nil {
			return err // an interruption is no outcome
		}
		if t.Error = ""; err != nil {
			t.Error = fmt.Sprintf("%.1000s", err)
		}
		switch {
		case errors.Is(err, ErrTimedOut) && r.Terms.MaxFailures > 0:
			return t.setAside(ctx, err)
		case err == nil && t.Step == step:
			t.Step = fsm.StepAfter(r.Terms, step)
		case err != nil && step != events.StepDrain:
			err = fmt.Errorf("%s of %s: %w", step, t.name(), err)
		}
		if t.Step == events.StepDone {
			t.Daemons, t.LeftEmpty = nil, fsm.FollowsUp(r.Terms) && !r.Terms.Restore && r.Recorded && !errors.Is(t.stillEmpty(ctx, wire.Request{}), errBackAtWork)
		}
		if err := cmp.Or(t.record(ctx), t.note(ctx, events.Hook{Stage: stageOf[step], Took: events.Duration(time.Since(began)), Error: t.Error}), err); err != nil {
			return err
		}
	}
	return t.note(ctx, events.Hook{Stage: events.Finished, LeftEmpty: t.LeftEmpty})
}

// note fails only where the note is the only record.
func (t *targetRun) note(ctx context.Context, hook events.Hook) error {
	if hook.Stage == "" || t.Drain == "" || !fsm.FollowsUp(t.roll.Terms) {
		return nil
	}
	if err := t.roll.note(context.WithoutCancel(ctx), t.Drain, hook); err != nil && !t.roll.Recorded {
		return err
	} else if err != nil {
		t.roll.sayf("the history of drain %s lacks the step %s: %v", t.Drain, hook.Stage, err)
	}
	return nil
}

func (t *targetRun) do(ctx context.Context) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	switch t.Step {
	case events.StepDrain:
		return t.clear(ctx)
	case events.StepPostDrain:
		return t.roll.Operator.Shell(ctx, t.roll.PostDrain, t.RollTarget)
	case events.StepReboot:
		return t.awaitReboot(ctx)
	case events.StepDaemons:
		return t.awaitDaemons(ctx)
	case events.StepVerify:
		return t.verify(ctx)
	case events.StepRestore:
		return t.restore(ctx)
	case events.StepReplacements:
		return t.awaitReplacements(ctx)
	}
	return fmt.Errorf("this release does not know the step %q", t.Step)
}

// clear drains the target, and notes what the later steps compare with.
func (t *targetRun) clear(ctx context.Context) error {
	r := t.roll
	if t.dropsOut(ctx) {
		r.sayf("%s has been deleted, and is left out", t.name())
		t.Step = events.StepDone
		return nil
	}
	if r.Terms.WaitDaemons && t.Drain == "" { // later they may be what the roll has broken
		machine, err := t.machine(ctx, wire.Request{Daemons: true})
		if t.Daemons = nil; err != nil {
			return err
		}
		for _, daemon := range machine.Daemons {
			if daemon.Ready {
				t.Daemons = append(t.Daemons, daemon)
			}
		}
	}
	if err := t.record(ctx); err != nil {
		return err
	}
	earlier := t.Drain
	err := t.drain(ctx)
	if errors.Is(err, ErrTimedOut) && t.Drain == earlier {
		// A shorter --timeout does not move the deadline of the drain that is resumed. Ending it puts detached pods back.
		_, _ = r.Service.Tell(ctx, wire.Word{ID: t.Drain, Cancel: &events.Statement{By: r.Request.By, Reason: "--timeout"}}) // it may have ended
	}
	if err != nil || !fsm.FollowsUp(r.Terms) {
		return err
	}
	if err := r.taint(ctx, []events.RollTarget{t.RollTarget}, false); err != nil {
		return err
	}
	if r.Terms.ExpectReboot {
		machine, err := t.machine(ctx, wire.Request{})
		if err != nil {
			return err
		}
		if t.Boot = machine.Boot; t.Boot == "" {
			return fmt.Errorf("%s reports no boot ID, so a reboot could not be seen", t.name())
		}
	}
	return t.claim(ctx)
}

func (t *targetRun) drain(ctx context.Context) error {
	r, request := t.roll, t.roll.RequestFor(t.index)
	reply, err := r.Operator.Open(ctx, request)
	if err != nil {
		return err
	}
	j, err := r.Load(ctx, reply.ID)
	if err != nil {
		return err
	}
	t.Drain, t.UID = reply.ID, j.Drain.Opened().UID
	r.showWait(t.index, fmt.Sprintf("the drain of %s; allclear status %s says what holds it", t.name(), t.Drain))
	if err := t.record(ctx); err != nil {
		return err
	}
	if r.PreDrain == "" || !j.Drain.AwaitsHook() {
		return r.Operator.Follow(ctx, request, reply)
	}
	// The drain is followed meanwhile, so that its deadline or a cancellation ends the hook too.
	hooking, stopHook := context.WithCancel(ctx)
	following, abandon := context.WithCancel(ctx)
	defer abandon()
	unrecorded := make(chan error, 1)
	go func() {
		err := t.preDrain(hooking)
		if unrecorded <- err; err != nil {
			abandon()
		}
	}()
	err = r.Operator.Follow(following, request, reply)
	stopHook()
	return cmp.Or(<-unrecorded, err)
}

// preDrain fails only if the hook's outcome could not be logged. The verdict says the rest.
func (t *targetRun) preDrain(ctx context.Context) error {
	began := time.Now()
	err := t.roll.Operator.Shell(ctx, t.roll.PreDrain, t.RollTarget)
	hook := events.Hook{Stage: events.PreDrain, Took: events.Duration(time.Since(began))}
	if err != nil && ctx.Err() != nil {
		return nil
	} else if err != nil {
		hook.Error = fmt.Sprintf("%.1000s", err)
	}
	return t.roll.note(context.WithoutCancel(ctx), t.Drain, hook)
}

// claim makes one command do a drain's follow-up, also among those of releases that keep no log of rolls.
func (t *targetRun) claim(ctx context.Context) error {
	hook := events.Hook{Stage: events.Cleared, Run: rand.Text(), Boot: t.Boot}
	if err := t.roll.note(ctx, t.Drain, hook); err != nil {
		return err
	}
	for ctx.Err() == nil {
		j, err := t.roll.Load(ctx, t.Drain)
		if err != nil {
			return err
		}
		for _, event := range j.Log {
			if first := event.Hook; first != nil && first.Stage == events.Cleared && first.Run == hook.Run {
				return nil
			} else if first != nil && first.Stage == events.Cleared {
				return fmt.Errorf("another command, run by %s, does the follow-up of drain %s", first.By, t.Drain)
			}
		}
		pace.Pause(ctx, 20*time.Millisecond) // a replica that lags answered
	}
	return ctx.Err()
}

func (t *targetRun) restore(ctx context.Context) error {
	if _, err := t.machine(ctx, wire.Request{}); errors.Is(err, errGone) && t.Target.Kind.IsMachine() {
		t.roll.sayf("%s has been deleted; nothing to reopen", t.name())
		return nil
	}
	reply, err := t.roll.Service.Restore(ctx, wire.Request{Target: t.Target, By: t.roll.Request.By})
	if errors.Is(err, wire.ErrForeign) {
		reply.Notes, err = []string{err.Error()}, nil
	}
	for _, note := range reply.Notes {
		t.roll.Operator.Say(note)
	}
	return err
}

// setAside reopens a target whose drain timed out, if the roll can afford one more.
func (t *targetRun) setAside(ctx context.Context, timedOut error) error {
	r := t.roll
	if spent := r.current().Tally(events.StepSetAside); spent >= r.Terms.MaxFailures {
		r.sayf("%s timed out too, and --max-failures allows only %d", t.name(), r.Terms.MaxFailures)
		return cmp.Or(t.record(ctx), timedOut)
	}
	if err := t.restore(ctx); err != nil {
		return err
	}
	t.Step = events.StepSetAside
	r.sayf("%s is set aside, because its drain timed out", t.name())
	if err := t.record(ctx); err != nil || r.current().Tally(events.StepSetAside) <= r.Terms.MaxFailures {
		return err
	}
	return timedOut // others timed out at the same moment
}
