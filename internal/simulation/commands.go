package simulation

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/service"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// hookTime is how long a pre-drain hook runs.
const hookTime = time.Second

// command is allclear drain, or without Act allclear wait.
type command struct {
	events.Policy
	timeout time.Duration
	// batch leaves the replacement gate unnamed, as a drain of several nodes does.
	batch bool
	// fromFile gives the options in a file, and not as flags.
	fromFile  bool
	replace   bool
	hookFails bool
	on        host
	// node, if set, is drained in place of the world's target.
	node string
	// server, if set, is the replica that it talks to. Otherwise it runs the drain itself.
	server *process
}

// invocation is a command that has been started. Its results are set once done has closed.
type invocation struct {
	*process
	done    chan struct{}
	verdict events.Verdict
	err     error
}

var errShortchanged = errors.New("a takeover switched off a gate")

func (w *World) start(c command) *invocation {
	request := wire.Request{Target: w.target, Policy: c.Policy, Timeout: events.Duration(c.timeout), Replace: c.replace}
	request.Target.Name = cmp.Or(c.node, w.target.Name)
	defaults := wire.Flags(events.Policy{})
	for flag, value := range wire.Flags(c.Policy) {
		if value != defaults[flag] && (!c.batch || flag != "wait-replacements") {
			request.Named = append(request.Named, flag)
		}
	}
	if !w.target.Kind.IsMachine() && !c.SkipVolumes {
		request.Named = append(request.Named, "wait-volumes")
	}
	if c.fromFile {
		request.Defaults = append(request.Named, spelledOut(c)...)
		request.Named = nil
	}
	role := map[bool]string{true: "drain", false: "wait"}[c.Act]
	run := &invocation{process: w.spawn(role, c.on, c.Act), done: make(chan struct{})}
	request.By = run.name
	w.oracle.note("%s: %s %v, timeout %s, batch %t, from a file %t, on %+v, through serve %t", run.name, request.Target,
		wire.Differences(c.Policy, events.Policy{}), c.timeout, c.batch, c.fromFile, c.on, c.server != nil)
	w.running.Go(func() {
		defer close(run.done)
		defer run.crash()
		for again := true; again; again = !c.Act && errors.Is(run.err, errShortchanged) {
			run.verdict, run.err = run.follow(c, request)
		}
		w.oracle.note("%s exits: %s %s, error %v", run.name, run.verdict.ID, run.verdict.State, run.err)
	})
	return run
}

// spelledOut returns the gates that a team's file names although they are on by default.
func spelledOut(c command) (flags []string) {
	if !c.AcceptPresumed {
		flags = append(flags, wire.OptionAccept)
	}
	if !c.SkipVolumes {
		flags = append(flags, wire.OptionWaitVolumes)
	}
	return flags
}

// follow does what the command line does, from the request to the exit code.
func (p *process) follow(c command, request wire.Request) (verdict events.Verdict, err error) {
	ctx := p.ctx
	runner := p.engine
	if c.server != nil {
		runner = c.server.engine
	}
	receipt, err := runner.Open(ctx, request)
	if err != nil {
		return verdict, err
	}
	if c.timeout > 0 && receipt.Joined {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	if c.PreDrain {
		p.world.running.Go(func() {
			if model.Sleep(ctx, hookTime) {
				p.endHook(receipt.ID, c.hookFails)
			}
		})
	}
	if c.server != nil {
		verdict, err = journal.Follow(ctx, p.store, receipt.ID, func(*journal.Journal, error) {})
	} else {
		verdict, err = runner.Run(ctx, receipt.ID)
	}
	switch {
	case err != nil:
	case receipt.Shortchanged(verdict):
		err = errShortchanged
	case verdict.State == events.Complete:
		asked := c.Policy
		if receipt.Joined { // what a joiner leaves unsaid is the open drain's to say
			asked.AcceptPresumed = asked.AcceptPresumed || !request.Gives(wire.OptionAccept)
			asked.SkipData = true
			asked.SkipVolumes = asked.SkipVolumes || !request.Gives("wait-volumes")
		}
		p.world.oracle.succeeded(p, verdict, asked)
	}
	return verdict, err
}

func (p *process) endHook(id string, fails bool) {
	hook := &events.Hook{Stage: events.PreDrain}
	if fails {
		hook.Error = "exit status 1"
	} else {
		p.world.oracle.hookSucceeded(id)
	}
	_, err := p.engine.Tell(p.ctx, wire.Instruction{ID: id, Hook: hook})
	p.world.oracle.note("%s: the hook ends, failing %t: error %v", p.name, fails, err)
}

// serve starts a replica.
func (w *World) serve(on host) *process {
	p := w.spawn("serve", on, true)
	p.serves = true
	w.oracle.note("%s starts on %+v", p.name, on)
	w.running.Go(func() {
		defer p.crash()
		replica, err := service.NewReplica(p.engine, p.store, w.orchestrator, true)
		if err == nil {
			err = replica.Run(p.ctx)
		}
		w.oracle.note("%s exits: error %v", p.name, err)
	})
	return p
}

// briefly runs a command that returns at once, in a process of its own.
func (w *World) briefly(role string, run func(*process) error) error {
	p := w.spawn(role, host{}, true)
	defer p.crash()
	w.oracle.note("%s starts", p.name)
	err := run(p)
	if err != nil {
		w.oracle.note("%s fails: %v", p.name, err)
	}
	return err
}

func (w *World) tell(role string, instruction wire.Instruction) error {
	open := w.oracle.openDrains()
	if len(open) == 0 {
		return errors.New("no drain is open")
	}
	instruction.ID = open[0].ID
	return w.tellDrain(role, instruction)
}

func (w *World) tellDrain(role string, instruction wire.Instruction) error {
	return w.briefly(role, func(p *process) error {
		_, err := p.engine.Tell(p.ctx, instruction)
		return err
	})
}

// attest gives the word, true or not.
func (w *World) attest() error {
	w.oracle.vouched()
	return w.tell("attest", wire.Instruction{Attest: &events.Statement{By: "operator", Reason: "it is off"}})
}

func (w *World) cancel() error {
	return w.tell("cancel", wire.Instruction{Cancel: &events.Statement{By: "operator"}})
}

func (w *World) restore() error { return w.restoreTarget(w.target) }

func (w *World) restoreTarget(target events.Target) error {
	return w.briefly("restore", func(p *process) error {
		_, err := p.engine.Restore(p.ctx, wire.Request{Target: target, By: p.name})
		return err
	})
}

// outOfService is another way to give the word.
func (w *World) outOfService() {
	w.oracle.vouched()
	w.do("taint the node out of service", func() { w.kube.SetOutOfService(true) })
}
