//go:build realcluster

package realcluster

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// awaitRoll returns the newest roll, once it waits for that.
func (a allclear) awaitRoll(t *testing.T, waitsFor string) (status rollStatus) {
	t.Helper()
	await(t, "the roll to wait for "+waitsFor, func() bool {
		rolls := printedJSON[[]rollStatus](t, a, 0, "roll", "list")
		if len(rolls) > 0 {
			status = rolls[0]
		}
		return strings.Contains(strings.Join(status.WaitsFor, "\n"), waitsFor)
	})
	return status
}

func (k cluster) avoided(t *testing.T, node string) bool {
	t.Helper()
	return slices.ContainsFunc(k.node(t, node).Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect == corev1.TaintEffectPreferNoSchedule })
}

func TestRollControls(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		t.Run("pause, resume and abort through a service", func(t *testing.T) {
			pool, nodes := k.playPool(t, 3)
			a, hooks := newAllclear(t).serve(t, "--allow-drain"), newHookLog(t)
			heard, err := connect(t).SubscribeSync("roll.>")
			must(t, err)
			args := []string{"drain", "-l", pool, "--gentle", "--restore", "--post-drain", hooks.writesName() + ";" + hooks.waits()}
			p := a.start(t, args...)
			id := a.awaitRoll(t, "post-drain").ID
			equal(t, "the taint of a node still to do", k.avoided(t, nodes[2]), true)
			mentions(t, a.run(t, exitError, args...).stderr.String(), id)
			mentions(t, a.run(t, exitError, "drain", nodes[0], args[5], args[6]).stderr.String(), "same hook")
			a.run(t, 0, "roll", "pause", id)
			hooks.release(t, nodes[0])
			a.awaitRoll(t, "roll resume")
			mentions(t, a.run(t, 0, "roll", "status", id).stdout.String(), "paused", "1 of 3", "is attached")
			equal(t, "a cordon in the pause", k.cordoned(t, nodes[0]) || k.cordoned(t, nodes[1]), false)
			a.run(t, 0, "roll", "resume", id)
			hooks.awaitLine(t, nodes[1])
			a.run(t, 0, "roll", "abort", id)
			hooks.release(t, nodes...)
			p.exits(t, exitCancelled)
			hooks.requireLines(t, nodes[:2]...)
			equal(t, "a cordon or taint that is left", k.cordoned(t, nodes[1]) || k.avoided(t, nodes[2]), false)
			a.run(t, exitError, "roll", "resume", id)
			for _, state := range []string{"running", "paused", "running", "aborted"} {
				msg, err := heard.NextMsg(patience)
				must(t, err)
				equal(t, "the subject", msg.Subject, "roll."+state+".default."+id)
			}
		})
		t.Run("max-down counts anyone's cordon, which is left, and zones go in turn", func(t *testing.T) {
			pool, nodes := k.playPool(t, 3)
			a, hooks := newAllclear(t), newHookLog(t)
			k.kubectl(t, "label", "node", nodes[0], nodes[2], "topology.kubernetes.io/zone=a")
			k.kubectl(t, "cordon", nodes[0])
			p := a.start(t, "drain", "-l", pool, "--max-down", "1", "--by-zone", "--restore", "--post-drain", hooks.writesName())
			a.awaitRoll(t, "--max-down allows 1")
			hooks.requireLines(t, nodes[0])
			equal(t, "the cordon that was there before", k.cordoned(t, nodes[0]), true)
			k.kubectl(t, "uncordon", nodes[0])
			mentions(t, p.exits(t, exitComplete).stderr.String(), "other than allclear")
			hooks.requireLines(t, nodes[0], nodes[2], nodes[1])
		})
		t.Run("leaves closed a node that was reopened, and then drained by hand twice", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			args := []string{"drain", node, "--name", "night", "--restore", "--post-drain"}
			a.run(t, exitError, append(args, "false")...)
			k.kubectl(t, "uncordon", node)
			a.run(t, exitComplete, "drain", node)
			a.run(t, exitComplete, "drain", node)
			a.run(t, exitComplete, append(args, "true")...)
			equal(t, "its cordon", k.cordoned(t, node), true)
		})
		t.Run("reopens its own closing, although someone has drained the node meanwhile", func(t *testing.T) {
			node, a := k.playOneNode(t), newAllclear(t)
			args := []string{"drain", node, "--name", "night", "--restore", "--post-drain"}
			a.run(t, exitError, append(args, "false")...)
			a.run(t, exitComplete, "drain", node)
			a.run(t, exitComplete, append(args, "true")...)
			equal(t, "its cordon", k.cordoned(t, node), false)
		})
		t.Run("a node that times out is set aside", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			k.playReadyPod(t, "stuck", nodes[0])
			hooks := newHookLog(t)
			p := newAllclear(t).run(t, exitTimedOut, "drain", "-l", pool, "--force", "--timeout", outOfTime, "--max-failures", "1", "--post-drain", hooks.writesName())
			mentions(t, p.stderr.String(), "still to do: node/"+nodes[0])
			hooks.requireLines(t, nodes[1])
			equal(t, "its cordon", k.cordoned(t, nodes[0]), false)
		})
		t.Run("resumes after its hook has deleted the node", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			a, hooks := newAllclear(t), newHookLog(t)
			args := []string{"drain", nodes[0], nodes[1], "--restore", "--post-drain", hooks.writesName() + ";" + hooks.waits() + ";" + hooks.writes("end")}
			p := a.start(t, args...)
			hooks.awaitLine(t, nodes[0])
			k.kubectl(t, "delete", "node", nodes[0])
			p.signal(t, os.Kill)
			await(t, "the command and its hook to end", p.exited)
			hooks.release(t, nodes...)
			a.run(t, exitComplete, args...)
			hooks.requireLines(t, nodes[0], nodes[1], "end")
		})
		t.Run("does not resume over a node that is back at work, and an abort ends its drain", func(t *testing.T) {
			_, nodes := k.playPool(t, 2)
			a, hooks := newAllclear(t), newHookLog(t)
			slow := k.playReadyPod(t, "slow", nodes[1])
			args := []string{"drain", nodes[0], nodes[1], "--force", "--post-drain", hooks.writesName()}
			d := drain{a.start(t, args...), a, nodes[1]}
			id := a.awaitRoll(t, "the drain of node/"+nodes[1]).ID
			d.reports(t, slow.uid, "stopping")
			d.signal(t, os.Kill)
			k.kubectl(t, "uncordon", nodes[0])
			mentions(t, a.run(t, exitError, args...).stderr.String(), nodes[0]+" has been reopened")
			mentions(t, a.run(t, 0, "roll", "abort", id).stderr.String(), nodes[1]+" was left in the step drain")
			a.run(t, exitCancelled, "status", nodes[1])
		})
		t.Run("does not wait for a DaemonSet that has been deleted", func(t *testing.T) {
			node, a, hooks := k.playOneNode(t), newAllclear(t), newHookLog(t)
			k.createDaemonSet(t, "retired")
			k.playReadyPod(t, "retired", node)
			k.kubectl(t, "patch", "pod", "retired", "-p",
				`{"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":"DaemonSet","name":"retired","uid":"1","controller":true}]}}`)
			p := a.start(t, "drain", node, "--wait-daemonsets", "--post-drain", hooks.writesName()+";"+hooks.waits())
			hooks.awaitLine(t, node)
			k.kubectl(t, "delete", "pod", "retired", "--force", "--grace-period=0")
			hooks.release(t, node)
			a.awaitRoll(t, "retired is gone")
			k.kubectl(t, "delete", "daemonset", "retired")
			mentions(t, p.exits(t, exitComplete).stderr.String(), "retired has been removed")
		})
		t.Run("resumes what the last release left half done", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			a, hooks := newAllclear(t), newHookLog(t)
			args := []string{"drain", "-l", pool, "--restore", "--post-drain", hooks.writesName() + ";" + hooks.waits()}
			hooks.release(t, nodes[0])
			p := a.released().start(t, args...)
			hooks.awaitLine(t, nodes[1])
			p.signal(t, os.Interrupt)
			p.exits(t, exitDetached)
			hooks.release(t, nodes...)
			a.run(t, exitComplete, args...)
			hooks.requireLines(t, nodes[0], nodes[1], nodes[1])
		})
	}, "NODES=0")
}

