package pods

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// Budget is a PodDisruptionBudget.
type Budget = policyv1.PodDisruptionBudget

// BudgetBlocker says which of a namespace's budgets would refuse the pod's eviction. It has no reason if none would.
// Unhealthy says why one of a budget's pods is not healthy, or nothing.
func BudgetBlocker(budgets []*Budget, pod Tracked, unhealthy func(*Budget) string) events.Blocker {
	matching := Selecting(budgets, pod.Labels)
	var names []string
	for _, b := range matching {
		names = append(names, b.Namespace+"/"+b.Name)
	}
	if len(matching) == 0 || pod.Pending { // budgets hold only pods that have started
		return events.Blocker{}
	}
	slices.Sort(names)
	blocker := events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: strings.Join(names, ",")}
	b := matching[0]
	status := matching[0].Status
	counts := fmt.Sprintf("budget %s allows no disruption: %d of %d pods are healthy and it needs %d",
		blocker.Subject, status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy)
	condition := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition)
	switch {
	case len(matching) > 1:
		blocker.Message = "budgets " + blocker.Subject + " overlap on it, and Kubernetes then evicts nothing; " +
			"waiting cannot help: narrow their selectors"
	case !pod.Ready && evictsUnready(b):
		return events.Blocker{}
	case status.ObservedGeneration < b.Generation && (condition == nil || condition.Reason != policyv1.SyncFailedReason):
		blocker.Message = "budget " + blocker.Subject + " has yet to be processed by its controller"
	case status.DisruptionsAllowed > 0:
		return events.Blocker{}
	case condition != nil && condition.Reason == policyv1.SyncFailedReason:
		blocker.Message = counts + "; waiting cannot help: its controller says " + condition.Message
	case !pod.Ready:
		blocker.Message = counts + "; " + cmp.Or(unhealthy(b), "this pod is not ready") +
			"; mend that, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget, which lets unready pods be evicted"
	case len(b.OwnerReferences) > 0 && status.CurrentHealthy >= status.ExpectedPods:
		blocker.Message = counts + "; it belongs to " + b.OwnerReferences[0].Kind + " " + b.OwnerReferences[0].Name +
			", whose operator may lift it once it has moved its work; if that does not happen, look there"
	case status.DesiredHealthy >= status.ExpectedPods && len(b.OwnerReferences) == 0:
		blocker.Message = counts + "; waiting cannot help while that stands: add replicas or relax the budget"
	default:
		blocker.Message = counts + "; it allows more once other pods become healthy"
		if unhealthy(b) != "" {
			blocker.Message += ", and " + unhealthy(b)
		}
	}
	return blocker
}

func evictsUnready(b *Budget) bool {
	policy := b.Spec.UnhealthyPodEvictionPolicy
	return policy != nil && *policy == policyv1.AlwaysAllow ||
		b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
}

// Selecting returns the budgets that cover a pod with those labels.
func Selecting(budgets []*Budget, podLabels labels.Set) (matching []*Budget) {
	for _, b := range budgets {
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil && selector.Matches(podLabels) {
			matching = append(matching, b)
		}
	}
	return matching
}

// AsksFirst reports whether the budget allows no disruption however many pods there are.
func AsksFirst(b *Budget) bool {
	most := b.Spec.MaxUnavailable
	least := b.Spec.MinAvailable
	return most != nil && (most.String() == "0" || most.String() == "0%") || least != nil && least.String() == "100%"
}

type budgetTrouble struct {
	// mu has the pods of one budget share one read.
	mu             pace.Mutex
	revision, text string
	at             time.Time
}

// Unhealthy reads a budget's pods when it has changed, and otherwise every so often.
func Unhealthy(ctx context.Context, cluster *watching.Cluster) func(*Budget) string {
	const fresh = 15 * time.Second
	return func(b *Budget) string {
		if b.Status.CurrentHealthy >= b.Status.ExpectedPods {
			return ""
		}
		stored, _ := cluster.BudgetTroubles.LoadOrStore(b.UID, &budgetTrouble{})
		trouble := stored.(*budgetTrouble)
		trouble.mu.Lock()
		defer trouble.mu.Unlock()
		if trouble.revision == b.ResourceVersion && time.Since(trouble.at) < fresh {
			return trouble.text
		}
		trouble.revision = b.ResourceVersion
		trouble.text = ""
		trouble.at = time.Now()
		ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
		defer cancel()
		lister := cluster.Pods(watching.Scope{Namespace: b.Namespace})
		if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
			lister.LabelSelector = selector.String()
		}
		_, _ = lister.Each(ctx, func(pod *corev1.Pod) error { // the counts stand without it
			if trouble.text == "" && !Ready(pod) && !Terminal(pod) && pod.DeletionTimestamp == nil {
				trouble.text = Trouble(pod)
			}
			return nil
		})
		return trouble.text
	}
}
