//go:build realcluster

package realcluster

import (
	"os"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stall starts a gentle drain whose replacements have no place, and returns once a pod is detached.
func (k cluster) stall(t *testing.T, a allclear) drain {
	t.Helper()
	k.kubectl(t, "cordon", node2)
	d := a.drain(t, target1, "--gentle")
	d.explains(t, "ReplacementNotReady", "cannot be scheduled")
	return d
}

func (k cluster) runCleared(t *testing.T, name string, body func(t *testing.T)) {
	t.Run(name, body)
	k.kubectl(t, "delete", "services,jobs", "--all")
	k.clear(t)
}

func TestAChangeDuringAReplacement(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.runCleared(t, "its Deployment owns it, and takes it along past its budget", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.protect(t, "web")
			d := k.stall(t, newAllclear(t))
			equal(t, "its controller", metav1.GetControllerOf(k.record(t, web)).Kind, "Deployment")
			d.signal(t, os.Kill)
			k.kubectl(t, "delete", "deployment", "web")
			await(t, "the pod to stop", web.gone)
		})
		k.runCleared(t, "two replicas are scaled to one", func(t *testing.T) {
			k.onNode1(t, "web", nil)
			k.kubectl(t, "cordon", node2)
			k.kubectl(t, "scale", "deployment/web", "--replicas=2")
			both := k.awaitPods(t, "web", 2)
			d := k.stall(t, newAllclear(t))
			k.kubectl(t, "scale", "deployment/web", "--replicas=1")
			await(t, "one to be scaled away", func() bool { return both[0].gone() || both[1].gone() })
			k.kubectl(t, "uncordon", node2)
			v := d.ends(t, exitComplete)
			requireClear(t, v, "confirmed", both...)
			equal(t, "the harm", len(v.Harm), 0)
		})
		k.runCleared(t, "a selector on its hash still finds it", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			onHash := "--pod-selector=pod-template-hash=" + k.record(t, web).Labels["pod-template-hash"]
			newAllclear(t).run(t, 0, "check", target1, "--gentle", onHash)
			k.stall(t, newAllclear(t))
			waiter := newAllclear(t).wait(t, target1, onHash)
			await(t, "the waiter to find the pod", func() bool { return strings.Contains(waiter.stderr.String(), web.name+" Running") })
		})
		k.runCleared(t, "a quota has room for one spare at a time", func(t *testing.T) {
			first, second := k.onNode1(t, "first", nil, serving), k.onNode1(t, "second", nil, serving)
			k.kubectl(t, "create", "quota", "tight", "--hard=pods=3")
			k.kubectl(t, "wait", "quota/tight", "--for=jsonpath={.status.used.pods}=2")
			v := newAllclear(t).drain(t, target1, "--gentle").ends(t, exitComplete)
			requireClear(t, v, "confirmed", first, second)
			equal(t, "the harm", len(v.Harm), 0)
		})
		k.runCleared(t, "it is scaled to zero, which is no harm", func(t *testing.T) {
			k.onNode1(t, "web", nil)
			d := k.stall(t, newAllclear(t))
			k.kubectl(t, "scale", "deployment/web", "--replicas=0")
			equal(t, "the harm", len(d.ends(t, exitComplete).Harm), 0)
		})
		k.runCleared(t, "its marks change", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			d := k.stall(t, newAllclear(t))
			d.explains(t, "ReplacementNotReady", "allclear.io/drain=evict")
			k.kubectl(t, "annotate", "pod", web.name, "allclear.io/drain=wait")
			k.awaitOwned(t, web)
			k.kubectl(t, "annotate", "pod", web.name, "allclear.io/drain-")
			await(t, "the pod to be detached again", func() bool { return k.detached(t) == 1 })
			k.kubectl(t, "annotate", "pod", web.name, "allclear.io/drain=evict")
			mentions(t, d.ends(t, exitComplete).Harm[0].Message, "asks for its eviction")
		})
		k.runCleared(t, "the last release detached it, or put it back", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.protect(t, "web")
			older := newAllclear(t).from(secondRelease)

			k.stall(t, newAllclear(t)).signal(t, os.Kill)
			older.run(t, 0, "restore", target1)
			newAllclear(t).run(t, 0, "restore", target1)
			k.awaitOwned(t, web)

			k.stall(t, older).signal(t, os.Kill)
			k.kubectl(t, "delete", "deployment", "web", "--cascade=foreground")
			newAllclear(t).run(t, 0, "restore", target1)
			await(t, "the pod to stop", web.gone)
		})
	}, "NODES=2")
}

