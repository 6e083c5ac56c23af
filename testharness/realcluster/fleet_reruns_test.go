//go:build realcluster

package realcluster

import "testing"

func TestFleetReruns(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("replacements are still awaited when a batch that was stopped is run again", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			a := newAllclear(t)
			old := k.playReadyPod(t, "pay-1", nodes[0], k.playReplicaSet(t, "pay", 1))
			d := a.drain(t, nodes[0], nodes[1])
			k.playEviction(t, old)
			d.blockedBy(t, "ReplacementNotReady")
			a.start(t, "cancel", nodes[0]) // the drain's own exit code shows its effect
			d.exits(t, exitCancelled)

			a.run(t, exitTimedOut, "drain", nodes[0], nodes[1], "--timeout", outOfTime)
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
		})

		t.Run("two commands that share a drain run its hook once", func(t *testing.T) {
			node, hooks, a := k.playOneNode(t), newHookLog(t), newAllclear(t).serve(t, "--allow-drain")
			api := k.playReadyPod(t, "api", node)
			flags := []string{"--force", "--settle", "2s", "--post-drain", hooks.writesName()}
			first, second := a.drain(t, node, flags...), a.drain(t, node, flags...)
			k.playEviction(t, api)
			await(t, "both commands to end", func() bool { return first.exited() && second.exited() })
			hooks.requireLines(t, node)
		})

		t.Run("a target named twice has its hook run once", func(t *testing.T) {
			node, hooks := k.playOneNode(t), newHookLog(t)
			newAllclear(t).run(t, exitComplete, "drain", node, "node/"+node, "--post-drain", hooks.writesName())
			hooks.requireLines(t, node)
		})
	}, "NODES=0")
}