func TestRollOnKubelets(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		nodes := []string{node1, node2, "node-3.example.test"}
		hooks, broken := newHookLog(t), rigPath("broken-")
		k.createDaemonSet(t, "agent", func(p *corev1.PodTemplateSpec) {
			p.Spec.ReadinessGates = []corev1.PodReadinessGate{{ConditionType: "example.test/works"}}
		})
		agent := func(node string) (name string) {
			await(t, "the agent of "+node, func() bool {
				name = k.kubectl(t, "get", "pods", "-l", "app=agent", "--field-selector", "status.phase=Running,spec.nodeName="+node, "-o", "jsonpath={.items[*].metadata.name}")
				return name != ""
			})
			return name
		}
		works := func(node, status string) {
			k.kubectl(t, "patch", "pod", agent(node), "--subresource=status", "-p",
				fmt.Sprintf(`{"status":{"conditions":[{"type":"example.test/works","status":%q}]}}`, status))
		}
		for _, node := range nodes {
			works(node, "True")
		}
		k.createDeployment(t, "pinned", func(p *corev1.PodTemplateSpec) { p.Spec.NodeSelector = map[string]string{corev1.LabelHostname: node1} })
		k.awaitPod(t, "pinned", node1)
		k.kubectl(t, "label", "nodes", "--all", "pool=web")
		k.kubectl(t, "rollout", "status", "daemonset/agent")
		a := newAllclear(t, k.underRoles(t, "allclear", "allclear-node-check"))
		args := []string{"drain", "-l", "pool=web", "--max-down", "1", "--max-unavailable", "2", "--restore", "--wait-daemonsets",
			"--post-drain", hooks.writesName() + ";" + hooks.waits(), "--verify", fmt.Sprintf(`[ ! -e %q"$ALLCLEAR_TARGET_NAME" ]`, broken)}

		p := a.start(t, append(args, "--reboot-timeout", "3s")...)
		hooks.awaitLine(t, node1)
		works(node1, "False")
		hooks.release(t, nodes...)
		mentions(t, p.exits(t, exitTimedOut).stderr.String(), "daemonsets of node/"+node1, agent(node1))
		mentions(t, a.run(t, 0, "list").stdout.String(), "then daemonsets failed")
		works(node1, "True")
		must(t, os.WriteFile(broken+node1, nil, 0o644))
		mentions(t, a.run(t, exitTimedOut, append(args, "--reboot-timeout", "3s")...).stderr.String(), "verify of node/"+node1)
		must(t, os.Remove(broken+node1))
		hooks.requireLines(t, node1)

		// runsWhenLogged holds how often a node's hook had run when it was first seen logged as done.
		random, runsWhenLogged, kills := rand.New(rand.NewPCG(1, 2)), map[string]int{}, 0
		runs := func(node string) int { return strings.Count(strings.Join(hooks.lines(), " "), node) }
		for state := ""; state != "complete"; kills++ {
			p := a.start(t, args...)
			await(t, "the command to attach", func() bool { return strings.Contains(p.stderr.String(), " of 3 done") || p.exited() })
			killAt := time.Now().Add(time.Duration(random.Int64N(int64(time.Second) * int64(1+2*kills))))
			await(t, "the moment to kill", func() bool {
				if closed := strings.Count(k.kubectl(t, "get", "nodes"), "SchedulingDisabled"); closed > 1 {
					t.Errorf("%d nodes are cordoned", closed)
				}
				return p.exited() || time.Now().After(killAt)
			})
			_ = p.cmd.Process.Kill() // it may have finished
			await(t, "the command to die", p.exited)
			status := printedJSON[[]rollStatus](t, a, 0, "roll", "list")[0]
			if state = status.State; state == "failed" {
				t.Fatal(p)
			}
			for _, target := range status.Targets {
				if name := target.Target.Name; !slices.Contains([]string{"pending", "drain", "post-drain"}, target.Step) && runsWhenLogged[name] == 0 {
					runsWhenLogged[name] = runs(name)
				}
			}
		}
		t.Logf("the roll outlasted %d kills", kills-1)
		for _, node := range nodes {
			equal(t, "the runs of the hook on "+node, runs(node), max(runsWhenLogged[node], 1))
			equal(t, "its cordon", k.cordoned(t, node), false)
		}
		k.awaitPod(t, "pinned", node1)
	}, "NODES=3")
}

