//go:build realcluster

package realcluster

import (
	"crypto/tls"
	"net/http"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// TestKubectlHurtsTheSameMix is this run without the guard.
func TestGuardedKubectlHurtsNobody(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		m := k.startMix(t)
		vanishing := k.startPod(t, "vanishing", held, grace(300))
		r := k.startGuard(t, "gentle,hold")
		k.vanish(t, vanishing)

		startKubectl(t, "--dry-run=server").exits(t, 0)
		equal(t, "the drains after a dry run", len(r.drains(t, node1)), 0)

		d := startKubectl(t)
		d.isTold(t, "karpenter.sh/do-not-disrupt=true")
		d.isTold(t, "left to finish")
		d.isTold(t, "allclear.io/guard=off")
		r.reports(t, node1, 1, m.web.uid, "stopped")
		k.requireUntouched(t, m.job, m.marked, m.resolver)
		m.finishJob()
		k.kubectl(t, "annotate", "pod", m.marked.name, "karpenter.sh/do-not-disrupt-")
		await(t, "the marked pod to stop", m.marked.gone)
		d.isTold(t, "really stopped: shop/vanishing")
		vanishing.release(t)
		d.goesOnAfter(t, m.web, m.db, m.resolver, m.job, m.marked, vanishing)

		m.log(t)
		equal(t, "the requests lost", m.traffic.lost.Load(), 0)
		k.kubectl(t, "wait", "--for=condition=Complete", "job/report")
		for _, earlier := range []pod{m.web, m.db, m.job, m.marked} {
			earlier.endedBefore(t, askedAt(t, m.resolver))
		}
		v := r.completes(t, node1, 1)
		equal(t, "the workloads", len(v.Workloads), 6)
		equal(t, "the harm", harmKinds(v.verdict), "no-ready-replica ")
		mentions(t, v.Harm[0].Message, "shop/db")
		equal(t, "the guard's pods", len(k.guardPods(t, node1)), 0)
		r.user.record(t, "guard", v.verdict)
	}, "NODES=2")
}

func TestTheGuardHolds(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		r := k.startGuard(t, "hold")
		k.run(t, "an otherwise empty node, and again once it is reopened", func(t *testing.T) {
			for nth := 1; nth <= 2; nth++ {
				k.awaitGuardPods(t, node1, 1)
				p := k.startPod(t, "vanishing", held, grace(300))
				k.vanish(t, p)
				d := startKubectl(t)
				d.isTold(t, "shop/vanishing")
				p.release(t)
				d.goesOnAfter(t, p)
				r.completes(t, node1, nth)
				k.kubectl(t, "uncordon", node1)
			}
		})
		k.run(t, "a pod that the tool spares holds nothing, but the verdict", func(t *testing.T) {
			k.awaitGuardPods(t, node1, 1)
			spared, asked := k.startPod(t, "spared", held, grace(300)), k.startPod(t, "asked")
			startKubectl(t, "--force", "--pod-selector=app!=spared").goesOnAfter(t, asked)
			k.requireUntouched(t, spared)
			v := r.reports(t, node1, 3, spared.uid, "running")
			mentions(t, v.blocker("Running").Message, "not all clear")

			k.awaitGuardPods(t, node1, 1)
			mentions(t, k.kubectl(t, "get", "pods", "-n", guardNamespace), "Completed")
			second := startKubectl(t, "--force")
			k.forceDelete(t, spared)
			second.isTold(t, "shop/spared: asked to stop")
			spared.release(t)
			second.goesOnAfter(t, spared)
		})
		k.run(t, "a tool that taints gets a pod that has not finished", func(t *testing.T) {
			p := k.startPod(t, "slow", held, grace(300))
			k.kubectl(t, "taint", "node", node1, karpenterTaint)
			k.awaitGuardPods(t, node1, 2)
			k.evict(t, p)
			mentions(t, k.tryEvicting(t, guardNamespace, "allclear-guard-running."+node1).Error(), "shop/slow")
			p.release(t)
			requireClear(t, r.completes(t, node1, 4).verdict, "confirmed", p)
			k.awaitGuardPods(t, node1, 1)
			k.kubectl(t, "taint", "node", node1, karpenterTaint+"-")
		})
		k.run(t, "allclear's own commands never count its pods", func(t *testing.T) {
			p := k.startPod(t, "own")
			if plan := r.user.run(t, 0, "check", target1, "--force").stdout.String(); strings.Contains(plan, "allclear-guard") {
				t.Errorf("the plan counts the guard:\n%s", plan)
			}
			v := newAllclear(t).drain(t, target1, "--force").ends(t, exitComplete)
			requireClear(t, v, "confirmed", p)
			equal(t, "the workloads", len(v.Workloads), 1)
		})
	})
}

