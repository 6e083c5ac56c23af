//go:build realcluster

package realcluster

import (
	"fmt"
	"regexp"
	"slices"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestRollInAClusterThatChanges(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runRollCases(t, map[string]rollCase{
			"a wider scope is another roll":                     widerScope,
			"a narrower scope is another roll":                  narrowerScope,
			"a node that joined is drained, one that left not":  poolChangesWithoutAHook,
			"with a hook, a node that joined is only listed":    poolChangesUnderAHook,
			"a pod that moves to a finished node is drained":    podMovesBack,
			"a pod that keeps moving fails the roll":            podKeepsMoving,
			"no hook runs on the verdict from before a Ctrl-Z":  suspendedOverAVerdict,
			"a reopened node is admitted afresh":                readmittedUnderMaxDown,
			"a reopened node waits for the window":              readmittedUnderTheWindow,
			"a corrected hook does not wait for the dead roll":  correctedHookUnderMaxDown,
			"the node that the roll left closed goes first":     ownClosedNodeGoesFirst,
			"a node that was drained by hand is left closed":    drainedByHand,
			"a node that never came back is left out once gone": deletedAfterItsHook,
			"a rerun says that it repeats a hook":               repeatedHookIsAnnounced,
			"the taint waits for the window":                    taintWaitsForTheWindow,
		})
	}, "NODES=0")
}

func widerScope(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a := newAllclear(t)
	cache := k.playReadyPod(t, nodes[0]+"-cache", nodes[0])
	web := k.playReadyPod(t, nodes[0]+"-web", nodes[0])
	args := []string{"drain", "-l", pool, "--force"}
	a.run(t, exitTimedOut, with(args, "--pod-selector", "app="+cache.name, "--timeout", outOfTime)...)
	k.playExit(t, cache)

	p := a.start(t, args...)
	p.evicts(t, k, web)
	k.playExit(t, web)
	p.exits(t, exitComplete)
	equal(t, "the roll that it carries on", a.newestRoll(t).Resumes, "")
}

func narrowerScope(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a := newAllclear(t)
	slow := k.playReadyPod(t, nodes[0]+"-slow", nodes[0])
	cache := k.playReadyPod(t, nodes[1]+"-cache", nodes[1])
	web := k.playReadyPod(t, nodes[1]+"-web", nodes[1])
	args := []string{"drain", "-l", pool, "--force"}
	a.run(t, exitTimedOut, with(args, "--timeout", outOfTime)...)
	k.playExit(t, slow)

	p := a.start(t, with(args, "--pod-selector", "app="+cache.name)...)
	p.evicts(t, k, cache)
	k.playExit(t, cache)
	await(t, "the end of the roll", func() bool { return p.exited() || k.evicted(t, web) })
	if k.evicted(t, web) {
		t.Fatal("a pod that was not selected has been evicted")
	}
	p.exits(t, exitComplete)
}

// changedPool is a pool whose roll has timed out on its first node. Since then one node has left, and one has joined.
type changedPool struct {
	selector            string
	first, left, joined string
	rerun               *process
}

func (k cluster) rerunOverAChangedPool(t *testing.T, a allclear, flags ...string) changedPool {
	t.Helper()
	pool, nodes := k.playPool(t, 2)
	slow := k.playReadyPod(t, nodes[0]+"-slow", nodes[0])
	args := with([]string{"drain", "-l", pool, "--force"}, flags...)
	a.run(t, exitTimedOut, with(args, "--timeout", outOfTime)...)
	k.playExit(t, slow)
	k.kubectl(t, "label", "node", nodes[1], "pool-")
	joined := k.playJoin(t, pool, "new", corev1.ConditionTrue)
	return changedPool{selector: pool, first: nodes[0], left: nodes[1], joined: joined, rerun: a.run(t, exitComplete, args...)}
}

func poolChangesWithoutAHook(t *testing.T, k cluster) {
	a := newAllclear(t)
	pool := k.rerunOverAChangedPool(t, a)
	k.requireCordoned(t, pool.selector, pool.first, pool.joined)
	equal(t, "the step of the node that joined", a.newestRoll(t).target(pool.joined).Step, "done")
	equal(t, "the cordon of the node that left", k.cordoned(t, pool.left), false)
	a.requireLeftOut(t, pool.rerun, pool.left)
}

