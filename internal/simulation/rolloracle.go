package simulation

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// rollOracle keeps the record by which rollrules.go judges rolls. It shares the oracle's lock. It reads a roll's log for
// which roll a command runs and what that claims, and the model for what is so.
type rollOracle struct {
	*oracle
	// moments holds every change to the nodes' standings, oldest first.
	moments  []moment
	commands map[*process]*rollCommand
	logs     []*rollLog
	// closings holds that of each node that is closed.
	closings map[string]*closing
	// intents holds, for each node that is open, the jobs that have set out to close it.
	intents map[string][]*job
	// admittedOpen holds the nodes that were open throughout their latest admission.
	admittedOpen map[string]bool
	// relabelled is set once a node has left the pool, after which two rolls may count different nodes.
	relabelled bool
	// stepped takes a value when a fact is stored, if the story waits for one.
	stepped chan struct{}
}

type moment struct {
	at    time.Time
	nodes model.Standings
}

// job is a roll and its successors, as the person who reruns the command thinks of them.
type job struct {
	// passed holds the nodes whose hooks were logged as passed.
	passed map[string]bool
	// latest is the log of its latest roll.
	latest *rollLog
	// mayLeaveClosed is set once a command of it had no --restore, or a target was set aside by a person or after its hook began.
	mayLeaveClosed bool
}

// rollLog keeps what was stored, also if the store has lost that since.
type rollLog struct {
	fsm.RollMachine
	job *job
}

// rollCommand is what the oracle knows of one.
type rollCommand struct {
	*rollRun
	startedAt time.Time
	// log is nil until it has opened a roll, or attached to one.
	log *rollLog
	// finishedAt is when it decided that the roll is complete.
	finishedAt time.Time
	// By node: when it opened a drain, when it last let one go on, and when it set out to restore.
	openedAt, admittedAt, restoringAt map[string]time.Time
	// setbacks counts its freezes and write faults.
	setbacks int
	// waits is what its lease last said, and nameless how many in a row said nothing while nothing was logged.
	waits    []string
	nameless int
}

// closing is one spell of a node's being closed.
type closing struct {
	at time.Time
	// by is nil unless a roll's command made it. Counted is set if that had to keep to --max-down.
	by      *rollCommand
	counted bool
	// foreseen is set if an admission had found the node open.
	foreseen bool
	// owners are the jobs that may undo it.
	owners []*job
}

func newRollOracle(o *oracle) *rollOracle {
	return &rollOracle{
		oracle: o, commands: map[*process]*rollCommand{}, closings: map[string]*closing{}, intents: map[string][]*job{},
		admittedOpen: map[string]bool{}, stepped: make(chan struct{}),
	}
}

func (o *rollOracle) reach(what string) {
	defer o.lock()()
	o.reached[what]++
}

func (o *rollOracle) moved(nodes model.Standings) {
	defer o.lock()()
	if len(o.moments) > 0 && maps.Equal(nodes, o.present()) {
		return
	}
	for node, standing := range nodes {
		left := len(o.moments) > 0 && o.present()[node].InPool && !standing.InPool
		o.relabelled = o.relabelled || left
	}
	o.moments = append(o.moments, moment{time.Now(), nodes})
	maps.DeleteFunc(o.closings, func(node string, _ *closing) bool { return !nodes[node].Closed })
	for node, standing := range nodes {
		if standing.Closed && o.closings[node] == nil {
			o.closings[node] = &closing{at: time.Now()}
		}
	}
}

// present needs the lock, as does ever.
func (o *rollOracle) present() model.Standings { return o.moments[len(o.moments)-1].nodes }

// ever reports whether something was so at any moment from a time on.
func (o *rollOracle) ever(since time.Time, holds func(model.Standings) bool) bool {
	for _, m := range slices.Backward(o.moments) {
		if holds(m.nodes) {
			return true
		}
		if m.at.Before(since) {
			break
		}
	}
	return false
}

func (o *rollOracle) started(run *rollRun) {
	o.note("%s starts: %+v", run.name, run.flags)
	defer o.lock()()
	o.commands[run.process] = &rollCommand{
		rollRun: run, startedAt: time.Now(),
		openedAt: map[string]time.Time{}, admittedAt: map[string]time.Time{}, restoringAt: map[string]time.Time{},
	}
}

func (o *rollOracle) setBack(p *process) {
	defer o.lock()()
	o.commands[p].setbacks++
}

// metOutage counts the steps that a command's targets are in when a request of it fails.
func (o *rollOracle) metOutage(p *process) {
	defer o.lock()()
	if command := o.commands[p]; command != nil && command.log != nil {
		for _, target := range command.log.Targets {
			o.reached["outage-in "+string(target.Step)] = 1
		}
	}
}

// appended makes a write to a roll's log, so that it sees those that succeed in their order.
func (o *rollOracle) appended(by *process, id string, lines []byte, write func() error) error {
	defer o.lock()()
	if log := o.log(id); log != nil && log.Count > longestLog {
		o.broken("%s writes to the log of roll %s without end: %s", by.name, id, lines)
		by.crash()
		return port.Permanent(errors.New("the log is too long"))
	}
	if err := write(); err != nil || !journal.IsID(id) {
		return err
	}
	for line := range bytes.Lines(lines) {
		var fact events.RollFact
		if err := json.Unmarshal(line, &fact); err != nil {
			o.broken("%s stored a fact that cannot be read: %s", by.name, line)
		}
		o.take(by, fact)
	}
	select {
	case o.stepped <- struct{}{}:
	default:
	}
	return nil
}

