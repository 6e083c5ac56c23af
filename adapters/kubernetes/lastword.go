package kubernetes

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
)

// nodeAnswer is what the drained node's kubelet said at a final read.
type nodeAnswer struct {
	running runningPods
	fault   error
}

// survey finds the pods that were force-deleted before the drain began. Only a list that cannot be
// one cached from before then counts as having heard from the node.
func (a *agents) survey(ctx context.Context) {
	for a.whole && a.view.Fault(checkFeed) != nil && pace.Pause(ctx, 20*time.Millisecond) {
	}
	for round := 0; a.whole && round < 2; round++ {
		running, err := a.read(ctx, a.node, contactTimeout)
		if err != nil {
			return
		}
		if a.reportOrphans(ctx, running, false); round > 0 {
			a.sink(port.Heard(events.SignList))
		} else if !pace.Pause(ctx, kubeletCacheAge) {
			return
		}
	}
}

// reportOrphans reports the listed pods that have no record. With certain set, the records were read after the list.
func (a *agents) reportOrphans(ctx context.Context, running runningPods, certain bool) {
	if !a.whole {
		return // an orphan has no labels left to select it by
	}
	static := sync.OnceValue(func() map[string]bool { return a.staticPods(ctx) })
	for uid, pod := range running {
		known, tracked := a.tracker.get(uid)
		// The API server's UIDs have dashes. A static pod's is a hash, unless its file gives one.
		if known.Rev > 0 || known.Ignored != "" || !strings.Contains(uid, "-") {
			continue
		}
		orphan := events.Workload{
			UID: uid, Namespace: pod.namespace, Name: pod.name, Host: a.node,
			Phase: events.PhaseStopping, Recordless: true, Disputed: certain && pod.containers, Detail: orphanDetail,
		}
		if a.tracker.mirrors(uid) || static()[uid] {
			if orphan.Ignored, orphan.Disputed = ignoredStatic, false; !tracked {
				continue // its mirror pod is listed in its place
			}
		}
		a.sink(port.Workload(orphan))
	}
}

// staticPods finds those that have no mirror pod. If the kubelet does not say, they hold the drain.
func (a *agents) staticPods(ctx context.Context) map[string]bool {
	static := map[string]bool{}
	pods, _ := a.api.pods(ctx, a.node, knownPodsPath, contactTimeout)
	for i := range pods {
		origin := pods[i].Annotations["kubernetes.io/config.source"]
		static[string(pods[i].UID)] = origin == "file" || origin == "http"
	}
	return static
}

// readFresh asks until the list is too young to mislead. One cached before the drain began would
// miss a pod that started and was force-deleted just then, and one cached before a stop still shows that pod.
func (a *agents) readFresh(ctx context.Context, node string, timeout time.Duration, open []events.Workload) (runningPods, error) {
	for {
		began := time.Now()
		running, err := a.read(ctx, node, timeout)
		if err != nil {
			return nil, err
		}
		disputed, undecided := a.tracker.dispute(running, open, began.Add(-kubeletCacheAge))
		first := a.first.Load()
		if !undecided && (!a.whole || !maps.Equal(first.running, running) || began.Sub(first.at) > kubeletCacheAge) {
			for _, w := range disputed {
				a.sink(port.Workload(w))
			}
			return running, nil
		}
		pace.Pause(ctx, kubeletPace/2)
	}
}

// lastWord asks the nodes once more before a drain completes. Any sign of life voids an attestation,
// and a pod that the kubelet still lists is not presumed.
func (a *agents) lastWord(ctx context.Context) (drained nodeAnswer) {
	work := a.orders.Load()
	timeouts := map[string]time.Duration{}
	if a.node != "" {
		timeouts[a.node] = contactTimeout
	}
	for _, w := range work.Open {
		if w.Host != "" {
			timeouts[w.Host] = contactTimeout
		}
	}
	for _, host := range work.Heartbeats {
		a.listen(ctx, host)
		timeouts[host] = time.Second // said to be off, so an answer is unlikely
	}
	for host, timeout := range timeouts {
		if !a.sameMachine(ctx, host) {
			continue
		}
		began := time.Now()
		answer, err := a.readFresh(ctx, host, timeout, work.Open)
		if host == a.node {
			drained = nodeAnswer{answer, err}
		}
		if err != nil {
			continue
		}
		for _, w := range work.Open {
			if _, listed := answer[w.UID]; listed && fsm.Unaccounted(w) {
				a.sink(port.Workload(afterKubeletRead(w, answer, nil, 0)))
			}
		}
		if len(work.Open) > 0 {
			a.sink(port.Host(events.Host{Name: host, AliveAfter: began.UTC()}))
		}
	}
	return drained
}

// describeAnswer adds to a check what the drained node's kubelet said, or why it did not.
func (a *agents) describeAnswer(ctx context.Context, answer nodeAnswer, check *events.Check) events.Sign {
	work := a.orders.Load()
	switch {
	case !a.whole:
		return ""
	case answer.fault == nil:
		check.NodeChecked = true
		return events.SignList
	}
	check.Unanswered = whyUnanswered(answer.fault)
	if !apierrors.IsForbidden(answer.fault) && !work.Off {
		if _, err := a.api.pods(ctx, a.node, knownPodsPath, 2*time.Second); err == nil {
			check.RuntimeDown = true
			return events.SignLease
		}
	}
	if !work.Listen {
		return ""
	}
	switch mayReadLease := a.listen(ctx, a.node); {
	case mayReadLease && apierrors.IsForbidden(answer.fault):
		check.Unanswered = "it has yet to renew its lease"
	case mayReadLease:
		check.Unanswered += ", and it has yet to renew its lease"
	case apierrors.IsForbidden(answer.fault):
		return events.SignReadiness
	default:
		check.Unanswered += ", and its lease cannot be read without the right to get leases in " + corev1.NamespaceNodeLease
	}
	return ""
}
