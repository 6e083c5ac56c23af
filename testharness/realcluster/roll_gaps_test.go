//go:build realcluster

package realcluster

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestRollAfterAGap(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"a pre-drain hook outlasts the window":              preDrainOutlastsTheWindow,
			"a pause outlasts a failure":                        pauseOutlastsAFailure,
			"a rerun adds --restore":                            rerunAddsRestore,
			"a complete roll that ran no hook is named":         hookOnACompleteRoll,
			"a node is ended, and nothing replaces it":          nodeIsNotReplaced,
			"an abort spares the drain of another roll":         abortSparesASharedDrain,
			"a finished node is reopened before the last":       finishedNodeIsReopened,
			"a rerun without the checks, and one with them":     checkStaysOwed,
			"a node is reopened after its check has failed":     reopenedAfterAFailedCheck,
			"a skip ends the target of an aborted roll":         skipAfterAnAbort,
			"a rerun has no pre-drain hook":                     rerunWithoutPreDrain,
			"deleted with work that came after its first drain": deletedWhileBackAtWork,
		})
	}, "NODES=0")
}

func preDrainOutlastsTheWindow(t *testing.T, k cluster) {
	node, a, hooks := k.playOneNode(t), newAllclear(t), newHookLog(t)
	shuts := time.Now().UTC().Add(15 * time.Second).Truncate(time.Minute).Add(time.Minute)
	window := shuts.Add(-time.Hour).Format("15:04") + "-" + shuts.Format("15:04") + " UTC"
	p := a.start(t, "drain", node, "--window", window, "--pre-drain", hooks.writesName()+";"+hooks.waits(), "--post-drain", hooks.writes("post"))
	p.writes(t, hooks, 1)
	<-time.After(time.Until(shuts)) // the condition is the time itself
	hooks.release(t, node)
	p.waitsFor(t, a, "the window")
	equal(t, "its cordon", k.cordoned(t, node), false)
	hooks.requireLines(t, node)
}

func pauseOutlastsAFailure(t *testing.T, k cluster) {
	node, a, hooks := k.playOneNode(t), newAllclear(t), newHookLog(t)
	args := []string{"drain", node, "--post-drain", hooks.writesName() + ";" + hooks.waits() + ";false"}
	p := a.start(t, args...)
	p.writes(t, hooks, 1)
	a.run(t, 0, "roll", "pause", a.newestRoll(t).ID, "--reason", "a release")
	hooks.release(t, node)
	p.exits(t, exitError)

	rerun := a.start(t, args...)
	paused := rerun.waitsFor(t, a, "roll resume")
	mentions(t, paused.Reason, "a release")
	hooks.requireLines(t, node)
	a.run(t, 0, "roll", "resume", paused.ID)
	rerun.writes(t, hooks, 2)
}

func rerunAddsRestore(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--name", "night", "--max-down", "1", "--post-drain", hooks.writesName()}
	p := a.start(t, args...)
	p.waitsFor(t, a, "--max-down allows 1")
	p.interrupt(t)
	a.run(t, exitComplete, append(args, "--restore")...)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool)
}

func hookOnACompleteRoll(t *testing.T, k cluster) {
	node, a := k.playOneNode(t), newAllclear(t)
	a.run(t, exitComplete, "drain", node, "--name", "night")
	a.run(t, exitUsage, "drain", node, "--name", "night", "--post-drain", "true")
}

func nodeIsNotReplaced(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	service, hooks := newAllclear(t).serveApart(t, "--stuck-after", "2s"), newHookLog(t)
	a := service.client
	args := []string{"drain", "-l", pool, "--name", "night", "--max-down", "1", "--expect-replacement", "--reboot-timeout", "1s",
		"--post-drain", hooks.writesName() + ";" + hooks.waits()}
	p := a.start(t, args...)
	p.writes(t, hooks, 1)
	k.deleteNode(t, nodes[0])
	hooks.release(t, nodes...)
	p.exits(t, exitTimedOut)
	id := a.newestRoll(t).ID
	await(t, "the alert", func() bool { return service.gauges(t, id) })

	a.run(t, 0, "roll", "skip", id, nodes[0])
	a.start(t, args...).waitsFor(t, a, "which nothing has replaced")
	hooks.requireLines(t, nodes[0])
}

func abortSparesASharedDrain(t *testing.T, k cluster) {
	node := k.playOneNode(t)
	a, slow := newAllclear(t).serveApart(t).client, k.playReadyPod(t, node, node)
	first := a.start(t, "drain", node, "--force", "--post-drain", "false")
	first.evicts(t, k, slow)
	abandoned := first.waitsFor(t, a, "says what holds it").ID
	first.interrupt(t)

	second := a.start(t, "drain", node, "--force", "--post-drain", "true")
	second.reaches(t, "its joining", func() bool { return strings.Contains(second.stderr.String(), "joined drain") })
	a.run(t, 0, "roll", "abort", abandoned)
	k.playExit(t, slow)
	second.exits(t, exitComplete)
}

