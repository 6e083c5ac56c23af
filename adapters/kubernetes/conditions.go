package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/internal/port"
)

const (
	conditionOwn corev1.NodeConditionType = "AllclearDrained"
	// Other tools write these two as well.
	conditionInProgress corev1.NodeConditionType = "DrainInProgress"
	conditionDrained    corev1.NodeConditionType = "Drained"
	// conditionReason tells allclear's conditions from another tool's.
	conditionReason = "AllclearVerdict"
)

// keptConditions gives the standing at which each condition is true.
var keptConditions = [...]struct {
	kind corev1.NodeConditionType
	when port.Standing
}{{conditionOwn, port.Drained}, {conditionDrained, port.Drained}, {conditionInProgress, port.InProgress}}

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
			switch {
			case condition.Type != kept.kind:
			case condition.Type == conditionOwn || condition.Reason == conditionReason:
				shown[i].status = condition.Status
			default:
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
			conditions = append(conditions, corev1.NodeCondition{Type: kept.kind, Status: want, Reason: conditionReason})
		}
		needed = needed || shown[i].status != ""
	}
	if !needed {
		return nil
	}
	return conditions
}

// Publish implements port.Fleet.
func (a *Adapter) Publish(ctx context.Context, sighting port.Sighting, standing port.Standing) error {
	var corrections []corev1.NodeCondition
	s := a.survey.Load()
	s.mu.Lock()
	if n := s.nodes[sighting.Target.Name]; n != nil && n.deletedAt.IsZero() {
		corrections = n.conditions.corrections(standing)
	}
	s.mu.Unlock()
	if len(corrections) == 0 || !a.NodeConditions || sighting.UID == "" {
		return nil
	}
	for i := range corrections {
		c := &corrections[i]
		c.LastTransitionTime, c.LastHeartbeatTime, c.Message = metav1.Now(), metav1.Now(), "see: allclear status "+sighting.Target.String()
	}
	conditions, err := json.Marshal(corrections)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	// The revision fails the patch if the node has been uncordoned meanwhile, or another tool has written a condition.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"},"status":{"conditions":%s}}`, sighting.Rev, conditions)
	_, err = a.client.CoreV1().Nodes().Patch(ctx, sighting.Target.Name, types.StrategicMergePatchType, patch,
		metav1.PatchOptions{FieldManager: fieldManager}, "status")
	return explain(err)
}
