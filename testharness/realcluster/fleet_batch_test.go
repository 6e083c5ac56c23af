//go:build realcluster

package realcluster

import (
	"os"
	"slices"
	"testing"
	"time"
)

func TestFleetBatches(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("in the order given, with a pause between", func(t *testing.T) {
			_, nodes := k.playPool(t, 3)
			a := newAllclear(t)
			v := a.drain(t, nodes[1], nodes[0], "--interval", "1s").exits(t, exitComplete).verdicts(t, 2)
			equal(t, "the first target", v[0].Target.Name, nodes[1])
			if pause := v[1].StartedAt.Sub(v[0].EndedAt); pause < time.Second {
				t.Errorf("the pause was only %s", pause)
			}
			equal(t, "another node's cordon", k.cordoned(t, nodes[2]), false)
			a.run(t, exitComplete, "drain", nodes[2], "--interval", "1h") // no pause follows the last
		})

		t.Run("a refusal comes before any change", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			k.playReadyPod(t, "bare", nodes[1])
			a := newAllclear(t)
			mentions(t, a.run(t, exitError, "drain", "-l", pool).stderr.String(), "--force")
			a.run(t, exitError, "drain", "-l", "pool=none")
			for _, limit := range []string{"0", "0%", "101%", "half"} {
				a.run(t, exitUsage, "drain", "-l", pool, "--force", "--max-unavailable", limit)
			}
			equal(t, "the first node's cordon", k.cordoned(t, nodes[0]), false)
		})

		t.Run("a timeout stops the rest, and runs no hook", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			k.playReadyPod(t, "stuck", nodes[0])
			hooks := newHookLog(t)
			newAllclear(t).run(t, exitTimedOut, "drain", "-l", pool, "--force", "--timeout", "1s", "--post-drain", hooks.writesName())
			hooks.requireLines(t)
			equal(t, "the next node's cordon", k.cordoned(t, nodes[1]), false)
		})

		for limit, want := range map[string]int{"3": 3, "60%": 2, "1%": 1} {
			t.Run("max-unavailable "+limit, func(t *testing.T) {
				pool, nodes := k.playPool(t, 4)
				hooks := newHookLog(t)
				p := newAllclear(t).start(t, "drain", "-l", pool, "--max-unavailable", limit, "-o", "json",
					"--pre-drain", hooks.writes("in"), "--post-drain", hooks.writesName()+";"+hooks.waits()+";"+hooks.writes("out"))
				for _, node := range nodes[:want] {
					hooks.awaitLine(t, node)
				}
				equal(t, "the next node's cordon", k.cordoned(t, nodes[want]), false)
				hooks.release(t, nodes...)
				p.exits(t, exitComplete).verdicts(t, 4)
				away, most := 0, 0
				for _, line := range hooks.lines() {
					away += map[string]int{"in": 1, "out": -1}[line]
					most = max(most, away)
				}
				equal(t, "the most nodes at once", most, want)
			})
		}

		// interrupted returns a command that was interrupted in the hook of the second of three nodes.
		interrupted := func(t *testing.T, a allclear, hooks hookLog, signal os.Signal) (args, nodes []string) {
			pool, nodes := k.playPool(t, 3)
			args = []string{"drain", "-l", pool, "--restore", "--post-drain", "exec >/dev/null 2>&1;" + hooks.writesName() + ";" + hooks.waits()}
			hooks.release(t, nodes[0])
			p := a.start(t, args...)
			hooks.awaitLine(t, nodes[1])
			p.signal(t, signal)
			await(t, "the command to end", p.exited)
			equal(t, "its exit code", p.cmd.ProcessState.ExitCode(), map[os.Signal]int{os.Interrupt: exitDetached, os.Kill: -1}[signal])
			equal(t, "the cordon of the interrupted node", k.cordoned(t, nodes[1]), true)
			hooks.release(t, nodes...)
			return args, nodes
		}

		t.Run("resumes after kill -9, and then runs in full", func(t *testing.T) {
			a, hooks := newAllclear(t), newHookLog(t)
			args, nodes := interrupted(t, a, hooks, os.Kill)
			a.run(t, exitComplete, args...)
			hooks.requireLines(t, slices.Concat(nodes[:2], nodes[1:])...)
			a.run(t, exitComplete, args...)
			hooks.requireLines(t, slices.Concat(nodes[:2], nodes[1:], nodes)...)
		})

		t.Run("restart forgets an interrupted run", func(t *testing.T) {
			a, hooks := newAllclear(t), newHookLog(t)
			args, nodes := interrupted(t, a, hooks, os.Interrupt)
			a.run(t, exitComplete, append(args, "--restart")...)
			hooks.requireLines(t, slices.Concat(nodes[:2], nodes)...)
		})

		t.Run("a resume through a service runs no hook on an old verdict", func(t *testing.T) {
			a, hooks := newAllclear(t).serve(t, "--allow-drain"), newHookLog(t)
			args, nodes := interrupted(t, a, hooks, os.Interrupt)
			k.kubectl(t, "uncordon", nodes[1])
			late := k.playReadyPod(t, "late", nodes[1], ownedBy("late"))
			d := drain{a.start(t, args...), a, nodes[1]}
			d.reports(t, late.uid, "stopping")
			hooks.requireLines(t, nodes[:2]...)
			k.playExit(t, late)
			d.exits(t, exitComplete)
			hooks.requireLines(t, slices.Concat(nodes[:2], nodes[1:])...)
		})
	}, "NODES=0")
}
