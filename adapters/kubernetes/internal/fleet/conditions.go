package fleet

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	conditionOwn corev1.NodeConditionType = "AllclearDrained"
	// Other tools write this one too, as they do targets.ConditionInProgress.
	conditionDrained corev1.NodeConditionType = "Drained"
)

// keptConditions gives the standing at which each condition is true.
var keptConditions = [...]struct {
	kind corev1.NodeConditionType
	when port.Standing
}{{conditionOwn, port.Drained}, {conditionDrained, port.Drained}, {targets.ConditionInProgress, port.InProgress}}

// shownConditions is what a node shows for each of keptConditions.
type shownConditions [len(keptConditions)]struct {
	// status is empty unless the condition is allclear's.
	status corev1.ConditionStatus
	// foreign is set if it is another tool's.
	foreign bool
}

func conditionsOf(node *corev1.Node) (shown shownConditions) {
	for i, kept := range keptConditions {
		for _, condition := range node.Status.Conditions {
			if condition.Type != kept.kind {
				continue
			}
			if condition.Type == conditionOwn || condition.Reason == targets.ConditionReason {
				shown[i].status = condition.Status
			} else {
				shown[i].foreign = true
			}
		}
	}
	return shown
}

// corrections returns the conditions to write for a standing. A node that has never been drained gets none.
func (shown shownConditions) corrections(standing port.Standing) (conditions []corev1.NodeCondition) {
	needed := standing != port.NotDrained
	for i, kept := range keptConditions {
		want := corev1.ConditionFalse
		if standing == kept.when {
			want = corev1.ConditionTrue
		}
		if !shown[i].foreign && shown[i].status != want {
			conditions = append(conditions, corev1.NodeCondition{Type: kept.kind, Status: want, Reason: targets.ConditionReason})
		}
		needed = needed || shown[i].status != ""
	}
	if !needed {
		return nil
	}
	return conditions
}

// Publish shows the standing in the node's conditions.
func (c *Cache) Publish(ctx context.Context, client clientset.Interface, machine port.MachineState, standing port.Standing) error {
	var corrections []corev1.NodeCondition
	c.mu.Lock()
	if n := c.nodes[machine.Target.Name]; n != nil && !n.deleted() {
		corrections = n.conditions.corrections(standing)
	}
	c.mu.Unlock()
	if len(corrections) == 0 || machine.UID == "" {
		return nil
	}
	for i := range corrections {
		condition := &corrections[i]
		condition.LastTransitionTime = metav1.Now()
		condition.LastHeartbeatTime = metav1.Now()
		condition.Message = "see: allclear status " + machine.Target.String()
	}
	conditions, err := json.Marshal(corrections)
	if err != nil {
		return err
	}
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	// The revision fails the patch if the node has been uncordoned meanwhile, or another tool has written a condition.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"},"status":{"conditions":%s}}`, machine.Rev, conditions)
	_, err = client.CoreV1().Nodes().Patch(ctx, machine.Target.Name, types.StrategicMergePatchType, patch,
		metav1.PatchOptions{FieldManager: kubeapi.FieldManager}, "status")
	return kubeapi.Explain(err)
}
