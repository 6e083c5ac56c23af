package simulation

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/engine"
	"github.com/allclear-io/allclear/internal/drivers/roll"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/projectors"
)

// rollFlags is a command line of allclear drain that makes a roll.
type rollFlags struct {
	name string
	// nodes are those that it names. With none, it gives the pool's selector.
	nodes               []string
	preDrain, postDrain hookScript

	restore, expectReboot, expectReplacement bool
	gentle, restart, replace                 bool
	maxDown, maxUnavailable, maxFailures     int
	timeout, hookTimeout, rebootTimeout      time.Duration
	window                                   window
	on                                       host
}

// key is the same whenever the same command is typed.
func (f rollFlags) key() string {
	return wire.Digest(fmt.Sprint(f.nodes, f.restore, f.expectReboot, f.expectReplacement), f.preDrain.text, f.postDrain.text)
}

func (f rollFlags) bySelector() bool { return len(f.nodes) == 0 }

func (f rollFlags) comesBack() bool { return f.restore || f.expectReplacement }

// lateSteps returns the last steps that a target goes through.
func (f rollFlags) lateSteps() []events.RollStep {
	switch {
	case f.expectReboot:
		return []events.RollStep{events.StepReboot, events.StepDaemons}
	case f.expectReplacement:
		return []events.RollStep{events.StepNewNode, events.StepReplacements}
	case f.restore:
		return []events.RollStep{events.StepRestore, events.StepReplacements}
	case f.postDrain.given():
		return []events.RollStep{events.StepPostDrain}
	}
	return []events.RollStep{events.StepDrain}
}

// window is open and shut by turns, in seconds where a real one has hours. Its zero value is always open.
type window struct{ open, shut time.Duration }

func (w window) opens(now time.Time) time.Time {
	period := w.open + w.shut
	if w.shut == 0 || now.Sub(now.Truncate(period)) < w.open {
		return time.Time{}
	}
	return now.Truncate(period).Add(period)
}

// rollRun is a roll's command that has been started. Its error is set once done has closed.
type rollRun struct {
	*process
	flags     rollFlags
	interrupt context.CancelFunc
	done      chan struct{}
	err       error
}

func (r *rollRun) exited() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// newPoolWorld returns a world whose pool has so many nodes.
func newPoolWorld(size int) *World {
	w := NewWorld(events.Kubernetes)
	w.rolls = newRollOracle(w.oracle)
	w.kube.Lock()
	w.kube.Changed = w.rolls.changed
	w.kube.Unlock()
	w.kube.WatchStandings(w.rolls.moved)
	w.kube.SetInPool(w.target.Name, true)
	for range size - 1 {
		w.kube.AddNode()
	}
	return w
}

func (w *World) startRoll(flags rollFlags) *rollRun {
	run := &rollRun{process: w.spawn("roll", flags.on, true), flags: flags, done: make(chan struct{})}
	ctx, interrupt := context.WithCancel(run.ctx)
	run.interrupt = interrupt
	w.rolls.started(run)
	w.running.Go(func() {
		defer close(run.done)
		defer run.crash()
		run.err = run.drive(ctx)
		w.rolls.exited(run)
	})
	return run
}

// drive does what the command line does, from the flags to the exit code.
func (r *rollRun) drive(ctx context.Context) error {
	command, err := r.command(ctx)
	if err != nil {
		return err
	}
	return command.Drive(ctx, func(projectors.RollStatus) {})
}

func (r *rollRun) command(ctx context.Context) (*roll.Roll, error) {
	plan := r.plan()
	if plan.BySelector {
		machines, err := r.engine.Machines(ctx, wire.Request{Target: plan.Selection})
		if err != nil {
			return nil, err
		}
		for _, machine := range machines {
			plan.Targets = append(plan.Targets, machine.Target)
		}
	}
	plan.Terms.AtOnce = max(min(r.flags.maxUnavailable, len(plan.Targets)), 1)
	plan.Terms.Taints = r.flags.gentle && len(plan.Targets) > 1
	adapter, err := r.engine.Adapter(events.Kubernetes)
	if err == nil {
		plan.Identity.Site, err = engine.Site(ctx, adapter)
	}
	return &roll.Roll{
		Plan: plan, Rolls: r.rollLogs(), Service: watchedService{r.engine, r.process}, Drains: drainLogs{r.process}, Operator: terminal{r},
	}, err
}

