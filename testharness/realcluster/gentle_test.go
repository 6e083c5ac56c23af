//go:build realcluster

package realcluster

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// mix is an ordinary node's workloads.
type mix struct {
	web, db, resolver, job, marked pod
	finishJob                      func()
	traffic                        *traffic
}

func (k cluster) startMix(t *testing.T) (m mix) {
	t.Helper()
	m.job, m.finishJob = k.startJob(t, "report")
	m.web = k.onNode1(t, "web", nil, serving)
	m.db = k.onNode1(t, "db", func(spec *appsv1.DeploymentSpec) { spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType })
	m.resolver = k.onNode1(t, "resolver", nil, annotated("allclear.io/drain-order", "1"))
	m.marked = k.onNode1(t, "marked", nil, annotated("karpenter.sh/do-not-disrupt", "true"))
	m.traffic = k.sendTraffic(t, "web")
	return m
}

func askedAt(t *testing.T, p pod) time.Time {
	t.Helper()
	info, err := os.Stat(p.file("asked"))
	must(t, err)
	return info.ModTime()
}

// labelledAt returns when allclear last changed the first node, to the second.
func (k cluster) labelledAt(t *testing.T) time.Time {
	t.Helper()
	for _, entry := range k.node(t, node1).ManagedFields {
		if entry.Manager == "allclear" {
			return entry.Time.Time
		}
	}
	t.Fatal("allclear has not changed the node")
	return time.Time{}
}

func (m mix) log(t *testing.T) {
	t.Helper()
	t.Logf("lost %d of %d requests; the Job was cut off: %t; the resolver was asked to stop %s after the database's exit",
		m.traffic.lost.Load(), m.traffic.sent.Load(), m.job.asked(), askedAt(t, m.resolver).Sub(m.db.lastSign(t)).Round(100*time.Millisecond))
}

func TestGentleDrainHurtsNobody(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		m := k.startMix(t)
		specs := func() string {
			return k.kubectl(t, "get", "deployments", "-o", "jsonpath={.items[*].metadata.generation} {.items[*].spec}")
		}
		before := specs()
		k.applyShippedRoles(t)
		mentions(t, newAllclear(t, k.account(t, "plain", "allclear")).run(t, exitError, "drain", target1, "--gentle").stderr.String(), "patch pods", "--gentle")
		k.requireUnchanged(t, m.web, m.db)

		a := newAllclear(t, k.underRoles(t, "allclear", "allclear-gentle", "allclear-node-check"))
		mentions(t, a.run(t, 0, "check", target1).stdout.String(), "Deployment shop/web with no ready replica; --gentle would start", "cut off", "do-not-disrupt", "outlast")
		mentions(t, a.run(t, exitOpen, "check", target1, "--gentle").stdout.String(), "never does by itself",
			"wave 1: would stop shop/"+m.web.name+" once its replacement", "wave 2: would stop shop/resolver", "would wait for shop/report", "Recreate", "replacements fit")

		k.kubectl(t, "label", "node", node1, corev1.LabelNodeExcludeBalancers+"=false")
		d := a.drain(t, target1, "--gentle", "--exclude-from-load-balancers", "--load-balancer-delay", "3s")
		d.reports(t, m.web.uid, "stopped")
		mentions(t, d.stderr.String(), "load balancers get 3s")
		d.explains(t, "DoNotDisrupt", "karpenter.sh/do-not-disrupt=true")
		d.blockedBy(t, "JobRunning")
		d.blockedBy(t, "DrainOrder")
		k.requireUntouched(t, m.job, m.marked, m.resolver)
		mentions(t, k.kubectl(t, "describe", "pod", m.job.name), "AllclearWaiting", "left to finish")
		m.finishJob()
		k.kubectl(t, "annotate", "pod", m.marked.name, "karpenter.sh/do-not-disrupt-")
		v := d.ends(t, exitComplete)
		requireClear(t, v, "confirmed", m.web, m.db, m.resolver, m.job, m.marked)

		m.log(t)
		equal(t, "the requests lost", m.traffic.lost.Load(), 0)
		if early := 3*time.Second - askedAt(t, m.db).Sub(k.labelledAt(t)); early > 0 {
			t.Errorf("the database was evicted %s before the load balancers had had their time", early)
		}
		k.kubectl(t, "wait", "--for=condition=Complete", "job/report")
		for _, earlier := range []pod{m.web, m.db, m.job, m.marked} {
			earlier.endedBefore(t, askedAt(t, m.resolver))
		}
		equal(t, "the Deployments", specs(), before)
		equal(t, "the harm", len(v.Harm), 1)
		mentions(t, v.Harm[0].Message, "shop/db", "Recreate")
		mentions(t, k.kubectl(t, "events", "--for", "pod/"+m.web.name), "AllclearReplacing")
		mentions(t, k.kubectl(t, "events", "--for", "pod/"+m.db.name), "AllclearHarmed", "no ready replica")
		mentions(t, k.node(t, node1).Labels[corev1.LabelNodeExcludeBalancers], "true")
		a.run(t, 0, "restore", target1)
		equal(t, "the label", k.node(t, node1).Labels[corev1.LabelNodeExcludeBalancers], "false")
		a.record(t, "gentle", v)
	}, "NODES=2")
}

