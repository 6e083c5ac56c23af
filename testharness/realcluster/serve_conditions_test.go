//go:build realcluster

package realcluster

import (
	"fmt"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func (k cluster) setCondition(t *testing.T, node, kind, status, reason string) {
	t.Helper()
	_, err := k.api.CoreV1().Nodes().PatchStatus(t.Context(), node,
		fmt.Appendf(nil, `{"status":{"conditions":[{"type":%q,"status":%q,"reason":%q}]}}`, kind, status, reason))
	must(t, err)
}

// awaitConditions waits for the statuses of AllclearDrained, Drained and DrainInProgress.
func (k cluster) awaitConditions(t *testing.T, node string, want ...corev1.ConditionStatus) {
	t.Helper()
	await(t, fmt.Sprintf("the conditions of %s to be %v", node, want), func() bool {
		return k.condition(t, node, "AllclearDrained") == want[0] && k.condition(t, node, "Drained") == want[1] &&
			k.condition(t, node, "DrainInProgress") == want[2]
	})
}

func TestServeSharesNodeConditions(t *testing.T) {
	const yes, no = corev1.ConditionTrue, corev1.ConditionFalse
	onKubernetes(t, func(k cluster) {
		r := startService(t, "--node-conditions")

		t.Run("another tool's are left alone", func(t *testing.T) {
			node := k.playNode(t, "shared")
			p := k.playPod(t, node, node)
			k.setCondition(t, node, "Drained", "True", "OtherTool")
			k.setCondition(t, node, "DrainInProgress", "True", "OtherTool")
			k.kubectl(t, "cordon", node)
			k.awaitConditions(t, node, no, yes, yes)

			k.setCondition(t, node, "Drained", "False", "OtherTool")
			k.evict(t, p)
			k.playExit(t, p)
			k.awaitConditions(t, node, yes, no, yes)
			k.kubectl(t, "uncordon", node)
			k.awaitConditions(t, node, no, no, yes)
		})

		t.Run("another tool takes one over", func(t *testing.T) {
			node := k.playDisruptedNode(t)
			k.awaitConditions(t, node, yes, yes, no)
			k.setCondition(t, node, "Drained", "True", "OtherTool")
			k.kubectl(t, "taint", "node", node, karpenterTaint+"-")
			k.awaitConditions(t, node, no, yes, no)
		})

		t.Run("an earlier release marked the node", func(t *testing.T) {
			closed, reopened, rolledBack := k.playDisruptedNode(t), k.playNode(t, "reopened"), k.playNode(t, "rolled-back")
			k.awaitConditions(t, closed, yes, yes, no)
			r.stop(t, syscall.SIGTERM)
			k.kubectl(t, "patch", "node", closed, "--subresource=status", "-p", `{"status":{"conditions":[{"type":"AllclearDrained","$patch":"delete"}]}}`)
			k.awaitConditions(t, closed, "", yes, no)
			k.setCondition(t, reopened, "Drained", "True", "AllclearVerdict")
			k.setCondition(t, rolledBack, "Drained", "False", "AllclearVerdict")
			k.setCondition(t, rolledBack, "AllclearDrained", "True", "AllclearVerdict")

			r.launch(t)
			k.awaitConditions(t, closed, yes, yes, no)
			k.awaitConditions(t, reopened, no, no, no)
			k.awaitConditions(t, rolledBack, no, no, no)
			equal(t, "the number of drains", len(r.drains(t, closed)), 1)
		})
	}, "NODES=0")
}

func TestServeAsksTheKubeletAfterATimeAway(t *testing.T) {
	onKubernetes(t, func(k cluster) {
		r := startService(t)
		k.kubectl(t, "taint", "node", node1, karpenterTaint)
		r.completes(t, node1, 1)
		r.stop(t, syscall.SIGTERM)

		late := k.startPod(t, "late", held)
		k.kubectl(t, "delete", "pod", late.name, "--wait=false")
		await(t, "late to get SIGTERM", late.asked)
		k.forceDelete(t, late)
		r.launch(t).reports(t, node1, 2, late.uid, "stopping")
		late.release(t)
		late.endedBefore(t, r.completes(t, node1, 2).EndedAt)
	})
}