func (r *rollRun) plan() (plan roll.Plan) {
	f := r.flags
	plan.RollCommand = fsm.RollCommand{
		Identity: events.RollIdentity{Name: f.name, Key: f.key(), Scope: wire.Digest(fmt.Sprint(f.nodes))},
		Terms: events.RollTerms{
			PostDrain: f.postDrain.text, Restore: f.restore, ExpectReboot: f.expectReboot, ExpectReplacement: f.expectReplacement,
			WaitDaemons: f.expectReboot || f.expectReplacement, MaxDown: f.maxDown, MaxFailures: f.maxFailures,
		},
		Run: r.name, By: r.name, BySelector: f.bySelector(), PreDrain: f.preDrain.given(), Restart: f.restart,
		Timeout: f.timeout, RebootTimeout: f.rebootTimeout, HookTimeout: f.hookTimeout,
		Opens: f.window.opens, Describe: events.Target.String,
	}
	policy := events.Policy{Act: true, Gentle: f.gentle, PreDrain: plan.PreDrain}
	plan.Request = wire.Request{Policy: policy, Timeout: events.Duration(f.timeout), By: r.name, Replace: f.replace}
	if f.gentle {
		plan.Request.Named = []string{"gentle"}
	}
	plan.Hooks = roll.Hooks{PreDrain: f.preDrain.text, PostDrain: f.postDrain.text}
	plan.Narrow = func(node events.Target) (events.Target, error) { return node, nil }
	plan.Selection = events.Target{Kind: events.KindNode}
	if plan.BySelector {
		plan.Selection.Selector = kubemodel.PoolSelector
	}
	for _, name := range f.nodes {
		plan.Targets = append(plan.Targets, nodeTarget(name))
	}
	return plan
}

func nodeTarget(name string) events.Target { return events.Target{Kind: events.KindNode, Name: name} }

func (p *process) rollLogs() roll.Rolls {
	return roll.Rolls{Log: journal.NewRolls(p.store, p.engine.Cluster), Cluster: p.engine.Cluster, Clock: p.engine.Clock}
}

// order is allclear roll pause, resume, abort or skip.
func (w *World) order(id string, order events.RollFact) error {
	return w.briefly(string(order.Type), func(p *process) error {
		rolls := p.rollLogs()
		drains := drainLogs{p}
		order.By = p.name
		if err := rolls.Order(p.ctx, id, order); err != nil {
			return err
		}
		_, err := rolls.TidyAfter(p.ctx, id, order, p.engine, drains)
		return err
	})
}

// watchedService shows the oracle when a command lets a drain go on, and when it sets out to reopen a node.
type watchedService struct {
	wire.Service
	process *process
}

func (s watchedService) Tell(ctx context.Context, instruction wire.Instruction) (wire.Reply, error) {
	if instruction.Hook != nil && instruction.Hook.Stage == events.PreDrain {
		s.process.world.rolls.released(s.process, instruction.ID)
	}
	return s.Service.Tell(ctx, instruction)
}

func (s watchedService) Restore(ctx context.Context, request wire.Request) (wire.Reply, error) {
	s.process.world.rolls.restoring(s.process, request.Target.Name)
	return s.Service.Restore(ctx, request)
}

// drainLogs implements roll.Drains.
type drainLogs struct{ process *process }

func (d drainLogs) Load(ctx context.Context, id string) (*journal.Journal, error) {
	return d.process.engine.Current(ctx, id)
}

func (d drainLogs) Latest(ctx context.Context, target events.Target) ([]projectors.Pointer, error) {
	return d.process.store.Pointers(ctx, d.process.engine.Cluster, target)
}

func (d drainLogs) Auditor() (wire.Auditor, error) {
	return history{oracle: d.process.world.oracle}, nil
}

// history stands for the audit. It finds a target's drains, and no older release's notes.
type history struct {
	wire.Auditor
	oracle *oracle
}

func (h history) Find(_ context.Context, query wire.Query) (ids []string, _ error) {
	defer h.oracle.lock()()
	for _, d := range slices.Backward(h.oracle.drains) {
		if opened := d.Drain.Opened(); query.Batch == "" && opened.Target.Name == query.Target.Name {
			ids = append(ids, opened.ID)
		}
	}
	return ids, nil
}
