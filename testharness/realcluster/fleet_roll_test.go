//go:build realcluster

package realcluster

import (
	"math"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func isServing(p *corev1.Pod) bool {
	return p.DeletionTimestamp == nil && slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// watchServing follows every change to an app's pods. Its result gives the fewest that served since.
func (k cluster) watchServing(t *testing.T, app string) (fewest func() int) {
	t.Helper()
	pods := k.api.CoreV1().Pods(namespace)
	list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	must(t, err)
	serving := map[types.UID]bool{}
	see := func(p *corev1.Pod) {
		if delete(serving, p.UID); isServing(p) {
			serving[p.UID] = true
		}
	}
	for _, p := range list.Items {
		see(&p)
	}
	changes, err := pods.Watch(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app, ResourceVersion: list.ResourceVersion})
	must(t, err)
	result := make(chan int, 1)
	go func() {
		least := math.MaxInt
		for change := range changes.ResultChan() {
			if p, ok := change.Object.(*corev1.Pod); ok {
				see(p)
				least = min(least, len(serving))
			}
		}
		result <- least
	}()
	return func() int {
		changes.Stop()
		return <-result
	}
}

func TestFleetRoll(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		// Both replicas start on the first node, so that the budget has to hold one back.
		k.kubectl(t, "cordon", node2)
		k.createDeployment(t, "web")
		k.kubectl(t, "scale", "deployment/web", "--replicas=2")
		k.createStatefulSet(t, "db")
		k.createDaemonSet(t, "shipper")
		first := append(k.awaitPods(t, "web", 2), k.awaitPod(t, "db", node1), k.awaitPod(t, "shipper", node1))
		k.awaitPod(t, "shipper", node2)
		k.protect(t, "web")
		await(t, "the budget to allow one", func() bool {
			return k.kubectl(t, "get", "pdb", "web-budget", "-o", "jsonpath={.status.disruptionsAllowed}") == "1"
		})
		k.kubectl(t, "uncordon", node2)
		k.kubectl(t, "label", "nodes", "--all", "pool=web")
		fewest, a := k.watchServing(t, "web"), newAllclear(t)

		verdicts := a.run(t, exitComplete, "drain", "-l", "pool=web", "--evict-daemonsets", "--restore", "-o", "json",
			"--pre-drain", findsLife, "--post-drain", "! "+findsLife).verdicts(t, 2)

		equal(t, "the fewest replicas that served", fewest(), 1)
		for _, p := range first {
			p.endedBefore(t, verdicts[0].EndedAt)
		}
		for i, node := range []string{node1, node2} {
			v := verdicts[i]
			equal(t, "the target", v.Target.Name, node)
			equal(t, "the evidence", v.Evidence, "confirmed")
			equal(t, "the number of workloads", len(v.Workloads), 4)
			equal(t, "whether "+node+" is closed", k.cordoned(t, node) || k.keepsDaemonsAway(t, node), false)
			history := a.timeline(t, v)
			requireCovered(t, "the steps", v, history.Steps)
			requireCovered(t, "the holds", v, history.heldBy(""))
			mentions(t, a.run(t, 0, "history", v.ID).stdout.String(), "shop/web-budget", "db-0", "post-drain")
		}

		audit := func(t *testing.T, user allclear) {
			listed := printedJSON[[]verdict](t, user, 0, "list")
			if len(listed) != 2 || listed[0].ID != verdicts[1].ID || listed[1].ID != verdicts[0].ID {
				t.Errorf("list gives %+v, want the two drains, newest first", listed)
			}
			report := printedJSON[struct{ Outcomes map[string]int }](t, user, 0, "report")
			equal(t, "the complete drains", report.Outcomes["complete"], 2)
			mentions(t, user.run(t, 0, "report").stdout.String(), "shop/web-budget")
		}
		t.Run("audit", func(t *testing.T) { audit(t, a) })
		t.Run("audit through a service", func(t *testing.T) { audit(t, a.serve(t)) })
	}, "NODES=2")
}

func TestFleetUnschedulableReplacement(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		k.kubectl(t, "cordon", node2)
		k.createDeployment(t, "web")
		old := k.awaitPod(t, "web", node1)
		d := newAllclear(t).drain(t, target1, "--wait-replacements")
		v := d.explains(t, "ReplacementNotReady", "cannot be scheduled")
		equal(t, "the state", v.State, "waiting")

		k.kubectl(t, "uncordon", node2)
		requireClear(t, d.ends(t, exitComplete), "confirmed", old)
		equal(t, "whether a replacement serves", slices.ContainsFunc(k.pods(t, "app=web"), func(p corev1.Pod) bool { return isServing(&p) }), true)
	}, "NODES=2")
}
