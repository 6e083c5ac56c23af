package targets

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
)

// DescribeHost reduces a node to the facts that the log keeps.
func DescribeHost(node *corev1.Node) events.Host {
	host := events.Host{Name: node.Name, UID: string(node.UID), Rev: kubeapi.Revision(node.ResourceVersion), BootID: node.Status.NodeInfo.BootID}
	// A node that reports itself not ready is still heard from.
	host.Unreachable = Readiness(node).Status == corev1.ConditionUnknown
	if ready := Readiness(node); ready.Status == corev1.ConditionTrue {
		host.ReadySince = ready.LastTransitionTime.UTC()
	}
	for _, taint := range node.Spec.Taints {
		host.Fenced = host.Fenced || taint.Key == corev1.TaintNodeOutOfService
	}
	return host
}

// Readiness returns the node's Ready condition, which is empty if it has none.
func Readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

const (
	// ConditionInProgress is a node condition that allclear and other tools write.
	ConditionInProgress corev1.NodeConditionType = "DrainInProgress"
	// ConditionReason tells allclear's conditions from another tool's.
	ConditionReason = "AllclearVerdict"
)

// Mark is what a node shows of another tool's drain.
type Mark struct {
	Tool string
	// Drains is set when the mark says more than a cordon does, and Tainted when it keeps pods off by itself.
	Drains, Tainted bool
}

const (
	awsHandler = "aws-node-termination-handler"
	// rebalanceTaint is often all that the handler does. If it drains too, its evictions show that.
	rebalanceTaint = awsHandler + "/rebalance-recommendation"
)

var drainTaints = map[string]string{
	"karpenter.sh/disrupted":         "karpenter",
	"ToBeDeletedByClusterAutoscaler": "cluster-autoscaler",
	"medik8s.io/drain":               "medik8s",
}

// IsClosed reports whether the node is cordoned, or another tool's taint keeps pods off it.
func IsClosed(node *corev1.Node) bool { return node.Spec.Unschedulable || DrainMark(node).Tainted }

// GuardIsOff reports whether someone has released the node from the guard.
func GuardIsOff(node *corev1.Node) bool {
	value := node.Annotations[events.MarkGuard]
	return strings.EqualFold(value, "off") || value == "false" // what YAML makes of a bare off
}

// DrainMark returns the zero Mark for an open node.
func DrainMark(node *corev1.Node) Mark {
	var mark Mark
	for _, taint := range node.Spec.Taints {
		tool := drainTaints[taint.Key]
		if strings.HasPrefix(taint.Key, awsHandler+"/") {
			tool = awsHandler
		}
		if tool != "" && taint.Effect != corev1.TaintEffectPreferNoSchedule && !mark.Drains {
			mark = Mark{Tool: tool, Drains: taint.Key != rebalanceTaint, Tainted: true}
		}
	}
	if mark.Tainted {
		return mark
	}
	if !node.Spec.Unschedulable {
		return Mark{}
	}
	if _, rebooting := node.Annotations["weave.works/kured-reboot-in-progress"]; rebooting {
		return Mark{Tool: "kured", Drains: true}
	}
	return Mark{Tool: cordonedBy(node), Drains: slices.ContainsFunc(node.Status.Conditions, isForeignDrain)}
}

func isForeignDrain(condition corev1.NodeCondition) bool {
	inProgress := condition.Type == ConditionInProgress && condition.Status == corev1.ConditionTrue
	return inProgress && condition.Reason != ConditionReason
}

// cordonedBy goes by the field's manager, which is usually the name of the tool's binary.
func cordonedBy(node *corev1.Node) string {
	for _, entry := range node.ManagedFields {
		if !kubeapi.SetBy(&node.ObjectMeta, entry.Manager, "spec", "unschedulable") {
			continue
		}
		_, isMachine := node.Annotations["cluster.x-k8s.io/machine"]
		switch manager := entry.Manager; {
		case strings.HasPrefix(manager, "kubectl"):
			return "kubectl"
		case isMachine && mayBeClusterAPI(manager):
			return "cluster-api"
		default:
			return manager
		}
	}
	return ""
}

func mayBeClusterAPI(manager string) bool {
	return manager == "manager" || strings.Contains(manager, "capi") || strings.Contains(manager, "cluster-api")
}

// ClosedAt returns when the node was cordoned, or else last tainted, by the API server's clock. It is zero if that is not on record.
func ClosedAt(node *corev1.Node) (at time.Time) {
	field := "taints"
	if node.Spec.Unschedulable {
		field = "unschedulable"
	}
	for _, entry := range node.ManagedFields {
		if entry.Time == nil || !kubeapi.SetBy(&node.ObjectMeta, entry.Manager, "spec", field) {
			continue
		}
		if at.IsZero() || entry.Time.Time.Before(at) {
			at = entry.Time.Time
		}
	}
	return at
}
