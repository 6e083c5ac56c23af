//go:build realcluster

package realcluster

import (
	"os"
	"os/exec"
	"testing"
)

func TestCommandsAroundADrain(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.run(t, "restore undoes its own cordon", func(t *testing.T) {
			a := newAllclear(t)
			requireClear(t, a.drain(t, target1).ends(t, exitComplete), "confirmed")
			equal(t, "the cordon after the drain", k.cordoned(t, node1), true)
			a.run(t, 0, "restore", target1)
			equal(t, "the cordon after restore", k.cordoned(t, node1), false)
		})

		k.run(t, "restore leaves another's cordon", func(t *testing.T) {
			k.kubectl(t, "cordon", node1)
			a := newAllclear(t)
			a.drain(t, target1).ends(t, exitComplete)
			await(t, "restore to end", a.start(t, "restore", target1).exited)
			equal(t, "the cordon after restore", k.cordoned(t, node1), true)
		})

		k.run(t, "cancel", func(t *testing.T) {
			db := k.startPod(t, "db")
			k.protect(t, "db")
			a := newAllclear(t)
			d := a.drain(t, target1, "--force")
			d.blockedBy(t, "DisruptionBudget")
			a.run(t, 0, "cancel", target1)
			equal(t, "the state", d.ends(t, exitCancelled).State, "cancelled")
			equal(t, "the cordon", k.cordoned(t, node1), true)
			k.requireUntouched(t, db)
		})

		k.run(t, "join and detach", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			a := newAllclear(t)
			first := a.drain(t, target1, "--force")
			id := first.reports(t, api.uid, "stopping").ID

			joined := a.verdict(t, exitTimedOut, "drain", target1, "--force", "--timeout", "1s")
			equal(t, "the joined drain", joined.ID, id)
			equal(t, "the joined drain is open", joined.open(), true)
			a.run(t, exitUsage, "drain", target1, "--force", "--accept", "presumed")

			first.signal(t, os.Interrupt)
			first.exits(t, exitDetached)
			second := a.drain(t, target1, "--force")
			api.release(t)
			v := second.ends(t, exitComplete)
			requireClear(t, v, "confirmed", api)
			equal(t, "the resumed drain", v.ID, id)
		})

		k.run(t, "wait beside kubectl drain", func(t *testing.T) {
			api := k.startPod(t, "api", held)
			d := newAllclear(t).wait(t, target1)
			d.blockedBy(t, "TargetOpen")
			k.requireUnchanged(t, api)

			// kubectl takes the missing record for the end of the pod.
			kubectl := spawn(t, exec.Command("kubectl", "drain", node1, "--force"))
			k.forceDelete(t, api)
			kubectl.exits(t, 0)
			d.reports(t, api.uid, "stopping", "unverified")
			api.release(t)
			requireClear(t, d.ends(t, exitComplete), "confirmed", api)
		})

		k.run(t, "targets as kubectl users type them", func(t *testing.T) {
			a := newAllclear(t)
			for _, target := range [][]string{{node1}, {"nodes/" + node1}, {"no/" + node1}, {"Node/" + node1}, {"node", node1}} {
				requireClear(t, a.verdict(t, exitComplete, append([]string{"drain"}, target...)...), "confirmed")
			}
		})
	})
}
