//go:build realcluster

package realcluster

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// playBudget gives an app a budget with the counts that its controller would report.
func (k cluster) playBudget(t *testing.T, name, app string, healthy, needed, expected int32) {
	t.Helper()
	budgets := k.api.PolicyV1().PodDisruptionBudgets(namespace)
	budget, err := budgets.Create(t.Context(), &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector(app)},
	}, metav1.CreateOptions{})
	must(t, err)
	budget.Status = policyv1.PodDisruptionBudgetStatus{
		ObservedGeneration: budget.Generation, DisruptionsAllowed: max(healthy-needed, 0),
		CurrentHealthy: healthy, DesiredHealthy: needed, ExpectedPods: expected,
	}
	_, err = budgets.UpdateStatus(t.Context(), budget, metav1.UpdateOptions{})
	must(t, err)
}

func TestFleetCheck(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		a := newAllclear(t)
		nodeWith := func(t *testing.T, app string, options ...podOption) string {
			node := k.playOneNode(t)
			k.playReadyPod(t, app, node, append(options, ownedBy(app))...)
			return node
		}

		t.Run("a budget that allows nothing now", func(t *testing.T) {
			node := nodeWith(t, "short")
			k.playBudget(t, "short", "short", 2, 2, 3)
			found := a.forecast(t, exitOpen, node).finds(t, "blocks", "DisruptionBudget", "2 of 3", "become healthy")
			equal(t, "the workload", found.Workload, "shop/short")
			equal(t, "the subject", found.Subject, "shop/short")
			mentions(t, a.run(t, exitOpen, "check", node).stdout.String(), "shop/short", "2 of 3")
			a.forecast(t, 0, node, "--disable-eviction")
		})

		t.Run("a budget that can never allow", func(t *testing.T) {
			node := nodeWith(t, "single")
			k.playBudget(t, "single", "single", 1, 1, 1)
			a.forecast(t, exitOpen, node).finds(t, "blocks", "DisruptionBudget", "waiting cannot help")
		})

		t.Run("budgets that overlap", func(t *testing.T) {
			node := nodeWith(t, "twice")
			k.playBudget(t, "one", "twice", 3, 2, 3)
			underOne := a.forecast(t, 0, node)
			equal(t, "whether one budget is named", slices.ContainsFunc(underOne.Findings, func(f finding) bool { return f.Reason == "DisruptionBudget" }), false)
			k.playBudget(t, "other", "twice", 3, 2, 3)
			a.forecast(t, exitOpen, node).finds(t, "blocks", "DisruptionBudget", "overlap", "shop/one", "shop/other")
		})

		t.Run("an unmanaged pod", func(t *testing.T) {
			node := k.playOneNode(t)
			k.playReadyPod(t, "bare", node)
			a.forecast(t, exitOpen, node).finds(t, "refuses", "Protected", "--force")
			a.forecast(t, 0, node, "--force")
		})

		t.Run("local data", func(t *testing.T) {
			node := nodeWith(t, "cache", withVolume(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}))
			a.forecast(t, exitOpen, node).finds(t, "refuses", "Protected", "--delete-emptydir-data")
			a.forecast(t, 0, node, "--delete-emptydir-data")
		})

		t.Run("a pod that will come back", func(t *testing.T) {
			node := nodeWith(t, "sticky", func(p *corev1.PodTemplateSpec) {
				p.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
			})
			equal(t, "the workload", a.forecast(t, 0, node).finds(t, "warns", "Returning").Workload, "shop/sticky")
		})

		t.Run("an unreachable node", func(t *testing.T) {
			node := nodeWith(t, "stranded")
			k.playBoot(t, node, "first", corev1.ConditionUnknown)
			a.forecast(t, exitOpen, node).finds(t, "blocks", "NodeUnreachable", node)
		})

		t.Run("the longest time", func(t *testing.T) {
			node := nodeWith(t, "quick", grace(10))
			k.playReadyPod(t, "lengthy", node, ownedBy("lengthy"), grace(45))
			equal(t, "the longest", a.forecast(t, 0, node).Longest, "45s")
			equal(t, "the longest under flags", a.forecast(t, 0, node, "--grace-period", "20", "--settle", "5s").Longest, "25s")
		})

		t.Run("one node of a pool blocks, and nothing changes", func(t *testing.T) {
			pool, nodes := k.playPool(t, 2)
			loose, hooks := k.playReadyPod(t, "loose", nodes[0]), newHookLog(t)
			revisions := func() string {
				return k.node(t, nodes[0]).ResourceVersion + k.node(t, nodes[1]).ResourceVersion + k.record(t, loose).ResourceVersion
			}
			before := revisions()
			args := []string{"check", "-l", pool, "--pre-drain", hooks.writesName(), "--post-drain", hooks.writesName(), "--evict-daemonsets"}
			a.run(t, exitOpen, args...)
			a.run(t, 0, append(args, "--force")...)
			equal(t, "the revisions", revisions(), before)
			hooks.requireLines(t)
			equal(t, "the number of drains", len(printedJSON[[]verdict](t, a, 0, "list")), 0)
		})
	}, "NODES=0")
}
