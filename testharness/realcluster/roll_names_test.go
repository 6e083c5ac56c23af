//go:build realcluster

package realcluster

import (
	"strings"
	"testing"
)

func TestRollNames(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"a name resumes with a corrected hook, and then does nothing": nameResumes,
			"an ID works as a name":                             idAsName,
			"a failed roll with no name goes on under a new ID": unnamedRollResumes,
			"a name keeps its targets":                          nameWithOtherTargets,
			"the name of an aborted roll needs --restart":       nameOfAnAbortedRoll,
			"a fresh start over an unfinished roll says so":     freshStartIsAnnounced,
		})
	}, "NODES=0")
}

// failOnSecondNode runs a roll of two nodes whose hook fails on the second, and returns it.
func (a allclear) failOnSecondNode(t *testing.T, hooks hookLog, nodes, args []string) rollStatus {
	t.Helper()
	hooks.release(t, nodes[0])
	a.run(t, exitError, with(args, "--post-drain", hooks.writesNameAndFails())...)
	hooks.requireLines(t, nodes[:2]...)
	return a.newestRoll(t)
}

func nameResumes(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore", "--name", "patch"}
	failed := a.failOnSecondNode(t, hooks, nodes, args)
	equal(t, "the state", failed.State, "failed")

	corrected := with(args, "--post-drain", hooks.writesName())
	a.run(t, exitComplete, corrected...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	equal(t, "the state under the same ID", a.rollStatus(t, failed.ID).State, "complete")

	web := k.playReadyPod(t, nodes[0]+"-web", nodes[0])
	a.run(t, exitComplete, corrected...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	equal(t, "the eviction of a pod that came since", k.evicted(t, web), false)
	equal(t, "the number of rolls", len(a.rolls(t)), 1)
	k.requireCordoned(t, pool)
}

func idAsName(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore"}
	failed := a.failOnSecondNode(t, hooks, nodes, args)

	corrected := with(args, "--name", failed.ID, "--post-drain", hooks.writesName())
	a.run(t, exitComplete, corrected...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	a.run(t, exitComplete, corrected...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	k.requireCordoned(t, pool)
}

func unnamedRollResumes(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore"}
	failed := a.failOnSecondNode(t, hooks, nodes, args)

	hooks.release(t, nodes...)
	a.run(t, exitComplete, with(args, "--post-drain", hooks.writesNameAndFails())...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	equal(t, "the roll that it carries on", a.newestRoll(t).Resumes, failed.ID)
	k.requireCordoned(t, pool)
}

func nameWithOtherTargets(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "--name", "patch", "--post-drain", hooks.writesName()}
	a.run(t, exitComplete, with(args, nodes[0])...)

	mentions(t, a.run(t, exitUsage, with(args, nodes[1])...).stderr.String(), a.newestRoll(t).ID)
	a.run(t, exitUsage, with(args, nodes[0], "--pod-selector", "app=cache")...)
	hooks.requireLines(t, nodes[0])
	k.requireCordoned(t, pool, nodes[0])
}

func nameOfAnAbortedRoll(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 1)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--name", "patch", "--post-drain", hooks.writesName()}
	p := a.start(t, with(args, "--window", shutWindow())...)
	a.run(t, 0, "roll", "abort", p.waitsFor(t, a, "window").ID)
	p.exits(t, exitCancelled)

	mentions(t, a.run(t, exitCancelled, args...).stderr.String(), "--restart")
	hooks.requireLines(t)
	a.run(t, exitComplete, with(args, "--restart")...)
	hooks.requireLines(t, nodes[0])
}

func freshStartIsAnnounced(t *testing.T, k cluster) {
	const hookOutput = "the hook has begun"
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore"}
	failed := a.failOnSecondNode(t, hooks, nodes, args)

	said := a.run(t, exitComplete, with(args, "--post-drain", "echo "+hookOutput+";"+hooks.writesName())...).stderr.String()
	beforeAnyHook, _, _ := strings.Cut(said, hookOutput)
	mentions(t, beforeAnyHook, failed.ID, "--name")
	equal(t, "the number of hooks", len(hooks.lines()), 4)
	k.requireCordoned(t, pool)
}
