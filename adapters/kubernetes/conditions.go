package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/internal/source"
)

const (
	conditionInProgress corev1.NodeConditionType = "DrainInProgress"
	conditionDrained    corev1.NodeConditionType = "Drained"
	// conditionReason tells allclear's conditions from another tool's.
	conditionReason = "AllclearVerdict"
)

func publishedStanding(node *corev1.Node) source.Standing {
	for _, condition := range node.Status.Conditions {
		if condition.Reason == conditionReason && condition.Status == corev1.ConditionTrue {
			if condition.Type == conditionDrained {
				return source.Drained
			}
			return source.InProgress
		}
	}
	return source.NotDrained
}

// Publish implements source.Fleet.
func (a *Adapter) Publish(ctx context.Context, sighting source.Sighting, standing source.Standing) error {
	s := a.survey.Load()
	s.mu.Lock()
	n := s.nodes[sighting.Target.Name]
	shown := n == nil || !n.deletedAt.IsZero() || n.published == standing
	s.mu.Unlock()
	if shown || !a.NodeConditions || sighting.UID == "" {
		return nil
	}
	condition := func(kind corev1.NodeConditionType, when source.Standing) corev1.NodeCondition {
		status := corev1.ConditionFalse
		if standing == when {
			status = corev1.ConditionTrue
		}
		return corev1.NodeCondition{Type: kind, Status: status, Reason: conditionReason, LastTransitionTime: metav1.Now(),
			LastHeartbeatTime: metav1.Now(), Message: "see: allclear status " + sighting.Target.String()}
	}
	conditions, err := json.Marshal([]corev1.NodeCondition{condition(conditionInProgress, source.InProgress), condition(conditionDrained, source.Drained)})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	// The revision keeps Drained off a node that has been uncordoned meanwhile.
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":"%d"},"status":{"conditions":%s}}`, sighting.Rev, conditions)
	_, err = a.client.CoreV1().Nodes().Patch(ctx, sighting.Target.Name, types.StrategicMergePatchType, patch,
		metav1.PatchOptions{FieldManager: fieldManager}, "status")
	return explain(err)
}
