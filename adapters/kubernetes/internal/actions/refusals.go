package actions

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/replicas"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rests reports whether a budget has refused the pod, and by its watch would do so again.
func (e *evictor) rests(ctx context.Context, uid string) bool {
	if w, waits := e.waitsForBudget(uid); waits {
		if blocker := e.budgetBlocker(ctx, w); blocker.Reason != "" {
			e.actor.sink(port.Stall(uid, blocker))
			return true
		}
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.refusedAt, uid)
	return false
}

// waitsForBudget reports whether a budget refused the pod's last try. It is false for the one pod that gets a spare try.
func (e *evictor) waitsForBudget(uid string) (events.Workload, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w, wanted := e.wanted[uid]
	refusedAt, refused := e.refusedAt[uid]
	if !refused {
		return w, false
	}
	if time.Now().After(e.spareTryAt) && !e.anyRefusedBefore(refusedAt) {
		e.spareTryAt = time.Now().Add(spareTryRest)
		return w, false
	}
	return w, wanted
}

func (e *evictor) anyRefusedBefore(moment time.Time) bool {
	for uid := range e.wanted {
		if at, refused := e.refusedAt[uid]; refused && at.Before(moment) {
			return true
		}
	}
	return false
}

// awaitBudget leaves the next try to the budgets' watch, if there is one.
func (e *evictor) awaitBudget(ctx context.Context, w events.Workload, refusal error) {
	e.mu.Lock()
	e.refusedAt[w.UID] = time.Now()
	e.spareTryAt = time.Now().Add(spareTryRest)
	e.mu.Unlock()
	e.actor.sink(port.Stall(w.UID, e.blame(ctx, w, refusal, events.ReasonDisruptionBudget)))
	if _, unwatched := e.budgets.List(watching.Scope{Namespace: w.Namespace}); unwatched != nil {
		e.queue.AddRateLimited(w.UID)
	} else {
		e.queue.AddAfter(w.UID, evictionRest)
	}
}

// budgetBlocker has no reason if the budgets cannot be read.
func (e *evictor) budgetBlocker(ctx context.Context, w events.Workload) events.Blocker {
	pod, _ := e.actor.tracker.Get(w.UID)
	budgets, err := e.budgets.List(watching.Scope{Namespace: w.Namespace})
	if err != nil {
		return events.Blocker{}
	}
	return pods.BudgetBlocker(budgets, pod, replicas.Inquiry(ctx, e.actor.cluster, e.actor.opened.Policy.Gentle))
}

// blame prefers the budgets' own counts to the server's message.
func (e *evictor) blame(ctx context.Context, w events.Workload, refusal error, reason events.Reason) events.Blocker {
	if reason == events.ReasonDisruptionBudget || apierrors.IsInternalError(refusal) { // overlapping budgets give a 500
		if blocker := e.budgetBlocker(ctx, w); blocker.Reason != "" {
			return blocker
		}
	}
	message := kubeapi.Explain(refusal).Error()
	if cause, found := apierrors.StatusCause(refusal, policyv1.DisruptionBudgetCause); found {
		message = cause.Message
	} else if apierrors.HasStatusCause(refusal, corev1.NamespaceTerminatingCause) {
		message = "its namespace is being deleted, and that will stop it"
	}
	return events.Blocker{Reason: reason, Message: "eviction refused, and is tried again: " + message}
}