func TestTheGuardIsNeverWhyADrainIsStuck(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		// stalled starts a drain whose replacement has no place, and returns once the pod is detached.
		stalled := func(t *testing.T, flags ...string) (*replica, tool, pod) {
			web := k.onNode1(t, "web", nil)
			k.kubectl(t, "cordon", node2)
			r := k.startGuard(t, "gentle,hold", flags...)
			d := startKubectl(t)
			await(t, "the pod to be detached", func() bool { return k.detached(t) == 1 })
			return r, d, web
		}
		for name, fail := range map[string]func(*testing.T, *replica){
			"it is dead": func(t *testing.T, r *replica) { r.stop(t, syscall.SIGKILL) },
			"it hangs":   func(t *testing.T, r *replica) { r.signal(t, syscall.SIGSTOP) },
			"it is uninstalled": func(t *testing.T, _ *replica) {
				k.kubectl(t, "delete", "validatingwebhookconfiguration", "allclear-guard")
			},
			"it is switched off": func(t *testing.T, _ *replica) {
				k.kubectl(t, "annotate", "node", node1, "allclear.io/guard=off")
			},
		} {
			k.runCleared(t, name, func(t *testing.T) {
				r, d, web := stalled(t)
				fail(t, r)
				d.goesOnAfter(t, web)
				k.awaitGuardPods(t, node1, 0)
				k.kubectl(t, "annotate", "node", node1, "allclear.io/guard-")
			})
		}
		k.runCleared(t, "its patience ends", func(t *testing.T) {
			r, d, web := stalled(t, "--guard-patience=4s")
			d.goesOnAfter(t, web)
			mentions(t, harmKinds(r.completes(t, node1, 1).verdict), "guard-gave-way")
			mentions(t, r.stderr.String(), "gave-way")
		})
		k.runCleared(t, "the tool gives up and reopens the node", func(t *testing.T) {
			r, d, web := stalled(t)
			d.isTold(t, "cannot be scheduled")
			d.signal(t, syscall.SIGKILL)
			k.kubectl(t, "uncordon", node1)
			k.awaitOwned(t, web)
			equal(t, "the state", r.drains(t, node1)[0].State, "cancelled")
		})
		k.runCleared(t, "only the API server is answered, and only of the chosen nodes", func(t *testing.T) {
			homeless := append(newReplica(allclear{}, 0, guardFlags("hold", guardAddress)...).flags, "-n", "nosuch")
			mentions(t, newAllclear(t).run(t, exitError, homeless...).stderr.String(), `"nosuch" not found`)
			k.kubectl(t, "label", "node", node2, "pool=trial")
			r := k.startGuard(t, "gentle,hold", "--guard-nodes=pool=trial")
			equal(t, "the guard's pods in the pool", len(k.guardPods(t, node2)), 1)
			equal(t, "those outside it", len(k.guardPods(t, node1)), 0)
			k.kubectl(t, "cordon", node2)
			review := `{"request":{"uid":"1","namespace":"guard","name":"allclear-guard.` + node2 + `","subResource":"eviction","object":{}}}`
			equal(t, "a stranger's answer", postUnverified(t, "https://"+guardAddress+"/", review), http.StatusNotFound)
			hook, err := k.api.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(t.Context(), "allclear-guard", metav1.GetOptions{})
			must(t, err)
			padded := strings.Repeat(" ", 1<<20) + review
			equal(t, "the answer to a large request", postUnverified(t, *hook.Webhooks[0].ClientConfig.URL, padded), http.StatusRequestEntityTooLarge)
			equal(t, "the drains", len(r.drains(t, node2)), 0)

			job, _ := k.startJob(t, "report")
			startKubectl(t).goesOnAfter(t, job)
		})
	}, "NODES=2")
}

func TestOwnGentleDrainBesideTheGuard(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		for _, shared := range []bool{true, false} {
			k.runCleared(t, map[bool]string{true: "through the service", false: "with a store of its own"}[shared], func(t *testing.T) {
				web := k.onNode1(t, "web", nil, serving)
				traffic := k.sendTraffic(t, "web")
				a := k.startGuard(t, "gentle,hold", "--allow-drain").user
				if !shared {
					a = newAllclear(t)
				}
				v := a.drain(t, target1, "--gentle").ends(t, exitComplete)
				requireClear(t, v, "confirmed", web)
				equal(t, "the harm", harmKinds(v), "")
				equal(t, "the requests lost", traffic.lost.Load(), 0)
			})
		}
	}, "NODES=2")
}

func postUnverified(t *testing.T, address, body string) int {
	t.Helper()
	client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}} //nolint:gosec // a stranger has no authority to check
	response, err := client.Post(address, "application/json", strings.NewReader(body))
	must(t, err)
	must(t, response.Body.Close())
	return response.StatusCode
}

func TestTheGuardHoldsForAVolumeUntilItLosesItsStore(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		_, nodes := k.playPool(t, 2)
		k.makeGuardNamespace(t)
		k.kubectl(t, "create", "serviceaccount", "default", "-n", guardNamespace)
		const natsAddress = "127.0.0.1:14999"
		hearCompletions(t, startOutsideNATS(t, natsAddress))
		store := newRelay(t, natsAddress)
		login := []string{"--nats=" + store.address, "--nats-user=allclear", "--nats-password=" + deployPassword}
		startService(t, append(guardFlags("hold", guardAddress), login...)...)
		heldByVolume := func(claim, node string) tool {
			db := k.playReadyPod(t, claim, node, k.playVolume(t, claim, node))
			d := tool{kubectlDrain(t, node)}
			k.playEviction(t, db)
			d.isTold(t, "pv-"+claim)
			return d
		}

		d := heldByVolume("first", nodes[0])
		k.playDetach(t, "first", nodes[0])
		d.exits(t, 0)

		d = heldByVolume("second", nodes[1])
		store.cut()
		d.isTold(t, "cannot read this node's drain")
		d.exits(t, 0)
		equal(t, "the guard's pods", len(k.guardPods(t, nodes[1])), 0)
	}, "NODES=0")
}
