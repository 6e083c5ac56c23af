package kubernetes

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// mark is what a node shows of another tool's drain.
type mark struct {
	tool string
	// drains is set when the mark says more than a cordon does, and tainted when it keeps pods off by itself.
	drains, tainted bool
}

var drainTaints = map[string]string{
	"karpenter.sh/disrupted":         "karpenter",
	"ToBeDeletedByClusterAutoscaler": "cluster-autoscaler",
	"medik8s.io/drain":               "medik8s",
}

func drainMark(node *corev1.Node) mark {
	for _, taint := range node.Spec.Taints {
		tool := drainTaints[taint.Key]
		if strings.HasPrefix(taint.Key, "aws-node-termination-handler/") {
			tool = "aws-node-termination-handler"
		}
		if tool != "" && taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return mark{tool: tool, drains: true, tainted: true}
		}
	}
	if !node.Spec.Unschedulable {
		return mark{}
	}
	if _, rebooting := node.Annotations["weave.works/kured-reboot-in-progress"]; rebooting {
		return mark{tool: "kured", drains: true}
	}
	found := mark{tool: cordonedBy(node)}
	for _, condition := range node.Status.Conditions {
		found.drains = found.drains ||
			condition.Type == conditionInProgress && condition.Status == corev1.ConditionTrue && condition.Reason != conditionReason
	}
	return found
}

// cordonedBy goes by the field's manager, which is usually the name of the tool's binary.
func cordonedBy(node *corev1.Node) string {
	for _, entry := range node.ManagedFields {
		if !setBy(&node.ObjectMeta, entry.Manager, "spec", "unschedulable") {
			continue
		}
		_, machine := node.Annotations["cluster.x-k8s.io/machine"]
		switch manager := entry.Manager; {
		case strings.HasPrefix(manager, "kubectl"):
			return "kubectl"
		case machine && (manager == "manager" || strings.Contains(manager, "capi") || strings.Contains(manager, "cluster-api")):
			return "cluster-api"
		default:
			return manager
		}
	}
	return ""
}
