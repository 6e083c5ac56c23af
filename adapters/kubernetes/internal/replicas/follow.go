package replicas

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rereadInterval finds what no watch here shows: a change in a Deployment, a ReplicaSet or another node.
const rereadInterval = 3 * time.Second

// Follow reports the facts of each running pod of a gentle drain, once its node is closed, until the context ends.
// Changed is raised for new work, and reported called after each look that left none out.
func Follow(ctx context.Context, cluster *watching.Cluster, tracker *pods.Tracker, work func() *fsm.Work, changed pace.Signal, sink port.Sink, reported func()) {
	podView := cluster.PodCaches.View(func(*corev1.Pod, bool) { changed.Raise() })
	budgetView := cluster.BudgetCaches.View(func(*pods.Budget, bool) { changed.Raise() })
	defer podView.Close()
	defer budgetView.Close()
	for changed.Await(ctx, rereadInterval) {
		began := time.Now()
		now := work()
		reading := Reading{Client: cluster.Client, Pods: podView.List, Budgets: budgetView.List, Closed: map[string]bool{}}
		patience, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
		var observations []events.Event
		whole := now.Closed
		for _, w := range now.Open {
			pod, known := tracker.Get(w.UID)
			if !known || pod.Phase != events.PhaseRunning {
				continue
			}
			reading.Closed[pod.Host] = true
			if !now.Closed { // the caches fill meanwhile
				_, _ = podView.List(watching.Scope{Namespace: pod.Namespace})
				_, _ = budgetView.List(watching.Scope{Namespace: pod.Namespace})
				continue
			}
			if !pod.Watched { // the log does not say whether it is ready
				whole = false
				continue
			}
			facts, err := reading.Of(patience, pod)
			if err != nil {
				facts = events.Replicas{UID: facts.UID, Owner: facts.Owner, Fault: kubeapi.Explain(err).Error()}
			}
			if errors.Is(err, watching.ErrNotSynced) {
				whole = false
			} else if facts.UID != "" && ctx.Err() == nil {
				observations = append(observations, port.Replicas(facts))
			}
		}
		cancel()
		if len(observations) > 0 {
			sink(observations...)
		}
		if whole {
			reported()
		}
		if whole && len(observations) > 0 {
			pace.Pause(ctx, 200*time.Millisecond) // a busy namespace must not mean a read for each change
		}
		pace.Yield(ctx, began)
	}
}

// Outages finds the owners that a drain leaves with no ready replica.
type Outages struct {
	Cluster *watching.Cluster
	Tracker *pods.Tracker
	// Ready, if it knows, says without a request whether the owner with that pods.GroupKey has a ready pod.
	Ready func(key string) (ready, known bool)

	mu     pace.Mutex
	looked map[string]bool // by UID
}

// Report looks once at each owner whose last ready pod in the scope has been asked to stop. What the
// credentials do not show is not reported.
func (o *Outages) Report(ctx context.Context, sink port.Sink) {
	o.mu.Lock()
	defer o.mu.Unlock()
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	if o.looked == nil {
		o.looked = map[string]bool{}
	}
	doubtful := map[string]map[string]string{} // the pods' UIDs, by namespace and group
	lost := o.Tracker.LastToServe()
	for _, key := range slices.Sorted(maps.Keys(lost)) {
		var pod pods.Tracked
		for _, one := range lost[key] {
			if !o.looked[one.UID] {
				o.looked[one.UID] = true
				pod = one
			}
		}
		if pod.UID == "" {
			continue
		}
		if ready, known := o.Ready(key); !known {
			if doubtful[pod.Namespace] == nil {
				doubtful[pod.Namespace] = map[string]string{}
			}
			doubtful[pod.Namespace][key] = pod.UID
		} else if !ready {
			sink(port.Outage(pod.UID))
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(doubtful)) {
		for _, uid := range o.unserved(ctx, namespace, doubtful[namespace]) {
			sink(port.Outage(uid))
		}
	}
}

// unserved strikes out each group that has a ready pod, and returns the UIDs of the rest.
func (o *Outages) unserved(ctx context.Context, namespace string, groups map[string]string) []string {
	if err := o.Cluster.Pods(watching.Scope{Namespace: namespace}).Search(ctx, func(pod *corev1.Pod) bool {
		if pod.DeletionTimestamp == nil && pods.Ready(pod) {
			delete(groups, pods.GroupKeyOf(pod))
		}
		return len(groups) == 0
	}); err != nil {
		return nil
	}
	return slices.Sorted(maps.Values(groups))
}
