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
	e := &evictor{
		actor: actor, intend: intend, queue: workqueue.NewTypedRateLimitingQueue[string](pace.NewRetries(evictionRest)),
		accepted: map[string]bool{}, refusedAt: map[string]time.Time{},
	}
	e.budgets = actor.cluster.BudgetCaches.View(e.budgetChanged)
	e.startWorker = func() { e.workers.Go(func() { e.work(ctx) }) }
	return e
}

func (e *evictor) work(ctx context.Context) {
	for {
		uid, shutDown := e.queue.Get()
		if shutDown {
			return
		}
		e.try(ctx, uid)
		e.queue.Done(uid)
	}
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
	e.wanted = wanted
	workers := min(len(wanted), max(concurrentEvictions, len(wanted)/maxRounds))
	for e.started < workers {
		e.startWorker()
		e.started++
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
		affected := listed || w.Namespace == budget.Namespace
		if affected && !e.accepted[uid] {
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
	if _, wanted := e.stillWants(uid); !wanted {
		e.queue.Forget(uid)
		return
	}
	if err := e.intend(ctx, action); err != nil {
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
	err = e.send(ctx, w, conditions)
	if ctx.Err() != nil {
		return
	}
	switch {
	case err == nil, apierrors.IsNotFound(err):
		e.accept(uid)
		e.actor.sink(port.Result(action, err))
		e.queue.AddAfter(uid, evictionRest)
	case apierrors.HasStatusCause(err, policyv1.DisruptionBudgetCause):
		e.awaitBudget(ctx, w, err)
	case errors.Is(err, errWithdrawn), apierrors.IsConflict(err): // its conditions no longer hold, or evictions raced for one budget
		e.queue.AddRateLimited(uid)
	default:
		e.retryRefused(ctx, w, err)
	}
}

// send makes the request, and says so if it is slow.
func (e *evictor) send(ctx context.Context, w events.Workload, conditions *metav1.Preconditions) error {
	slow := time.AfterFunc(slowEviction, func() {
		if e.queue.NumRequeues(w.UID) == 0 { // on a later try, the last refusal says more
			e.actor.sink(port.Stall(w.UID, events.Blocker{Reason: events.ReasonRunning,
				Message: "its eviction is under way; an admission webhook can hold it for 30s, and so can a busy API server or a low --max-requests"}))
		}
	})
	defer slow.Stop()
	ctx = pace.Rechecking(ctx, func() error {
		_, err := e.conditions(w.UID)
		return err
	})
	return evict(ctx, e.actor.cluster.Client, w, e.actor.opened, metav1.DeleteOptions{Preconditions: conditions})
}

func (e *evictor) accept(uid string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.accepted[uid] = true
}

func (e *evictor) retryRefused(ctx context.Context, w events.Workload, refusal error) {
	e.actor.sink(port.Stall(w.UID, e.blame(ctx, w, refusal, events.ReasonEvictionRefused)))
	if delay, told := apierrors.SuggestsClientDelay(refusal); told {
		e.queue.AddAfter(w.UID, kubeapi.Seconds(int64(delay)))
	} else {
		e.queue.AddRateLimited(w.UID)
	}
}

// conditions returns what the API server must find for the eviction to go ahead, or errWithdrawn.
func (e *evictor) conditions(uid string) (*metav1.Preconditions, error) {
	work := e.actor.work.Load()
	_, wanted := e.stillWants(uid)
	heldAgain := e.actor.opened.Policy.Gentle && !slices.ContainsFunc(work.Stop, func(w events.Workload) bool { return w.UID == uid })
	if !wanted || heldAgain {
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

func evict(ctx context.Context, client clientset.Interface, w events.Workload, drain events.Opened, options metav1.DeleteOptions) error {
	policy := drain.Policy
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
		TypeMeta:      metav1.TypeMeta{APIVersion: "policy/v1", Kind: "Eviction"},
		ObjectMeta:    metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, Annotations: map[string]string{pods.EvictedBy: drain.ID}},
		DeleteOptions: &options,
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