func TestKubectlHurtsTheSameMix(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		m, a := k.startMix(t), newAllclear(t)
		for i := range 60 { // so that the search for a ready replica needs a second page
			_, err := k.api.CoreV1().Pods(namespace).Create(t.Context(), &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bystander-", i)},
				Spec:       corev1.PodSpec{SchedulerName: "none", Containers: []corev1.Container{{Name: "main", Image: "none"}}},
			}, metav1.CreateOptions{})
			must(t, err)
		}
		watcher := a.wait(t, target1)
		watcher.reports(t, m.web.uid, "running")
		kubectlDrain(t, node1).exits(t, 0)
		v := watcher.ends(t, exitComplete)
		k.awaitPod(t, "web", node2)
		m.log(t)
		equal(t, "whether requests were lost", m.traffic.lost.Load() > 0, true)
		var harm []string
		for _, h := range v.Harm {
			harm = append(harm, h.Kind+" "+h.Owner)
		}
		mentions(t, strings.Join(harm, ", "), "job-cut-off Job shop/report", "no-ready-replica Deployment shop/web")
		mentions(t, a.run(t, 0, "list", "--harmed", "-n", namespace).stdout.String(), v.ID, "kubectl, watched by")
		mentions(t, a.run(t, 0, "report", "--group-by", "namespace").stdout.String(), "job-cut-off: Job shop/report", "NAMESPACE")
	}, "NODES=2")
}

func TestGentleDrainPutsPodsBack(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		web := k.onNode1(t, "web", nil)
		k.kubectl(t, "cordon", node2) // so that the replacement has no place
		abandon := func(a allclear) {
			d := a.drain(t, target1, "--gentle")
			d.explains(t, "ReplacementNotReady", "cannot be scheduled")
			await(t, "the pod to be detached", func() bool { return k.detached(t) == 1 })
			d.signal(t, os.Kill)
			await(t, "the command to die", d.exited)
			equal(t, "the detached pods", k.detached(t), 1)
		}

		a := newAllclear(t)
		abandon(a)
		mentions(t, newAllclear(t).run(t, 0, "check", target1).stdout.String(), web.name, "allclear restore")
		owner := newAllclear(t).drain(t, "deployment/web", "-n", namespace)
		owner.user.flags = append(owner.user.flags, "-n", namespace)
		owner.reports(t, web.uid, "running")
		owner.user.run(t, 0, "restore", "deployment/web")
		mentions(t, newAllclear(t).run(t, 0, "restore", target1).stderr.String(), "put back")
		k.awaitOwned(t, web)

		newAllclear(t).drain(t, target1, "--gentle", "--timeout", outOfTime).ends(t, exitTimedOut)
		k.awaitOwned(t, web)

		abandon(a)
		newAllclear(t).serve(t, "--allow-drain")
		k.awaitOwned(t, web)

		k.kubectl(t, "uncordon", node2)
		requireClear(t, a.drain(t, target1, "--gentle").ends(t, exitComplete), "confirmed", web)
		k.awaitPod(t, "web", node2)
	}, "NODES=2")
}

