package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

const (
	concurrentEvictions = 32
	// evictionRest is the longest pause between tries. A change in a budget ends it at once.
	evictionRest = 5 * time.Second
)

// evictor keeps one loop going for each pod that is to be asked to stop.
type evictor struct {
	*watcher
	budgets *budgetView
	slots   chan struct{}
	loops   sync.WaitGroup
	cancels map[string]context.CancelFunc
}

func newEvictor(w *watcher) *evictor {
	return &evictor{
		watcher: w, budgets: w.adapter.budgets.view(w.adapter.client),
		slots: make(chan struct{}, concurrentEvictions), cancels: map[string]context.CancelFunc{},
	}
}

func (e *evictor) stop() {
	for _, cancel := range e.cancels {
		cancel()
	}
	e.loops.Wait()
	e.budgets.close()
}

func (e *evictor) steer(ctx context.Context, work *fsm.Work, allowed bool) {
	wanted := map[string]bool{}
	for _, w := range work.Stop {
		if wanted[w.UID] = allowed; allowed && e.intend.Load() != nil && e.cancels[w.UID] == nil {
			loopCtx, cancel := context.WithCancel(ctx)
			e.cancels[w.UID] = cancel
			e.loops.Go(func() { e.persist(loopCtx, w) })
		}
	}
	for uid, cancel := range e.cancels {
		if !wanted[uid] {
			cancel()
			delete(e.cancels, uid)
		}
	}
	if allowed && !e.tracker.rules.Act {
		e.explainObserved(work)
	}
}

// explainObserved names the budgets that hold up another tool's evictions.
func (e *evictor) explainObserved(work *fsm.Work) {
	for _, w := range work.Open {
		if pod, _ := e.tracker.get(w.UID); w.Phase == events.PhaseRunning {
			if budgets, known := e.budgets.in(w.Namespace); known {
				e.sink(port.Stall(w.UID, budgetBlocker(budgets, pod)))
			}
		}
	}
}

// persist asks until the log shows the pod stopping, which cancels the context.
func (e *evictor) persist(ctx context.Context, w events.Workload) {
	for failures := 0; ctx.Err() == nil; failures++ {
		changed := e.budgets.changed(w.Namespace)
		err := e.evict(ctx, w)
		pause := pace.BackOff(failures, evictionRest)
		switch {
		case ctx.Err() != nil:
		case err == nil, apierrors.IsNotFound(err):
			pause, changed = evictionRest, nil
		case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
			e.sink(port.Stall(w.UID, e.blame(w, err, events.ReasonDisruptionBudget)))
			if _, known := e.budgets.in(w.Namespace); known && changed != nil {
				pause = evictionRest
			}
		case apierrors.IsConflict(err): // a namesake has replaced it, or evictions raced for one budget
		default:
			e.sink(port.Stall(w.UID, e.blame(w, err, events.ReasonEvictionRefused)))
			if delay, told := apierrors.SuggestsClientDelay(err); told {
				pause, changed = seconds(int64(delay)), nil
			}
		}
		pace.Signal(changed).Await(ctx, pause)
	}
}

// blame prefers the budgets' own counts to the server's message.
func (e *evictor) blame(w events.Workload, refusal error, reason events.Reason) events.Blocker {
	if reason == events.ReasonDisruptionBudget || apierrors.IsInternalError(refusal) { // overlapping budgets give a 500
		pod, _ := e.tracker.get(w.UID)
		budgets, _ := e.budgets.in(w.Namespace)
		if blocker := budgetBlocker(budgets, pod); blocker.Reason != "" {
			return blocker
		}
	}
	message := explain(refusal).Error()
	if cause, found := apierrors.StatusCause(refusal, policyv1.DisruptionBudgetCause); found {
		message = cause.Message
	} else if apierrors.HasStatusCause(refusal, corev1.NamespaceTerminatingCause) {
		message = "its namespace is being deleted, and that will stop it"
	}
	return events.Blocker{Reason: reason, Message: "eviction refused, and is tried again: " + message}
}

func (e *evictor) evict(ctx context.Context, w events.Workload) error {
	select {
	case e.slots <- struct{}{}:
		defer func() { <-e.slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := (*e.intend.Load())(ctx, events.Action{Kind: events.ActionStop, UID: w.UID}); err != nil {
		return err
	}
	// Without the UID, a retry would evict a StatefulSet's replacement of the same name.
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(w.UID)}
	policy := e.tracker.rules.Policy
	// At zero the record goes at once, and the kubelet never reports back.
	if grace := time.Duration(cmp.Or(policy.GracePeriod, w.Grace)); policy.GracePeriod != 0 || grace < time.Second {
		options.GracePeriodSeconds = new(max(int64(grace/time.Second), 1))
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if policy.DisableEviction {
		return e.adapter.client.CoreV1().Pods(w.Namespace).Delete(ctx, w.Name, options)
	}
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}, DeleteOptions: &options,
	})
	if err != nil {
		return err
	}
	// client-go's own retries would sit out a budget's 10 s Retry-After without saying why.
	return e.adapter.client.CoreV1().RESTClient().Post().Namespace(w.Namespace).Resource("pods").Name(w.Name).
		SubResource("eviction").SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).MaxRetries(0).Do(ctx).Error()
}