func finishedNodeIsReopened(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	hooks.release(t, nodes[0])
	p := a.start(t, "drain", "-l", pool, "--post-drain", hooks.writesName()+";"+hooks.waits())
	p.writes(t, hooks, 2)
	k.kubectl(t, "uncordon", nodes[0])
	hooks.release(t, nodes[1])
	p.exits(t, exitComplete)
	report := a.newestRoll(t)
	equal(t, "whether the first is reported closed", report.target(nodes[0]).Closed, false)
	equal(t, "whether the second is", report.target(nodes[1]).Closed, true)
}

func checkStaysOwed(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	k.playReadyPod(t, nodes[1], nodes[1])
	bare := []string{"drain", "-l", pool, "--name", "night", "--force", "--timeout", outOfTime}
	full := append(slices.Clone(bare), "--post-drain", hooks.writesName(), "--verify", "false", "--reboot-timeout", "1ms", "--restore")
	a.run(t, exitTimedOut, full...)
	a.run(t, exitTimedOut, bare...)
	mentions(t, a.run(t, exitTimedOut, full...).stderr.String(), "verify of node/"+nodes[0])
	equal(t, "its cordon", k.cordoned(t, nodes[0]), true)
	hooks.requireLines(t, nodes[0])
}

func reopenedAfterAFailedCheck(t *testing.T, k cluster) {
	node, a := k.playOneNode(t), newAllclear(t)
	args := []string{"drain", node, "--name", "night", "--reboot-timeout", "1ms"}
	a.run(t, exitTimedOut, append(args, "--post-drain", "true", "--verify", "false")...)
	k.kubectl(t, "uncordon", node)
	mentions(t, a.run(t, exitError, append(args, "--post-drain", "true", "--verify", "true")...).stderr.String(), "has been reopened")
	a.run(t, exitComplete, append(args, "--verify", "true")...)
	equal(t, "its cordon after a rerun with no hook", k.cordoned(t, node), true)
}

func skipAfterAnAbort(t *testing.T, k cluster) {
	node, a := k.playOneNode(t), newAllclear(t)
	p := a.start(t, "drain", node, "--post-drain", "true", "--expect-reboot")
	id := p.waitsFor(t, a, "has not booted").ID
	a.run(t, 0, "roll", "abort", id)
	a.run(t, 0, "roll", "skip", id, node)
	p.exits(t, exitCancelled)
}

func rerunWithoutPreDrain(t *testing.T, k cluster) {
	node, a, hooks := k.playOneNode(t), newAllclear(t), newHookLog(t)
	p := a.start(t, "drain", node, "--name", "night", "--pre-drain", hooks.writesName()+";"+hooks.waits())
	p.writes(t, hooks, 1)
	p.interrupt(t)
	equal(t, "whether it is reported closed", a.newestRoll(t).target(node).Closed, false)
	a.run(t, exitComplete, "drain", node, "--name", "night")
}

func deletedWhileBackAtWork(t *testing.T, k cluster) {
	_, nodes := k.playPool(t, 2)
	a, slow := newAllclear(t), k.playReadyPod(t, nodes[1], nodes[1])
	args := []string{"drain", nodes[0], nodes[1], "--force", "--timeout", outOfTime}
	a.run(t, exitTimedOut, args...)
	equal(t, "the step of the first", a.newestRoll(t).target(nodes[0]).Step, "done")
	k.playReadyPod(t, nodes[0], nodes[0])
	a.run(t, exitTimedOut, args...)
	k.deleteNode(t, nodes[0])
	k.playExit(t, slow)
	mentions(t, a.start(t, args...).fails(t).stderr.String(), "nothing proves that its workloads have stopped")
}

func TestRollWhenAKubeletGoesSilent(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		a, hooks := newAllclear(t), newHookLog(t)
		hooks.release(t, node1)
		p := a.start(t, "drain", node1, node2, "--require-node-check", "--force", "--timeout", "30s", "--pre-drain", hooks.writesName()+";"+hooks.waits())
		p.writes(t, hooks, 2)
		hidden := k.startPod(t, "hidden")
		freeze(t, "kubelet-1")
		k.kubectl(t, "delete", "pod", hidden.name, "--force", "--grace-period=0")
		hooks.release(t, node2)
		p.reaches(t, "a second drain of the first node", func() bool { return slices.Equal(hooks.lines(), []string{node1, node2, node1}) })
		p.signal(t, os.Interrupt)
		p.exits(t, exitDetached)
	}, "NODES=2")
}
