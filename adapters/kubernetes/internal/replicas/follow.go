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

const (
	// rereadInterval finds what no watch here shows: a change in a Deployment, a ReplicaSet or another node.
	rereadInterval = 3 * time.Second
	// glanceInterval is that for what a service's cache says, which costs no request.
	glanceInterval = 500 * time.Millisecond
)

// Fleet is a service's cache of the whole cluster.
type Fleet interface {
	ServesElsewhere(key, node string) bool
}

// follower reads the facts of one drain's pods.
type follower struct {
	sources
	fleet Fleet
	// studied holds the UIDs of the pods that a glance has not been enough for. They get no other.
	studied map[string]bool
	// glanced is set if the last look relied on one.
	glanced bool
}

func (f *follower) interval() time.Duration {
	if f.glanced {
		return glanceInterval
	}
	return rereadInterval
}

// of reads a pod's namespace and owner only if the pod might be missed. Most are not, and a service would otherwise hold every pod twice.
func (f *follower) of(ctx context.Context, reading Reading, pod pods.Tracked) (events.Replicas, error) {
	key := pods.GroupKey(pod.Workload)
	mayGlance := key != "" && pod.DetachedBy == "" && !f.studied[pod.UID]
	if mayGlance && f.fleet.ServesElsewhere(key, pod.Host) {
		facts := events.Replicas{UID: pod.UID, Owner: fsm.OwnerName(pod.Workload), Serving: pod.Ready, Elsewhere: true}
		if err := reading.addBudget(ctx, &facts, pod, owner{}); err != nil || facts.Budget == "" {
			f.glanced = true
			return facts, err
		}
	}
	f.studied[pod.UID] = true
	return reading.Of(ctx, pod)
}

// Follow reports the facts of each running pod of a gentle drain, once its node is closed, until the context ends.
// Changed is raised for new work, and reported called after each look that left none out.
func Follow(ctx context.Context, cluster *watching.Cluster, fleet Fleet, tracker *pods.Tracker, work func() *fsm.Work, changed pace.Signal, sink port.Sink, reported func()) {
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
	watched := &follower{sources: sources{cluster, podView.List, budgetView.List, nodeView.List, map[string]*corev1.Pod{}}, fleet: fleet, studied: map[string]bool{}}
	for changed.Await(ctx, watched.interval()) {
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
func (f *follower) ofRunning(ctx context.Context, tracker *pods.Tracker, work *fsm.Work) (observations []events.Event, whole bool) {
	patience, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	whole = work.Closed
	f.glanced = false
	var reading Reading
	for _, w := range work.Open {
		pod, known := tracker.Get(w.UID)
		if !known || pod.Phase != events.PhaseRunning {
			continue
		}
		if reading.World == nil {
			reading = f.look(pod.Host)
		}
		if !work.Closed { // the caches fill meanwhile
			_, _ = f.pods(watching.Scope{Namespace: pod.Namespace})
			_, _ = f.budgets(watching.Scope{Namespace: pod.Namespace})
			continue
		}
		if !pod.Watched { // the log does not say whether it is ready
			whole = false
			continue
		}
		facts, err := f.of(patience, reading, pod)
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
