package pods

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Budget is a PodDisruptionBudget.
type Budget = policyv1.PodDisruptionBudget

// Inquiry looks up what advice on a budget needs, beyond the budget.
type Inquiry struct {
	// Gentle is set if the drain is that already.
	Gentle bool
	// Unhealthy says why one of its pods is not healthy, or nothing.
	Unhealthy func(*Budget) string
	// GentleFrees reports whether a gentle drain would get the pod past it with a spare replica.
	GentleFrees func(*Budget, Tracked) bool
}

// BudgetBlocker says which of a namespace's budgets would refuse the pod's eviction. It has no reason if none would.
func BudgetBlocker(budgets []*Budget, pod Tracked, inquiry Inquiry) events.Blocker {
	matching := Selecting(budgets, pod.Labels)
	if !refuse(matching, pod) {
		return events.Blocker{}
	}
	var names []string
	for _, b := range matching {
		names = append(names, b.Namespace+"/"+b.Name)
	}
	slices.Sort(names)
	subject := strings.Join(names, ",")
	what := "budgets " + subject + " overlap on it, and Kubernetes then evicts nothing"
	advice := "waiting cannot help: narrow their selectors"
	if len(matching) == 1 {
		what = "budget " + subject + " " + standing(matching[0])
		advice = adviceFor(matching[0], pod, inquiry)
	}
	if pod.Batch {
		advice = "it is batch work, so the drain goes on once it has finished; to cut it off sooner, take it out of the budget"
	}
	return events.Blocker{Reason: events.ReasonDisruptionBudget, Subject: subject, Message: what + "; " + advice}
}

// refuse is the API server's rule, for the budgets that select the pod.
func refuse(matching []*Budget, pod Tracked) bool {
	switch {
	case len(matching) == 0, pod.Pending: // budgets hold only pods that have started
		return false
	case len(matching) > 1:
		return true
	case !pod.Ready && evictsUnready(matching[0]):
		return false
	}
	return !Counted(matching[0]) || matching[0].Status.DisruptionsAllowed <= 0
}

// Counted reports whether the budget's controller has counted its pods, as the budget now stands.
func Counted(b *Budget) bool {
	_, failed := syncFailure(b)
	return !failed && b.Status.ObservedGeneration >= b.Generation && !countsNoOwner(b)
}

// standing says why a budget refuses. Its counts are given only where they are the reason.
func standing(b *Budget) string {
	failure, failed := syncFailure(b)
	switch status := b.Status; {
	case failed:
		return "allows no disruption, since its controller cannot count its pods: " + failure
	case countsNoOwner(b):
		return "allows no disruption, since its pods have no controller to count them by"
	case !Counted(b):
		return "has yet to be processed by its controller"
	case isRecounting(b):
		return "has just allowed another eviction, and its controller has yet to count again"
	default:
		return fmt.Sprintf("allows no disruption: %d of %d pods are healthy and it needs %d", status.CurrentHealthy, status.ExpectedPods, status.DesiredHealthy)
	}
}

func countsNoOwner(b *Budget) bool { return b.Status.ExpectedPods == 0 && b.Status.CurrentHealthy > 0 }

func isRecounting(b *Budget) bool { return b.Status.CurrentHealthy > b.Status.DesiredHealthy }

// adviceFor says what would make a spent budget allow the pod's eviction.
func adviceFor(b *Budget, pod Tracked, inquiry Inquiry) string {
	_, failed := syncFailure(b)
	owned := len(b.OwnerReferences) > 0
	needsEveryPod := !owned && b.Status.DesiredHealthy >= b.Status.ExpectedPods
	switch {
	case failed, countsNoOwner(b):
		return "have it select other pods, or give it a whole number as minAvailable"
	case !Counted(b), isRecounting(b):
		return "that takes a moment, unless the controller manager is down"
	case !pod.Ready:
		return cmp.Or(inquiry.Unhealthy(b), "this pod is not ready") +
			"; mend that, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget, which lets unready pods be evicted"
	case owned && b.Status.CurrentHealthy >= b.Status.ExpectedPods:
		return "it belongs to " + b.OwnerReferences[0].Kind + " " + b.OwnerReferences[0].Name +
			", whose operator may lift it once it has moved its work; if that does not happen, look there"
	case needsEveryPod && inquiry.GentleFrees(b, pod):
		return spareAdvice(pod, inquiry.Gentle) + "; or add replicas, or relax the budget"
	case needsEveryPod && AsksFirst(b):
		return "waiting cannot help, and nor can more replicas: ask its owner to relax it"
	case needsEveryPod:
		return "waiting cannot help while that stands: add replicas or relax the budget"
	}
	advice := "it allows more once other pods become healthy"
	if trouble := inquiry.Unhealthy(b); trouble != "" {
		advice += ", and " + trouble
	}
	return advice
}

func spareAdvice(pod Tracked, gentle bool) string {
	switch asked := fsm.PreferenceOf(pod.Workload); {
	case !gentle:
		return "allclear drain --gentle frees it, by starting a spare replica first (with --replace, if a drain is open)"
	case asked.Treatment == fsm.Evict && asked.Mark != "":
		return "a ready spare replica frees it, and " + asked.Mark + " keeps the drain from starting one, so take that off"
	}
	return "a spare replica frees it, once that is ready"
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
		if Selects(b, podLabels) {
			matching = append(matching, b)
		}
	}
	return matching
}

// Selects reports whether the budget covers a pod with those labels.
func Selects(b *Budget, podLabels labels.Set) bool {
	if b.Spec.Selector == nil {
		return false
	}
	for key, value := range b.Spec.Selector.MatchLabels { // most budgets fail here, which spares parsing the selector
		if podLabels[key] != value {
			return false
		}
	}
	selector, err := metav1.LabelSelectorAsSelector(b.Spec.Selector)
	return err == nil && selector.Matches(podLabels)
}

// AsksFirst reports whether the budget allows no disruption however many pods there are.
func AsksFirst(b *Budget) bool {
	most := b.Spec.MaxUnavailable
	least := b.Spec.MinAvailable
	sparesNone := most != nil && slices.Contains([]string{"0", "0%"}, most.String())
	needsAll := least != nil && least.String() == "100%"
	return sparesNone || needsAll
}