func poolChangesUnderAHook(t *testing.T, k cluster) {
	a, hooks := newAllclear(t), newHookLog(t)
	pool := k.rerunOverAChangedPool(t, a, "--post-drain", hooks.writesName())
	hooks.requireLines(t, pool.first)
	k.requireCordoned(t, pool.selector, pool.first)
	equal(t, "the cordon of the node that left", k.cordoned(t, pool.left), false)
	a.requireLeftOut(t, pool.rerun, pool.left)
	a.requireLeftOut(t, pool.rerun, pool.joined)
}

func toleratesEverything(p *corev1.PodTemplateSpec) {
	p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func podMovesBack(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	owner := k.playReplicaSet(t, nodes[0], 1)
	first := k.playReadyPod(t, nodes[0]+"-a", nodes[1], owner, toleratesEverything)
	p := newAllclear(t).start(t, "drain", nodes[0], nodes[1])
	p.evicts(t, k, first)
	moved := k.playReadyPod(t, nodes[0]+"-b", nodes[0], owner, toleratesEverything)
	k.playExit(t, first)

	p.evicts(t, k, moved)
	k.playReadyPod(t, nodes[0]+"-c", k.playOneNode(t), owner, toleratesEverything)
	k.playExit(t, moved)
	p.exits(t, exitComplete)
	k.requireCordoned(t, pool, nodes...)
}

func podKeepsMoving(t *testing.T, k cluster) {
	const mostMoves = 8 // three rounds over two nodes, and some to spare
	_, nodes := k.playPool(t, 2)
	owner := k.playReplicaSet(t, nodes[0], 1)
	current := k.playReadyPod(t, nodes[0]+"-first", nodes[1], owner, toleratesEverything)
	p := newAllclear(t).start(t, "drain", nodes[0], nodes[1])
	for move := range mostMoves {
		await(t, "an eviction, or the end of the roll", func() bool { return p.exited() || k.evicted(t, current) })
		if p.exited() {
			mentions(t, p.fails(t).stderr.String(), current.node)
			return
		}
		next := k.playReadyPod(t, fmt.Sprint(nodes[0], "-", move), nodes[move%2], owner, toleratesEverything)
		k.playExit(t, current)
		current = next
	}
	t.Errorf("the roll still runs after %d moves", mostMoves)
}

func suspendedOverAVerdict(t *testing.T, k cluster) {
	node, hooks := k.playOneNode(t), newHookLog(t)
	a := newAllclear(t).serveApart(t).client
	before := k.playReadyPod(t, node+"-before", node)
	p := a.start(t, "drain", node, "--force", "--post-drain", hooks.writesName())
	p.evicts(t, k, before)
	p.signal(t, syscall.SIGSTOP)
	k.playExit(t, before)
	a.run(t, exitComplete, "wait", node)
	a.run(t, 0, "restore", node)
	landed := k.playReadyPod(t, node+"-landed", node)

	p.signal(t, syscall.SIGCONT)
	p.evicts(t, k, landed)
	hooks.requireLines(t)
	k.playExit(t, landed)
	p.exits(t, exitComplete)
	hooks.requireLines(t, node)
}

// interruptAndReopen stops a roll while it drains that node, and then puts the node back to work.
func (k cluster) interruptAndReopen(t *testing.T, a allclear, node string, args []string) {
	t.Helper()
	slow := k.playReadyPod(t, node+"-slow", node)
	p := a.start(t, args...)
	p.evicts(t, k, slow)
	p.interrupt(t)
	a.run(t, 0, "restore", node)
	k.playExit(t, slow)
}

func readmittedUnderMaxDown(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--force", "--max-down", "1", "--restore", "--post-drain", hooks.writesName()}
	k.interruptAndReopen(t, a, nodes[0], args)
	k.kubectl(t, "cordon", nodes[1])

	p := a.start(t, args...)
	p.waitsFor(t, a, "--max-down")
	k.requireCordoned(t, pool, nodes[1])
	equal(t, "whether the reopened node's hook has run", slices.Contains(hooks.lines(), nodes[0]), false)
	k.kubectl(t, "uncordon", nodes[1])
	p.exits(t, exitComplete)
	equal(t, "the number of hooks", len(hooks.lines()), 2)
}

func readmittedUnderTheWindow(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 1)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--force", "--restore", "--post-drain", hooks.writesName()}
	k.interruptAndReopen(t, a, nodes[0], with(args, "--window", openWindow))

	a.start(t, with(args, "--window", shutWindow())...).waitsFor(t, a, "window")
	k.requireCordoned(t, pool)
	hooks.requireLines(t)
}