func TestGentleDrainAmongOtherControllers(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		run := func(name string, body func(t *testing.T)) {
			t.Run(name, body)
			k.clear(t)
		}
		run("a budget that wants a spare, under an autoscaler", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.protect(t, "web")
			k.kubectl(t, "autoscale", "deployment/web", "--min=1", "--max=1")
			a := newAllclear(t)
			mentions(t, a.run(t, exitOpen, "check", target1).stdout.String(), "--gentle frees it")
			a.run(t, 0, "check", target1, "--gentle")
			requireClear(t, a.drain(t, target1, "--gentle").ends(t, exitComplete), "confirmed", web)
			equal(t, "the pods", len(k.pods(t, "app=web")), 1)
		})
		run("a budget that asks first, and then a deleted Deployment", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.kubectl(t, "create", "pdb", "never", "--selector=app=web", "--max-unavailable=0")
			k.kubectl(t, "cordon", node2)
			a := newAllclear(t)
			d := a.drain(t, target1, "--gentle")
			d.explains(t, "DisruptionBudget", "ask first")
			equal(t, "the detached pods", k.detached(t), 0)
			k.kubectl(t, "delete", "pdb", "never")
			d.explains(t, "ReplacementNotReady", "cannot be scheduled")
			mentions(t, a.run(t, exitOpen, "check", target1, "--gentle").stdout.String(), "cannot be scheduled", "allclear restore puts it back")
			k.requireUntouched(t, web)
			k.kubectl(t, "delete", "deployment", "web")
			requireClear(t, d.ends(t, exitComplete), "confirmed", web)
		})
		run("a pod that stays unready, and one that recovers while its eviction is on the way", func(t *testing.T) {
			web, broken := k.onNode1(t, "web", nil, sickening), k.onNode1(t, "broken", nil, sickening)
			k.setSick(t, web, true)
			k.setSick(t, broken, true)
			var arrived atomic.Bool
			recovered := make(chan struct{})
			slowed := k.through(t, func(proxy *httputil.ReverseProxy) {
				onRequest(proxy, func(r *http.Request) {
					if strings.HasSuffix(r.URL.Path, web.name+"/eviction") {
						arrived.Store(true)
						<-recovered
					}
				})
			})
			k.kubectl(t, "cordon", node2)
			d := newAllclear(t, slowed).drain(t, target1, "--gentle")
			await(t, "the eviction to be sent", arrived.Load)
			k.setSick(t, web, false)
			close(recovered)
			d.explains(t, "ReplacementNotReady", "cannot be scheduled")
			await(t, "the unready pod to stop", broken.gone)
			k.requireUntouched(t, web)
			k.kubectl(t, "uncordon", node2)
			requireClear(t, d.ends(t, exitComplete), "confirmed", web, broken)
		})
		run("a rollout in progress, and a pod that a rule skips", func(t *testing.T) {
			web, cache := k.onNode1(t, "web", nil, serving), k.startPod(t, "cache")
			counts, rules := k.sendTraffic(t, "web"), rigPath("rules.yaml")
			must(t, os.WriteFile(rules, []byte("rules: [{selector: app=cache, drain: skip}]"), 0o644))
			k.kubectl(t, "cordon", node1)
			k.kubectl(t, "set", "env", "deployment/web", "VERSION=2")
			v := newAllclear(t).drain(t, target1, "--gentle", "--rules", rules).ends(t, exitComplete)
			requireClear(t, v, "confirmed", web)
			equal(t, "the status of the cache", v.workload(cache.uid).Status, "ignored")
			k.kubectl(t, "rollout", "status", "deployment/web")
			equal(t, "the requests lost", counts.lost.Load(), 0)
		})
	}, "NODES=2")
}

func TestTwoGentleDrainsAtOnce(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		const node3 = "node-3.example.test"
		k.kubectl(t, "cordon", node3)
		first := k.onNode1(t, "web", nil, serving, func(p *corev1.PodTemplateSpec) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector("web")}},
			}}
		})
		k.kubectl(t, "scale", "deployment/web", "--replicas=2")
		second, counts := k.awaitPod(t, "web", node2), k.sendTraffic(t, "web")
		k.kubectl(t, "uncordon", node3)
		one, two := newAllclear(t).drain(t, target1, "--gentle"), newAllclear(t).drain(t, target2, "--gentle")
		requireClear(t, one.ends(t, exitComplete), "confirmed", first)
		requireClear(t, two.ends(t, exitComplete), "confirmed", second)
		equal(t, "the requests lost", counts.lost.Load(), 0)
	}, "NODES=3")
}
