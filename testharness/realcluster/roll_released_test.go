//go:build realcluster

package realcluster

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRollsAcrossReleases(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"an open roll of the second release resumes":          openReleasedRollResumes,
			"a failed roll of the second release goes on":         failedReleasedRollGoesOn,
			"its client steers a roll through this service":       releasedClientSteers,
			"its client still works after a roll of this release": releasedClientFollowsANewRoll,
			"it refuses this release's failed roll":               releasedBinaryRefusesAFailedRoll,
			"it refuses this release's roll in a data folder": func(t *testing.T, k cluster) {
				releasedBinaryRefuses(t, k, newAllclear(t))
			},
			"it refuses this release's roll through a service": func(t *testing.T, k cluster) {
				releasedBinaryRefuses(t, k, newAllclear(t).serveApart(t).client)
			},
		})
	}, "NODES=0")
}

func openReleasedRollResumes(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 3)
	a, hooks := newAllclear(t), newHookLog(t)
	old := a.from(secondRelease)
	args := []string{"drain", "-l", pool, "--gentle", "--max-down", "1", "--expect-reboot", "--restore", "--post-drain", hooks.writesName()}
	p := old.start(t, args...)
	p.writes(t, hooks, 1)
	k.playBoot(t, nodes[0], "second", corev1.ConditionTrue)
	p.reaches(t, "the second node's reboot", func() bool { return old.newestRoll(t).target(nodes[1]).Step == "reboot" })
	p.interrupt(t)
	id := old.newestRoll(t).ID
	equal(t, "the number of nodes that this release reads as done", a.rollStatus(t, id).Done, 1)

	k.playBoot(t, nodes[1], "second", corev1.ConditionTrue)
	p = a.start(t, args...)
	p.writes(t, hooks, 3)
	k.playBoot(t, nodes[2], "second", corev1.ConditionTrue)
	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool)
	equal(t, "the state under the same ID", a.rollStatus(t, id).State, "complete")
	a.run(t, 0, "verify")
}

func failedReleasedRollGoesOn(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore"}
	a.from(secondRelease).failOnSecondNode(t, hooks, nodes, args)

	hooks.release(t, nodes...)
	a.run(t, exitComplete, with(args, "--post-drain", hooks.writesNameAndFails())...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	k.requireCordoned(t, pool)
}

func releasedClientSteers(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t).serveApart(t).client, newHookLog(t)
	old := a.from(secondRelease)
	p := old.start(t, "drain", "-l", pool, "--max-down", "1", "--restore", "--post-drain", hooks.writesNameAndWaits())
	id := p.waitsFor(t, old, "post-drain").ID

	old.run(t, 0, "roll", "pause", id)
	hooks.release(t, nodes...)
	p.waitsFor(t, old, "roll resume")
	hooks.requireLines(t, nodes[0])
	equal(t, "the state that this release reads", a.rollStatus(t, id).State, "paused")

	old.run(t, 0, "roll", "resume", id)
	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool)
	equal(t, "the state that it reads", old.newestRoll(t).State, "complete")
	equal(t, "the number of nodes that this release reads as done", a.rollStatus(t, id).Done, 2)
}

// An older binary cannot know which hooks have run, so it must run none.
func releasedBinaryRefuses(t *testing.T, k cluster, a allclear) {
	pool, nodes := k.playPool(t, 2)
	hooks := newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore", "--post-drain", hooks.writesNameAndWaits()}
	hooks.release(t, nodes[0])
	p := a.start(t, args...)
	p.writes(t, hooks, 2)
	p.interrupt(t)
	hooks.release(t, nodes[1])

	a.from(secondRelease).start(t, args...).fails(t)
	hooks.requireLines(t, nodes...)

	a.run(t, exitComplete, args...)
	hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
	k.requireCordoned(t, pool)
}

func releasedBinaryRefusesAFailedRoll(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--restore"}
	a.failOnSecondNode(t, hooks, nodes, args)

	hooks.release(t, nodes...)
	a.from(secondRelease).start(t, with(args, "--post-drain", hooks.writesNameAndFails())...).fails(t)
	hooks.requireLines(t, nodes...)
}

func releasedClientFollowsANewRoll(t *testing.T, k cluster) {
	node, hooks := k.playOneNode(t), newHookLog(t)
	a := newAllclear(t).serveApart(t).client
	old := a.from(secondRelease)
	args := []string{"drain", node, "--restore", "--post-drain", hooks.writesName()}
	a.run(t, exitComplete, args...)

	old.run(t, exitComplete, args...)
	hooks.requireLines(t, node, node)
	equal(t, "the number of rolls that this release lists", len(a.rolls(t)), 2)
	equal(t, "the newest roll that it lists", old.newestRoll(t).ID, a.newestRoll(t).ID)
}
