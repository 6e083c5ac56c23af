//go:build realcluster

package realcluster

import (
	"os"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestFleetHooks(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("come before the cordon and after the all-clear, where the command was typed", func(t *testing.T) {
			node, hooks := k.playOneNode(t), newHookLog(t)
			api := k.playReadyPod(t, "api", node)
			a := newAllclear(t).serve(t, "--allow-drain")
			a.env = []string{"PLACE=here"}
			d := a.drain(t, node, "--force", "--pre-drain", hooks.writes("pre")+"; echo noise;"+hooks.waits(),
				"--post-drain", hooks.writes("$PLACE $ALLCLEAR_TARGET $ALLCLEAR_TARGET_KIND $ALLCLEAR_TARGET_NAME $ALLCLEAR_DRAIN_ID"))
			d.reports(t, api.uid, "running")
			d.blockedBy(t, "PreDrainHook")
			equal(t, "the cordon", k.cordoned(t, node), false)
			hooks.release(t, node)
			d.reports(t, api.uid, "stopping")
			hooks.requireLines(t, "pre")
			k.playExit(t, api)

			v := d.exits(t, exitComplete).verdicts(t, 1)[0]
			hooks.requireLines(t, "pre", "here node/"+node+" node "+node+" "+v.ID)
			equal(t, "the cordon without --restore", k.cordoned(t, node), true)
			history := a.timeline(t, v)
			equal(t, "the hooks' errors", history.hookError(t, "pre-drain")+history.hookError(t, "post-drain"), "")
			requireCovered(t, "the holds", v, history.heldBy(""))
		})

		t.Run("pre-drain fails", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			a, hooks := newAllclear(t), newHookLog(t)
			v := a.drain(t, nodes[0], nodes[1], "--pre-drain", "exit 7", "--post-drain", hooks.writesName()).ends(t, exitFailed)
			mentions(t, a.timeline(t, v).hookError(t, "pre-drain"), "7")
			equal(t, "a cordon", k.cordoned(t, nodes[0]) || k.cordoned(t, nodes[1]), false)
			hooks.requireLines(t)
		})

		t.Run("post-drain fails", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			a := newAllclear(t)
			v := a.drain(t, nodes[0], nodes[1], "--post-drain", "exit 7", "--restore").exits(t, exitError).verdicts(t, 1)[0]
			history := a.timeline(t, v)
			equal(t, "the state", history.Verdict.State, "complete")
			mentions(t, history.hookError(t, "post-drain"), "7")
			equal(t, "the node's cordon", k.cordoned(t, nodes[0]), true)
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
		})

		t.Run("none follows a cancelled drain", func(t *testing.T) {
			node, hooks := k.playOneNode(t), newHookLog(t)
			web := k.playReadyPod(t, "web", node)
			d := newAllclear(t).drain(t, node, "--force", "--post-drain", hooks.writesName())
			d.reports(t, web.uid, "stopping")
			k.kubectl(t, "uncordon", node)
			d.ends(t, exitCancelled)
			hooks.requireLines(t)
		})

		t.Run("restore waits for a new boot and Ready, across resumes", func(t *testing.T) {
			node, hooks, a := k.playOneNode(t), newHookLog(t), newAllclear(t)
			args := []string{"drain", node, "--post-drain", hooks.writesName(), "--expect-reboot", "--restore"}
			impatient := slices.Concat(args, []string{"--reboot-timeout", "1ms"})
			mentions(t, a.run(t, exitTimedOut, impatient...).stderr.String(), "not booted")
			k.playBoot(t, node, "second", corev1.ConditionFalse)
			mentions(t, a.run(t, exitTimedOut, impatient...).stderr.String(), "not ready")
			equal(t, "the cordon", k.cordoned(t, node), true)

			k.playBoot(t, node, "second", corev1.ConditionTrue)
			a.run(t, exitComplete, args...)
			equal(t, "the cordon after the reboot", k.cordoned(t, node), false)
			hooks.requireLines(t, node)
		})

		t.Run("the next node waits for the reboot", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			hooks := newHookLog(t)
			p := newAllclear(t).start(t, "drain", "-l", pool, "--post-drain", hooks.writesName(), "--expect-reboot", "--restore")
			hooks.awaitLine(t, nodes[0])
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
			k.playBoot(t, nodes[0], "second", corev1.ConditionTrue)
			hooks.awaitLine(t, nodes[1])
			equal(t, "the first node's cordon", k.cordoned(t, nodes[0]), false)
			p.signal(t, os.Interrupt)
			p.exits(t, exitDetached)
			equal(t, "the cordon of the node that did not reboot", k.cordoned(t, nodes[1]), true)
		})
	}, "NODES=0")
}
