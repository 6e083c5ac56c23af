package actions

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	concurrentEvictions = 32
	// maxRounds adds workers to a very large drain. Each round waits for a pass over all its pods.
	maxRounds = 32
	// evictionRest is the longest pause between looks at a pod. A change in a budget ends it at once.
	evictionRest = 5 * time.Second
	// spareTryRest is the pause between tries that the budgets say are in vain, in case their watch is wrong.
	spareTryRest = 15 * time.Second
	slowEviction = 3 * time.Second
)

var errWithdrawn = errors.New("the eviction is no longer wanted")

// evictor asks each wanted pod to stop, until the log shows it stopping.
type evictor struct {
	actor   *Actor
	intend  port.Intend
	budgets *watching.View[*pods.Budget]
	queue   workqueue.TypedRateLimitingInterface[string]
	workers sync.WaitGroup
	// startWorker starts one more. There are never more than pods.
	startWorker func()
	started     int

	mu     sync.Mutex
	wanted map[string]events.Workload // by UID
	// accepted holds those whose eviction the API server has taken.
	accepted map[string]bool
	// refusedAt holds those whose last try a budget refused, and spareTryAt is when one is next tried regardless.
	refusedAt  map[string]time.Time
	spareTryAt time.Time
}

func newEvictor(ctx context.Context, actor *Actor, intend port.Intend) *evictor {
	e := &evictor{actor: actor, intend: intend, queue: workqueue.NewTypedRateLimitingQueue[string](pace.NewRetries(evictionRest)), accepted: map[string]bool{}, refusedAt: map[string]time.Time{}}
	e.budgets = actor.cluster.BudgetCaches.View(e.budgetChanged)
	e.startWorker = func() {
		e.workers.Go(func() {
			for uid, over := e.queue.Get(); !over; uid, over = e.queue.Get() {
				e.try(ctx, uid)
				e.queue.Done(uid)
			}
		})
	}
	return e
}

func (e *evictor) stop() {
	e.queue.ShutDown()
	e.workers.Wait()
	e.budgets.Close()
}

func (e *evictor) want(workloads []events.Workload) {
	e.mu.Lock()
	defer e.mu.Unlock()
	wanted := make(map[string]events.Workload, len(workloads))
	for _, w := range workloads {
		if _, already := e.wanted[w.UID]; !already {
			e.queue.Add(w.UID)
		}
		wanted[w.UID] = w
	}
	for e.wanted = wanted; e.started < min(len(wanted), max(concurrentEvictions, len(wanted)/maxRounds)); e.started++ {
		e.startWorker()
	}
}

func (e *evictor) stillWants(uid string) (events.Workload, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	w, wanted := e.wanted[uid]
	return w, wanted
}

func (e *evictor) budgetChanged(budget *pods.Budget, listed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for uid, w := range e.wanted {
		if !e.accepted[uid] && (listed || w.Namespace == budget.Namespace) {
			e.queue.Add(uid)
		}
	}
}

func (e *evictor) try(ctx context.Context, uid string) {
	action := events.Action{Kind: events.ActionStop, UID: uid}
	if e.rests(ctx, uid) {
		e.queue.AddAfter(uid, evictionRest)
		return
	}
	if _, wanted := e.stillWants(uid); !wanted || e.intend(ctx, action) != nil {
		e.queue.Forget(uid)
		return
	}
	w, wanted := e.stillWants(uid) // the pass that stored the intent may have brought other work
	if !wanted {
		return
	}
	conditions, err := e.conditions(uid)
	if err != nil {
		e.queue.AddRateLimited(uid) // which the actor has yet to hand on
		return
	}
	sink := e.actor.sink
	// On a later try, the last refusal says more.
	slow := time.AfterFunc(slowEviction, func() {
		if e.queue.NumRequeues(uid) == 0 {
			sink(port.Stall(uid, events.Blocker{Reason: events.ReasonRunning,
				Message: "its eviction is under way; an admission webhook can hold it for 30s, and so can a busy API server or a low --max-requests"}))
		}
	})
	recheck := func() error { _, err := e.conditions(uid); return err }
	err = evict(pace.Rechecking(ctx, recheck), e.actor.cluster.Client, w, e.actor.opened.Policy, metav1.DeleteOptions{Preconditions: conditions})
	slow.Stop()
	switch {
	case ctx.Err() != nil:
	case err == nil, apierrors.IsNotFound(err):
		e.mu.Lock()
		e.accepted[uid] = true
		e.mu.Unlock()
		sink(port.Result(action, err))
		e.queue.AddAfter(uid, evictionRest)
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		e.mu.Lock()
		e.refusedAt[uid] = time.Now()
		e.spareTryAt = time.Now().Add(spareTryRest)
		e.mu.Unlock()
		sink(port.Stall(uid, e.blame(ctx, w, err, events.ReasonDisruptionBudget)))
		if _, unknown := e.budgets.List(watching.Scope{Namespace: w.Namespace}); unknown == nil {
			e.queue.AddAfter(uid, evictionRest)
		} else {
			e.queue.AddRateLimited(uid)
		}
	case errors.Is(err, errWithdrawn), apierrors.IsConflict(err): // its conditions no longer hold, or evictions raced for one budget
		e.queue.AddRateLimited(uid)
	default:
		sink(port.Stall(uid, e.blame(ctx, w, err, events.ReasonEvictionRefused)))
		if delay, told := apierrors.SuggestsClientDelay(err); told {
			e.queue.AddAfter(uid, kubeapi.Seconds(int64(delay)))
		} else {
			e.queue.AddRateLimited(uid)
		}
	}
}