func (o *rollOracle) log(id string) *rollLog {
	if i := slices.IndexFunc(o.logs, func(log *rollLog) bool { return log.ID == id }); i >= 0 {
		return o.logs[i]
	}
	return nil
}

func (o *rollOracle) take(by *process, fact events.RollFact) {
	command := o.commands[by]
	log := o.log(fact.Roll)
	if log == nil {
		log = &rollLog{job: o.jobOf(command, *fact.Identity)}
		o.logs = append(o.logs, log)
	}
	if err := log.Apply(fact); err != nil {
		o.broken("%s stored a fact that does not fit the log of roll %s: %v", by.name, fact.Roll, err)
		return
	}
	o.reached["fact "+string(fact.Type)]++
	if command != nil {
		command.nameless = 0
	}
	var target events.RollTarget
	if fact.Target < len(log.Targets) {
		target = log.Targets[fact.Target]
		o.reached["step "+string(target.Step)] = 1
	}
	node := target.Target.Name
	o.steps = append(o.steps, o.stamp("%s logs in %s: %s %s %s %s (%s is %s, owed %t)", by.name, log.ID, fact.Type, fact.Step, fact.Drain, fact.Reason, node, target.Step, target.Owed))
	switch fact.Type {
	case events.RollOpen, events.RollAttach:
		command.log = log
		log.job.latest = log
		log.job.mayLeaveClosed = log.job.mayLeaveClosed || !command.flags.restore
	case events.TargetSkip:
		log.job.mayLeaveClosed = true
	case events.TargetSetAside: // once a hook has begun, nobody knows what state the machine is in
		log.job.mayLeaveClosed = log.job.mayLeaveClosed || target.Hook != ""
	case events.RollFinish:
		command.finishedAt = fact.At
	case events.TargetAdmit:
		o.admittedOpen[node] = !o.ever(command.readSince(fact.At), func(nodes model.Standings) bool { return nodes[node].Closed })
		o.comesTo(command, node, fact.At)
	case events.TargetPass:
		log.job.passed[node] = log.job.passed[node] || fact.Step == events.StepPostDrain
	}
}

// jobOf restates when a new roll goes on from the last one of the same command.
func (o *rollOracle) jobOf(command *rollCommand, identity events.RollIdentity) *job {
	for _, earlier := range slices.Backward(o.logs) {
		if cmp.Or(earlier.Name, earlier.Key) != cmp.Or(identity.Name, identity.Key) {
			continue
		}
		over := identity.Name == "" && (earlier.Reported || earlier.State == events.RollAborted)
		if over || command.flags.restart {
			break
		}
		return earlier.job
	}
	return &job{passed: map[string]bool{}}
}

// opening notes that a command is about to open or join a node's drain.
func (o *rollOracle) opening(by *process, node string) {
	defer o.lock()()
	command := o.commands[by]
	command.openedAt[node] = time.Now()
	command.admittedAt[node] = time.Now()
	o.comesTo(command, node, time.Now())
}

// released notes that a command is about to give a drain the outcome of its pre-drain hook.
func (o *rollOracle) released(by *process, drain string) {
	defer o.lock()()
	o.commands[by].admittedAt[o.drain(drain).Drain.Opened().Target.Name] = time.Now()
}

func (o *rollOracle) restoring(by *process, node string) {
	defer o.lock()()
	o.commands[by].restoringAt[node] = time.Now()
}

// changed judges a write to the cluster, as a drain's and as a roll's.
func (o *rollOracle) changed(ctx context.Context, change model.Change) {
	o.oracle.changed(ctx, change)
	defer o.lock()()
	by, _ := ctx.Value(processKey{}).(*process)
	command := o.commands[by]
	node := change.Node
	switch {
	case change.Kind == "close":
		made := &closing{at: time.Now(), by: command, owners: o.intents[node]}
		made.foreseen = o.admittedOpen[node]
		if command != nil {
			made.owners = withJob(made.owners, command.log.job)
			made.counted = o.judgeTakeDown(command, node)
		}
		o.closings[node] = made
		delete(o.intents, node)
		delete(o.admittedOpen, node)
	case change.Kind == "restore" && command != nil:
		o.judgeReopening(command, node)
	}
}

func withJob(jobs []*job, added *job) []*job {
	if slices.Contains(jobs, added) {
		return jobs
	}
	return append(jobs, added)
}

func (o *rollOracle) exited(run *rollRun) {
	o.note("%s exits: error %v", run.name, run.err)
	defer o.lock()()
	o.reached["exit "+run.ending()]++
	if run.err == nil && run.alive() {
		o.judgeSuccess(o.commands[run.process])
	}
}

// ending names how a command has ended, for the coverage.
func (r *rollRun) ending() string {
	var outcome *fsm.RollOutcome
	switch err := r.err; {
	case !r.alive():
		return "killed"
	case err == nil:
		return "complete"
	case errors.Is(err, fsm.ErrRollAborted):
		return "aborted"
	case errors.Is(err, fsm.ErrSuperseded):
		return "superseded"
	case errors.Is(err, fsm.ErrRollOverdue):
		return "overdue"
	case errors.Is(err, context.Canceled):
		return "interrupted"
	case strings.Contains(err.Error(), "is damaged"):
		return "damaged"
	case !errors.As(err, &outcome):
		return "refused"
	case outcome.Fault == nil:
		return "set-aside"
	}
	return "failed"
}
