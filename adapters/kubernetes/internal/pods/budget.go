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
	if len(matching) == 0 || pod.Pending { // budgets hold only pods that have started
		return events.Blocker{}
	}
	var names []string
	for _, b := range matching {
		names = append(names, b.Namespace+"/"+b.Name)
	}
	slices.Sort(names)
	blocker := events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: strings.Join(names, ",")}
	b := matching[0]
	_, failed := syncFailure(b)
	switch {
	case len(matching) > 1:
		blocker.Message = "budgets " + blocker.Subject + " overlap on it, and Kubernetes then evicts nothing; " +
			"waiting cannot help: narrow their selectors"
	case !pod.Ready && evictsUnready(b):
		return events.Blocker{}
	case b.Status.ObservedGeneration < b.Generation && !failed:
		blocker.Message = "budget " + blocker.Subject + " has yet to be processed by its controller"
	case b.Status.DisruptionsAllowed > 0:
		return events.Blocker{}
	default:
		blocker.Message = fmt.Sprintf("budget %s allows no disruption: %d of %d pods are healthy and it needs %d; %s",
			blocker.Subject, b.Status.CurrentHealthy, b.Status.ExpectedPods, b.Status.DesiredHealthy, adviceFor(b, pod, unhealthy))
	}
	return blocker
}

// adviceFor says what would make a spent budget allow the pod's eviction.
func adviceFor(b *Budget, pod Tracked, unhealthy func(*Budget) string) string {
	failure, failed := syncFailure(b)
	owned := len(b.OwnerReferences) > 0
	switch {
	case failed:
		return "waiting cannot help: its controller says " + failure
	case !pod.Ready:
		return cmp.Or(unhealthy(b), "this pod is not ready") +
			"; mend that, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget, which lets unready pods be evicted"
	case owned && b.Status.CurrentHealthy >= b.Status.ExpectedPods:
		return "it belongs to " + b.OwnerReferences[0].Kind + " " + b.OwnerReferences[0].Name +
			", whose operator may lift it once it has moved its work; if that does not happen, look there"
	case !owned && b.Status.DesiredHealthy >= b.Status.ExpectedPods:
		return "waiting cannot help while that stands: add replicas or relax the budget"
	}
	advice := "it allows more once other pods become healthy"
	if trouble := unhealthy(b); trouble != "" {
		advice += ", and " + trouble
	}
	return advice
}

// syncFailure returns why the budget's controller cannot count its pods.
func syncFailure(b *Budget) (message string, failed bool) {
	condition := meta.FindStatusCondition(b.Status.Conditions, policyv1.DisruptionAllowedCondition)
	if condition == nil || condition.Reason != policyv1.SyncFailedReason {
		return "", false
	}
	return condition.Message, true
}

func evictsUnready(b *Budget) bool {
	policy := b.Spec.UnhealthyPodEvictionPolicy
	always := policy != nil && *policy == policyv1.AlwaysAllow
	satisfied := b.Status.DesiredHealthy > 0 && b.Status.CurrentHealthy >= b.Status.DesiredHealthy
	return always || satisfied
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
	sparesNone := most != nil && slices.Contains([]string{"0", "0%"}, most.String())
	needsAll := least != nil && least.String() == "100%"
	return sparesNone || needsAll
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
		if trouble.revision != b.ResourceVersion || time.Since(trouble.at) >= fresh {
			trouble.revision = b.ResourceVersion
			trouble.at = time.Now()
			trouble.text = firstTrouble(ctx, cluster, b)
		}
		return trouble.text
	}
}

// firstTrouble says why the first of a budget's unready pods is so, if they can be read.
func firstTrouble(ctx context.Context, cluster *watching.Cluster, b *Budget) (trouble string) {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	lister := cluster.Pods(watching.Scope{Namespace: b.Namespace})
	if selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector); err == nil {
		lister.LabelSelector = selector.String()
	}
	_, _ = lister.Each(ctx, func(pod *corev1.Pod) error { // the counts stand without it
		if trouble == "" && Active(pod) && !Ready(pod) {
			trouble = Trouble(pod)
		}
		return nil
	})
	return trouble
}