// conditions returns what the API server must find for the eviction to go ahead, or errWithdrawn.
func (e *evictor) conditions(uid string) (*metav1.Preconditions, error) {
	work := e.actor.work.Load()
	if _, wanted := e.stillWants(uid); !wanted ||
		e.actor.opened.Policy.Gentle && !slices.ContainsFunc(work.Stop, func(w events.Workload) bool { return w.UID == uid }) {
		return nil, errWithdrawn
	}
	// Without the UID, a retry would evict a StatefulSet's replacement of the same name.
	conditions := metav1.NewUIDPreconditions(uid)
	if work.WhileUnready[uid] {
		pod, _ := e.actor.tracker.Get(uid)
		if pod.Ready {
			return nil, errWithdrawn
		}
		conditions.ResourceVersion = new(strconv.FormatUint(pod.Rev, 10))
	}
	return conditions, nil
}

// rests reports whether a budget has refused the pod, and by its watch would do so again.
func (e *evictor) rests(ctx context.Context, uid string) bool {
	e.mu.Lock()
	w, wanted := e.wanted[uid]
	refusedAt, refused := e.refusedAt[uid]
	spare := refused && time.Now().After(e.spareTryAt)
	for other := range e.wanted { // it goes to the pod that has waited longest
		if !spare {
			break
		}
		at, waits := e.refusedAt[other]
		spare = !waits || !at.Before(refusedAt)
	}
	if spare {
		e.spareTryAt = time.Now().Add(spareTryRest)
	}
	e.mu.Unlock()
	if wanted && refused && !spare {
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

// budgetBlocker has no reason if the budgets cannot be read.
func (e *evictor) budgetBlocker(ctx context.Context, w events.Workload) events.Blocker {
	pod, _ := e.actor.tracker.Get(w.UID)
	budgets, err := e.budgets.List(watching.Scope{Namespace: w.Namespace})
	if err != nil {
		return events.Blocker{}
	}
	return pods.BudgetBlocker(budgets, pod, pods.Unhealthy(ctx, e.actor.cluster))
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

func evict(ctx context.Context, client clientset.Interface, w events.Workload, policy events.Policy, options metav1.DeleteOptions) error {
	// At zero the record goes at once, and the kubelet never reports back.
	if grace := time.Duration(cmp.Or(policy.GracePeriod, w.Grace)); policy.GracePeriod != 0 || grace < time.Second {
		options.GracePeriodSeconds = new(max(int64(grace/time.Second), 1))
	}
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	if policy.DisableEviction {
		return client.CoreV1().Pods(w.Namespace).Delete(ctx, w.Name, options)
	}
	body, err := json.Marshal(policyv1.Eviction{
		TypeMeta:   metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name}, DeleteOptions: &options,
	})
	if err != nil {
		return err
	}
	// client-go's own retries would sit out a budget's 10 s Retry-After without saying why.
	request := client.CoreV1().RESTClient().Post().Namespace(w.Namespace).Resource("pods").Name(w.Name).
		SubResource("eviction").SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).MaxRetries(0)
	for _, stage := range options.DryRun { // webhooks learn of a dry run only from here
		request.Param("dryRun", stage)
	}
	return request.Do(ctx).Error()
}