func TestAlertsAndWatching(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		node, local := k.playOneNode(t), newAllclear(t)
		db := k.playReadyPod(t, "db", node)
		k.playBudget(t, "db-budget", "db", 1, 1, 1)
		alerts := func(t *testing.T) (bodies []string) {
			js, err := connect(t).JetStream()
			must(t, err)
			for sequence := uint64(1); ; sequence++ {
				msg, err := js.GetMsg("ALERT", sequence)
				if err != nil {
					return bodies
				}
				bodies = append(bodies, msg.Subject+" "+string(msg.Data))
			}
		}
		t.Run("a bare cordon that a budget holds", func(t *testing.T) {
			a := local.serve(t, "--stuck-after", "1s")
			k.kubectl(t, "cordon", node)
			await(t, "the alert", func() bool { return len(alerts(t)) > 0 })
			mentions(t, alerts(t)[0], "alert.stuck.default.node."+node, `"state":"stuck"`, "shop/db-budget", "waysOut")
			watcher := a.start(t, "watch", "--durable", "power")
			await(t, "the watch", func() bool { return strings.Contains(watcher.stderr.String(), "watching") })
		})
		t.Run("is not raised again after a restart, and clears", func(t *testing.T) {
			a := local.serve(t, "--stuck-after", "1s", "--notice-cordons")
			live := a.start(t, "watch", "--state", "complete", "--target", "node/"+node)
			await(t, "the watch", func() bool { return strings.Contains(live.stderr.String(), "watching") })
			drain{live, a, node}.explains(t, "DisruptionBudget", "shop/db-budget")
			k.kubectl(t, "delete", "pod", "db", "--wait=false")
			k.playExit(t, db)
			await(t, "the clearing", func() bool { return len(alerts(t)) > 1 })
			mentions(t, alerts(t)[1], `"state":"cleared"`)
			await(t, "the outcome", func() bool { return strings.Contains(live.stdout.String(), "node/"+node+" complete") })
			late := a.start(t, "watch", "--durable", "power", "-o", "json")
			await(t, "the outcome that was missed", func() bool { return strings.Contains(late.stdout.String(), `"state":"complete"`) })
		})
	}, "NODES=0")
}