func TestAReplacementThatCannotHelp(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		// evictsAtOnce requires the same reason and harm in the plan and in the verdict.
		evictsAtOnce := func(t *testing.T, web pod, why string) {
			a := newAllclear(t)
			mentions(t, a.run(t, 0, "check", target1, "--gentle").stdout.String(), "no ready replica; not replaced first", why)
			v := a.drain(t, target1, "--gentle").ends(t, exitComplete)
			requireClear(t, v, "confirmed", web)
			mentions(t, v.Harm[0].Message, why)
			equal(t, "whether it was detached", strings.Contains(string(a.history(t, v)), `"kind":"detach"`), false)
		}
		k.runCleared(t, "a Service selects on its hash", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.kubectl(t, "expose", "pod", web.name, "--port=80", "--name=exposed")
			k.applyShippedRoles(t)
			k.kubectl(t, "create", "clusterrole", "patch-pods", "--verb=patch", "--resource=pods")
			k.accountWithout(t, "list", "services") // the three lists share a rule
			olderRole := newAllclear(t, k.account(t, "older", "no-list-services", "patch-pods"))
			mentions(t, olderRole.run(t, 0, "check", target1, "--gentle").stdout.String(), "right to list services, networkpolicies, resourcequotas")
			evictsAtOnce(t, web, "Service exposed")
		})
		k.runCleared(t, "its quota is full", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.kubectl(t, "create", "quota", "one", "--hard=pods=1")
			await(t, "the quota to be counted", func() bool { return strings.Contains(k.kubectl(t, "get", "quota"), "1/1") })
			evictsAtOnce(t, web, "ResourceQuota one")
		})
		k.runCleared(t, "it repels itself over the zone", func(t *testing.T) {
			k.kubectl(t, "label", "nodes", "--all", "zone=a")
			web := k.onNode1(t, "web", nil, func(p *corev1.PodTemplateSpec) {
				p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: "zone", LabelSelector: selector("web")}},
				}}
			})
			evictsAtOnce(t, web, "anti-affinity")
			k.awaitPod(t, "web", node2)
		})
		k.runCleared(t, "its budget needs more than a spare, and a Job cannot start", func(t *testing.T) {
			web := k.onNode1(t, "web", nil)
			k.kubectl(t, "create", "pdb", "two", "--selector=app=web", "--min-available=2")
			k.kubectl(t, "cordon", node2)
			k.kubectl(t, "create", "job", "broken", "--image=rig.test/missing:1")
			await(t, "the Job to fail to start", func() bool { return strings.Contains(k.kubectl(t, "get", "pods"), "Image") })
			k.kubectl(t, "uncordon", node2)
			a := newAllclear(t)
			mentions(t, a.run(t, exitOpen, "check", target1, "--gentle").stdout.String(), "blocks: DisruptionBudget", "blocks: JobRunning")
			mentions(t, a.run(t, 0, "drain", target1, "--gentle", "--dry-run").stdout.String(), "would wait for shop/broken")
			d := a.drain(t, target1, "--gentle")
			d.explains(t, "DisruptionBudget", "even a spare replica would not free it")
			d.explains(t, "JobRunning", "image cannot be pulled")
			k.requireUntouched(t, web)
			equal(t, "the detached pods", k.detached(t), 0)
		})
	}, "NODES=2")
}

type survival struct{ Kind, Namespace, Name, Outcome, Reason, Remedy string }

func outcomes(rows []survival) string {
	var all []string
	for _, row := range rows {
		all = append(all, row.Outcome+" "+row.Kind+" "+row.Name)
	}
	return strings.Join(all, ", ")
}

func TestCheckOfApplicationsAndRolls(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		apart := func(p *corev1.PodTemplateSpec) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: selector("pair")}},
			}}
		}
		k.onNode1(t, "pair", func(spec *appsv1.DeploymentSpec) { spec.Replicas = new(int32(2)) }, apart)
		k.kubectl(t, "rollout", "status", "deployment/pair")
		a := newAllclear(t)
		a.run(t, 0, "check", target1, target2, "--restore")
		a.run(t, exitOpen, "check", target1, target2)
		k.kubectl(t, "cordon", node2)
		mentions(t, a.run(t, exitOpen, "check", target1, "--max-down", "1").stdout.String(), "--max-down allows 1")

		k.onNode1(t, "single", nil)
		k.startJob(t, "report")
		k.createStatefulSet(t, "db")
		k.kubectl(t, "rollout", "status", "statefulset/db")
		k.protect(t, "db")
		k.applyShippedRoles(t)
		k.kubectl(t, "create", "serviceaccount", "team")
		k.kubectl(t, "create", "rolebinding", "team", "--clusterrole=allclear-check", "--serviceaccount="+namespace+":team")
		team := []string{"check", "-n", namespace, "--as", "system:serviceaccount:" + namespace + ":team"}

		const plain = "blocks StatefulSet db, cut-off Job report, outage Deployment single, unharmed Deployment pair"
		rows := printedJSON[[]survival](t, a, exitOpen, "check", "-A")
		equal(t, "the outcomes", outcomes(rows), plain)
		mentions(t, rows[2].Remedy, "--gentle")
		equal(t, "the team's outcomes", outcomes(printedJSON[[]survival](t, a, exitOpen, team...)), plain)
		mentions(t, a.run(t, exitOpen, team...).stderr.String(), "rights to list nodes")

		k.kubectl(t, "delete", "pdb,statefulset", "--all")
		await(t, "the StatefulSet's pod to go", func() bool { return len(k.pods(t, "app=db")) == 0 })
		const gentle = "waits Job report, unharmed Deployment pair, unharmed Deployment single"
		equal(t, "the gentle outcomes", outcomes(printedJSON[[]survival](t, a, 0, append(team, "--gentle")...)), gentle)
		equal(t, "the same through a service", outcomes(printedJSON[[]survival](t, newAllclear(t).serve(t), 0, "check", "-A", "--gentle")), gentle)
	}, "NODES=2")
}
