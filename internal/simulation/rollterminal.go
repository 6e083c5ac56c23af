package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// hookFault is how a hook goes wrong.
type hookFault string

const (
	hookFails hookFault = "fails"
	hookHangs hookFault = "hangs"
	// hookBricks passes, and its machine never comes back.
	hookBricks hookFault = "bricks"
)

// hookScript is a hook. Its zero value is none.
type hookScript struct {
	text  string
	takes time.Duration
	// fault strikes on the node faultyOn.
	fault    hookFault
	faultyOn string
	// downFor is how long a reboot or a replacement takes.
	downFor time.Duration
}

func (h hookScript) given() bool { return h.text != "" }

var errHookFailed = errors.New("exit status 1")

// terminal implements roll.Operator.
type terminal struct{ *rollRun }

func (t terminal) Say(line string) { t.world.oracle.note("%s says: %s", t.name, line) }

func (t terminal) Open(ctx context.Context, request wire.Request) (wire.Reply, error) {
	t.world.rolls.opening(t.process, request.Target.Name)
	return t.engine.Open(ctx, request)
}

func (t terminal) Follow(ctx context.Context, request wire.Request, reply wire.Reply) error {
	patience := ctx
	if request.Timeout > 0 && reply.Joined {
		var cancel context.CancelFunc
		patience, cancel = context.WithTimeout(ctx, time.Duration(request.Timeout))
		defer cancel()
	}
	verdict, err := t.engine.Run(patience, reply.ID)
	switch {
	case ctx.Err() != nil && !verdict.State.Ended():
		return context.Cause(ctx)
	case err != nil && patience.Err() == nil:
		return err
	case reply.Shortchanged(verdict):
		return errShortchanged
	case verdict.State == events.Complete:
		return nil
	case verdict.State == events.TimedOut, !verdict.State.Ended():
		return roll.ErrTimedOut
	}
	return fmt.Errorf("drain %s is %s", reply.ID, verdict.State)
}

// Shell starts the hook also in a frozen process: no program can guard against a freeze after its last look at the clock.
func (t terminal) Shell(ctx context.Context, command string, target events.RollTarget) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	var err error
	if command == t.flags.preDrain.text {
		err = t.preDrain(ctx, target)
	} else {
		err = t.postDrain(ctx, target.Target.Name)
	}
	return cmp.Or(t.awake(), err)
}

func (t terminal) preDrain(ctx context.Context, target events.RollTarget) error {
	err := t.run(ctx, t.flags.preDrain, target.Target.Name)
	if err == nil {
		t.world.oracle.hookSucceeded(target.Drain)
	}
	return err
}

func (t terminal) postDrain(ctx context.Context, node string) error {
	w := t.world
	script := t.flags.postDrain
	w.rolls.hookStarts(t.process, node)
	if err := t.run(ctx, script, node); err != nil {
		return err
	}
	switch {
	case script.fault == hookBricks && script.faultyOn == node:
		w.kube.Reboot(node, 0)
	case t.flags.expectReboot:
		w.kube.Reboot(node, script.downFor)
	case t.flags.expectReplacement:
		w.kube.DeleteNode(node)
		time.AfterFunc(script.downFor, w.kube.AddNode)
	}
	return nil
}

func (t terminal) run(ctx context.Context, script hookScript, node string) error {
	var fault hookFault
	if script.faultyOn == node {
		fault = script.fault
	}
	t.world.rolls.reach("hook " + string(cmp.Or(fault, "passes")))
	if fault == hookHangs {
		<-ctx.Done()
	}
	if !model.Sleep(ctx, script.takes) {
		return ctx.Err()
	}
	if fault == hookFails {
		return errHookFailed
	}
	return nil
}
