package pods

import (
	"strings"
	"testing"

	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
)

func TestAdviceOnABudgetIsTrue(t *testing.T) {
	type status = policyv1.PodDisruptionBudgetStatus
	uncounted := status{CurrentHealthy: 3, ExpectedPods: 3, DesiredHealthy: 2, Conditions: []metav1.Condition{
		{Type: policyv1.DisruptionAllowedCondition, Reason: policyv1.SyncFailedReason, Message: "jobs have no scale"},
	}}
	for name, c := range map[string]struct {
		status       status
		batch, frees bool
		says, omits  string
	}{
		"nothing frees it":       {status: status{CurrentHealthy: 1, ExpectedPods: 1, DesiredHealthy: 2}, says: "waiting cannot help", omits: "--gentle"},
		"a spare frees it":       {status: status{CurrentHealthy: 1, ExpectedPods: 1, DesiredHealthy: 1}, frees: true, says: "--gentle", omits: "cannot help"},
		"a Job finishes":         {status: uncounted, batch: true, says: "once it has finished", omits: "cannot help"},
		"its counts are old":     {status: uncounted, says: "jobs have no scale", omits: "3 of 3"},
		"it has just let one go": {status: status{CurrentHealthy: 3, ExpectedPods: 3, DesiredHealthy: 2}, says: "count again", omits: "3 of 3"},
		"a peer is sick":         {status: status{CurrentHealthy: 2, ExpectedPods: 3, DesiredHealthy: 2}, says: "peer is sick", omits: "cannot help"},
	} {
		budget := &Budget{Spec: policyv1.PodDisruptionBudgetSpec{Selector: &metav1.LabelSelector{}}, Status: c.status}
		inquiry := Inquiry{Unhealthy: func(*Budget) string { return "peer is sick" }, GentleFrees: func(*Budget, Tracked) bool { return c.frees }}
		message := BudgetBlocker([]*Budget{budget}, Tracked{Workload: events.Workload{Batch: c.batch}, Ready: true}, inquiry).Message
		if !strings.Contains(message, c.says) || strings.Contains(message, c.omits) {
			t.Errorf("%s: %s", name, message)
		}
	}
}
