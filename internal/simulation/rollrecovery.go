package simulation

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

const (
	// rollLimit is how long a command gets to end once the faults have stopped.
	rollLimit = 5 * time.Minute
	// mostReruns allows for one refusal or leftover of each kind.
	mostReruns = 6
)

// recoverRolls stops the faults, and requires that each command ends and its roll can be completed, by an operator
// who does only what the roll says helps. Then it audits the store.
func (w *World) recoverRolls(runs ...*rollRun) {
	w.do("the faults stop", func() {
		w.kube.Unblock()
		w.kube.SetFull(false)
		for _, p := range w.processes {
			p.freeze(0)
			p.strikeWrites()
		}
		w.reviveAll()
	})
	if !w.attend(w.rollRuns()...) {
		return
	}
	for _, run := range runs {
		w.complete(run)
	}
	for _, verdict := range w.oracle.openDrains() {
		w.cancelDrain(verdict.ID)
	}
	w.Recover()
}

// complete types a command again until it exits 0.
func (w *World) complete(run *rollRun) {
	for reruns := 0; run.err != nil; reruns++ {
		if reruns == mostReruns {
			defer w.oracle.lock()()
			w.oracle.broken("the faults have stopped, and no rerun completes the roll: %s: %v", run.name, run.err)
			return
		}
		run = w.startRoll(w.mended(run))
		if !w.attend(run) {
			return
		}
	}
}

// mended returns a command's flags with nothing left in them that could fail, and with what its error advises.
func (w *World) mended(run *rollRun) rollFlags {
	f := run.flags
	advice := run.err.Error()
	nodes := w.standings()
	f.preDrain.fault = ""
	f.postDrain.fault = ""
	f.timeout = 0
	f.hookTimeout = 0
	f.rebootTimeout = 0
	f.maxFailures = 0
	if !f.comesBack() {
		f.maxDown = 0
	}
	f.restart = strings.Contains(advice, "--restart")
	f.replace = strings.Contains(advice, "--replace")
	if strings.Contains(advice, "not found") {
		f.nodes = slices.DeleteFunc(slices.Clone(f.nodes), func(node string) bool { return !nodes[node].Exists })
	}
	if strings.Contains(advice, "no node matches") {
		w.do("the operator adds a node", w.kube.AddNode)
	}
	return f
}

// attend waits for the commands to exit, and reports whether they did.
func (w *World) attend(runs ...*rollRun) bool {
	runs = slices.Clone(runs)
	for began := time.Now(); time.Since(began) < rollLimit; {
		for range patience / time.Second {
			runs = slices.DeleteFunc(runs, (*rollRun).exited)
			if len(runs) == 0 {
				return true
			}
			time.Sleep(time.Second)
		}
		w.mendDrains()
		for _, run := range runs {
			for _, wait := range w.waitsOf(run) {
				w.mendWait(run, wait)
			}
		}
	}
	waits := w.waitsOf(runs[0])
	open := w.oracle.openDrains()
	defer w.oracle.lock()()
	w.oracle.broken("the faults have stopped, and %s has not ended: it waits for %q, with the drains %+v", runs[0].name, waits, open)
	return false
}

func (w *World) mendDrains() {
	for _, verdict := range w.oracle.openDrains() {
		blockedBy := func(reason events.Reason) bool {
			return slices.ContainsFunc(verdict.Blockers, func(b events.Blocker) bool { return b.Reason == reason })
		}
		switch {
		case !w.standings()[verdict.Target.Name].Exists:
			w.attestOff(verdict.ID)
		case blockedBy(events.ReasonUnverified):
			w.kube.Reboot(verdict.Target.Name, 0)
			time.Sleep(model.HeartbeatGrace + time.Second)
			w.attestOff(verdict.ID)
			w.reviveAll()
		case blockedBy(events.ReasonNodeUnreachable), blockedBy(events.ReasonReplacementNotReady):
			w.reviveAll()
		}
		// Its hook hangs, or the command that had the hook has gone.
		if blockedBy(events.ReasonPreDrainHook) && time.Since(verdict.StartedAt) > patience {
			w.cancelDrain(verdict.ID)
		}
	}
}

// mendWait does what a wait's name calls for. It never reopens a node that the roll itself has to.
func (w *World) mendWait(run *rollRun, wait string) {
	says := func(words string) bool { return strings.Contains(wait, words) }
	do := func(take func()) { w.do("the operator mends the wait for "+wait, take) }
	nodes := w.standings()
	named := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(node string) bool {
		return !slices.Contains(strings.FieldsFunc(wait, func(r rune) bool { return strings.ContainsRune(" ,;:", r) }), "node/"+node)
	})
	switch {
	case says("allclear roll resume"):
		_ = w.order(w.rollOf(run).ID, events.RollFact{Type: events.RollResume})
	case says("the step post-drain") && run.flags.postDrain.fault == hookHangs, says("is not in the cluster"):
		do(run.interrupt)
	case says("--max-down") && !run.flags.comesBack():
		do(run.interrupt)
	case says("--max-down"):
		for _, node := range named {
			w.kube.ReviveNode(node)
			if nodes[node].Closed && !w.isLeftTo(run, node) {
				do(func() { w.kube.SetCordon(node, false) })
			}
		}
	case says("has not booted anew") && len(named) > 0:
		do(func() { w.kube.Reboot(named[0], time.Second) })
	case says("the old node is still") && len(named) > 0:
		do(func() { w.kube.DeleteNode(named[0]) })
	case says("no new node"), says("is new, and"):
		do(w.kube.AddNode)
	case says("not ready"):
		w.reviveAll()
	}
}

func (w *World) reviveAll() {
	for node := range w.standings() {
		w.kube.ReviveNode(node)
	}
}

func (w *World) attestOff(drain string) {
	w.oracle.vouched()
	_ = w.tellDrain("attest", wire.Instruction{ID: drain, Attest: &events.Statement{By: "operator", Reason: "it is off"}})
}

func (w *World) cancelDrain(drain string) {
	_ = w.tellDrain("cancel", wire.Instruction{ID: drain, Cancel: &events.Statement{By: "operator"}})
}

func (w *World) standings() model.Standings {
	defer w.oracle.lock()()
	return w.rolls.present()
}

func (w *World) rollRuns() (runs []*rollRun) {
	defer w.oracle.lock()()
	for _, p := range w.processes {
		if command := w.rolls.commands[p]; command != nil {
			runs = append(runs, command.rollRun)
		}
	}
	return runs
}

// rollOf returns the command's roll as its log has it, which is empty if it has none.
func (w *World) rollOf(run *rollRun) *fsm.RollMachine {
	defer w.oracle.lock()()
	if log := w.rolls.commands[run.process].log; log != nil {
		return log.Clone()
	}
	return &fsm.RollMachine{}
}

func (w *World) waitsOf(run *rollRun) []string {
	defer w.oracle.lock()()
	return w.rolls.commands[run.process].waits
}

func (w *World) isLeftTo(run *rollRun, node string) bool {
	defer w.oracle.lock()()
	return w.rolls.mustReopen(w.rolls.commands[run.process], node)
}