func correctedHookUnderMaxDown(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--max-down", "1", "--restore", "--post-drain"}
	p := a.start(t, with(args, hooks.writesNameAndWaits())...)
	p.writes(t, hooks, 1)
	p.interrupt(t)

	a.run(t, exitComplete, with(args, hooks.writesName())...)
	hooks.requireLines(t, nodes[0], nodes[0], nodes[1])
	k.requireCordoned(t, pool)
}

func ownClosedNodeGoesFirst(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	slow := k.playReadyPod(t, nodes[0]+"-slow", nodes[0])
	args := []string{"drain", "-l", pool, "--force", "--max-down", "1", "--max-failures", "1", "--restore", "--post-drain", hooks.writesNameAndFails()}
	a.run(t, exitError, with(args, "--timeout", "8s")...)
	k.requireCordoned(t, pool, nodes[1])
	k.playExit(t, slow)
	hooks.release(t, nodes...)

	a.run(t, exitComplete, with(args, "--timeout", patience.String())...)
	hooks.requireLines(t, nodes[1], nodes[1], nodes[0])
	k.requireCordoned(t, pool)
}

func drainedByHand(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	a.run(t, exitComplete, "drain", nodes[0])

	a.run(t, exitComplete, "drain", "-l", pool, "--restore", "--post-drain", hooks.writesName())
	hooks.requireLines(t, nodes...)
	k.requireCordoned(t, pool, nodes[0])
	equal(t, "whether the report has it closed", a.newestRoll(t).target(nodes[0]).Closed, true)
	a.run(t, 0, "restore", nodes[0])
	k.requireCordoned(t, pool)
}

func deletedAfterItsHook(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--expect-reboot", "--restore", "--post-drain", hooks.writesName()}
	a.run(t, exitTimedOut, with(args, "--reboot-timeout", "1s")...)
	k.deleteNode(t, nodes[0])

	p := a.start(t, with(args, "--reboot-timeout", "30s")...)
	p.writes(t, hooks, 2)
	k.playBoot(t, nodes[1], "second", corev1.ConditionTrue)
	p.exits(t, exitComplete)
	hooks.requireLines(t, nodes...)
	a.requireLeftOut(t, p, nodes[0])
}

func repeatedHookIsAnnounced(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--post-drain", hooks.writesNameAndWaits()}
	p := a.start(t, args...)
	p.writes(t, hooks, 1)
	p.interrupt(t)
	hooks.release(t, nodes...)

	said := a.run(t, exitComplete, args...).stderr.String()
	hooks.requireLines(t, nodes[0], nodes[0], nodes[1])
	notices := regexp.MustCompile(`.*hook.*(again|cut off).*`).FindAllString(said, -1)
	if len(notices) != 1 {
		t.Fatalf("the notices of a repeated hook are %q, want one", notices)
	}
	mentions(t, notices[0], nodes[0])
}

func taintWaitsForTheWindow(t *testing.T, k cluster) {
	pool, nodes := k.playPool(t, 2)
	a, hooks := newAllclear(t), newHookLog(t)
	args := []string{"drain", "-l", pool, "--gentle", "--post-drain", hooks.writesNameAndWaits()}
	early := a.start(t, with(args, "--window", shutWindow())...)
	early.waitsFor(t, a, "window")
	equal(t, "a taint before the window", k.avoided(t, nodes[0]) || k.avoided(t, nodes[1]), false)
	early.interrupt(t)

	a.start(t, with(args, "--window", openWindow)...).writes(t, hooks, 1)
	equal(t, "the taint of the node still to do", k.avoided(t, nodes[1]), true)
}
