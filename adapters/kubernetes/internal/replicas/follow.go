package replicas

import (
	"context"
	"errors"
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
	nodeView := cluster.NodeCaches.View(func(_ *corev1.Node, listed bool) {
		if listed {
			changed.Raise()
		}
	})
	defer podView.Close()
	defer budgetView.Close()
	defer nodeView.Close()
	watched := sources{cluster, podView.List, budgetView.List, nodeView.List, map[string]*corev1.Pod{}}
	for changed.Await(ctx, rereadInterval) {
		began := time.Now()
		observations, whole := watched.ofRunning(ctx, tracker, work())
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

// ofRunning returns the facts of the drain's running pods, and whether it left none out.
func (s sources) ofRunning(ctx context.Context, tracker *pods.Tracker, work *fsm.Work) (observations []events.Event, whole bool) {
	patience, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	whole = work.Closed
	var reading Reading
	for _, w := range work.Open {
		pod, known := tracker.Get(w.UID)
		if !known || pod.Phase != events.PhaseRunning {
			continue
		}
		if reading.World == nil {
			reading = s.look(pod.Host)
		}
		if !work.Closed { // the caches fill meanwhile
			_, _ = s.pods(watching.Scope{Namespace: pod.Namespace})
			_, _ = s.budgets(watching.Scope{Namespace: pod.Namespace})
			continue
		}
		if !pod.Watched { // the log does not say whether it is ready
			whole = false
			continue
		}
		facts, err := reading.Of(patience, pod)
		if errors.Is(err, watching.ErrNotSynced) {
			whole = false
			continue
		}
		if err != nil {
			facts = events.Replicas{UID: facts.UID, Owner: facts.Owner, Fault: kubeapi.Explain(err).Error()}
		}
		if facts.UID != "" && ctx.Err() == nil {
			observations = append(observations, port.Replicas(facts))
		}
	}
	return observations, whole
}
