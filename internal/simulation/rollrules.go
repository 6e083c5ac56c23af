package simulation

import (
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// This file restates the five rules of a roll in terms of the truth.

const (
	// freshRead is how old a read may be that a command acts on.
	freshRead = 2 * time.Second
	// lastRead is how long the reads before exit 0 may take together, with a sleep too short to be noticed.
	lastRead = 6 * time.Second
	// mostNameless is how many leases in a row may name no wait while nothing is logged.
	mostNameless = 15
)

// readSince returns the oldest moment that a command may act on at a time. One that keeps missing its moment gets longer.
func (c *rollCommand) readSince(at time.Time) time.Time {
	return at.Add(-freshRead << min(max(c.setbacks-1, 0), 3))
}

// hookStarts judges by the first rule, that a verdict is true for a moment, and by the fifth, that nothing is done twice.
func (o *rollOracle) hookStarts(by *process, node string) {
	o.note("%s starts the hook of %s", by.name, node)
	defer o.lock()()
	command := o.commands[by]
	if !o.ever(command.readSince(time.Now()), func(nodes model.Standings) bool { return nodes[node].Clear() }) {
		o.broken("%s starts a hook on %s, which is at work: %+v", by.name, node, o.present()[node])
	}
	if command.log.job.passed[node] {
		o.broken("%s repeats the hook of %s, which had passed", by.name, node)
	}
}

// judgeSuccess judges exit 0 by the first rule and the third.
func (o *rollOracle) judgeSuccess(command *rollCommand) {
	if !command.flags.postDrain.given() && !command.flags.restore {
		o.requireAllClear(command)
	}
	if command.finishedAt.IsZero() {
		o.reached["exit done-already"]++
		return
	}
	for node, standing := range o.present() {
		if strings.Contains(standing.Taints, command.log.ID) {
			o.broken("%s succeeds, and leaves its taint on %s", command.name, node)
		}
		if o.mustReopen(command, node) {
			o.broken("%s succeeds, and leaves its own closing of %s", command.name, node)
		}
	}
}

func (o *rollOracle) requireAllClear(command *rollCommand) {
	since := command.startedAt
	if !command.finishedAt.IsZero() {
		since = command.finishedAt.Add(-lastRead)
	}
	bySelector := command.flags.bySelector()
	for node := range o.present() {
		if !bySelector && !slices.Contains(command.flags.nodes, node) {
			continue
		}
		settled := func(nodes model.Standings) bool { return nodes[node].Clear() || bySelector && !nodes[node].InPool }
		if !o.ever(since, settled) {
			o.broken("%s succeeds, while %s is at work: %+v", command.name, node, o.present()[node])
		}
	}
}

// judgeTakeDown is the second rule: limits are counted afresh. It reports whether the closing had to keep to --max-down.
func (o *rollOracle) judgeTakeDown(command *rollCommand, node string) bool {
	openedAt := command.openedAt[node]
	if opens := command.flags.window.opens(command.readSince(openedAt)); opens.After(openedAt) {
		o.broken("%s takes %s down outside its window", command.name, node)
	}
	since := command.readSince(command.admittedAt[node])
	allowed := command.flags.maxDown
	wasDown := o.ever(since, func(nodes model.Standings) bool { return nodes[node].Down() })
	if allowed == 0 || wasDown {
		return false
	}
	o.reached["limit counted"]++
	if !o.ever(since, func(nodes model.Standings) bool { return len(o.downFor(command, nodes)) < allowed }) {
		o.broken("%s takes %s down beyond --max-down %d, with %v", command.name, node, allowed, o.downFor(command, o.present()))
	}
	return true
}

// downFor returns the nodes that counted against a command's limit at one moment. Of closings that raced under one
// limit, the last to be admitted had to count all the others, so those count at every moment.
func (o *rollOracle) downFor(command *rollCommand, nodes model.Standings) (down []string) {
	for node, standing := range nodes {
		made := o.closings[node]
		own := made != nil && made.by != nil && made.by.log == command.log
		inScope := !command.flags.bySelector() || standing.InPool || own
		raced := made != nil && made.counted && (made.by == command || command.sharesLimit(made.by) && !o.relabelled)
		if inScope && standing.Down() || raced {
			down = append(down, node)
		}
	}
	return down
}

// sharesLimit is false after a setback, in which a lease may run out.
func (c *rollCommand) sharesLimit(other *rollCommand) bool {
	sameLimit := c.flags.maxDown == other.flags.maxDown && c.flags.bySelector() == other.flags.bySelector()
	return sameLimit && other.alive() && c.setbacks+other.setbacks == 0
}

// comesTo is the third rule, for whose a closing is. A job that finds the node open may undo allclear's next closing,
// since its log cannot tell whose drain came first. One that finds it closed inherits only from an unfinished job.
func (o *rollOracle) comesTo(command *rollCommand, node string, at time.Time) {
	own := command.log.job
	made := o.closings[node]
	if made == nil {
		o.intents[node] = withJob(o.intents[node], own)
		return
	}
	foundOpen := !made.at.Before(command.readSince(at))
	unfinished := func(owner *job) bool { return owner != own && owner.latest.State != events.RollComplete }
	if foundOpen || slices.ContainsFunc(made.owners, unfinished) {
		made.owners = withJob(made.owners, own)
	}
}

func (o *rollOracle) judgeReopening(command *rollCommand, node string) {
	made := o.closings[node]
	own := command.log.job
	overtaken := !made.at.Before(command.readSince(command.restoringAt[node]))
	switch {
	case !slices.Contains(made.owners, own) && !overtaken:
		o.broken("%s reopens %s, which it did not close", command.name, node)
	case made.by != nil && made.by.log.job != own:
		o.reached["closing inherited"]++
	}
}

// mustReopen reports whether a node's closing is the job's alone, and the job has always said that it would undo it.
// One that no admission foresaw may be lost with the command that made it.
func (o *rollOracle) mustReopen(command *rollCommand, node string) bool {
	made := o.closings[node]
	own := command.log.job
	if made == nil || made.by == nil || own.mayLeaveClosed {
		return false
	}
	return slices.Equal(made.owners, []*job{own}) && (made.foreseen || made.by == command)
}

// renewed judges by the fourth rule, that nothing waits without a name. That a roll ends is up to recoverRolls.
func (o *rollOracle) renewed(by *process, lease wire.RollLease) {
	defer o.lock()()
	command := o.commands[by]
	command.waits = lease.WaitsFor
	if len(lease.WaitsFor) > 0 {
		command.nameless = 0
		return
	}
	command.nameless++
	if command.nameless == mostNameless {
		o.broken("%s waits, and its lease does not say for what", by.name)
	}
}
