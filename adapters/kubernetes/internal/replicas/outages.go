package replicas

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Outages finds the owners that a drain leaves with no ready replica.
type Outages struct {
	Cluster *watching.Cluster
	Tracker *pods.Tracker
	Gentle  bool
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
	toRead := map[string]map[string]string{} // the pods' UIDs, by namespace and group
	lost := o.Tracker.LastToServe()
	for _, key := range slices.Sorted(maps.Keys(lost)) {
		pod, isNews := o.markLooked(lost[key])
		if !isNews {
			continue
		}
		ready, known := o.Ready(key)
		if known && !ready {
			o.reportIfWanted(ctx, pod.UID, sink)
		}
		if !known {
			if toRead[pod.Namespace] == nil {
				toRead[pod.Namespace] = map[string]string{}
			}
			toRead[pod.Namespace][key] = pod.UID
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(toRead)) {
		for _, uid := range o.unserved(ctx, namespace, toRead[namespace]) {
			o.reportIfWanted(ctx, uid, sink)
		}
	}
}

// reportIfWanted leaves out a pod that went because its owner was deleted, or scaled to zero.
func (o *Outages) reportIfWanted(ctx context.Context, uid string, sink port.Sink) {
	pod, _ := o.Tracker.Get(uid)
	var wanted *int
	if o.Gentle || !pod.Evicted { // a gentle drain may have been waiting for just that
		wanted, _ = targets.Replicas(ctx, o.Cluster.Client, pod.Namespace, pod.Controller) // if that is unknown, it counts
	}
	if wanted == nil || *wanted > 0 {
		sink(port.Outage(uid))
	}
}

// markLooked returns one of the pods that had yet to be looked at, if there was any.
func (o *Outages) markLooked(lost []pods.Tracked) (pod pods.Tracked, found bool) {
	if o.looked == nil {
		o.looked = map[string]bool{}
	}
	for _, one := range lost {
		if !o.looked[one.UID] {
			o.looked[one.UID] = true
			pod = one
			found = true
		}
	}
	return pod, found
}

// unserved strikes out each group that has a ready pod, and returns the UIDs of the rest.
func (o *Outages) unserved(ctx context.Context, namespace string, groups map[string]string) []string {
	err := o.Cluster.Pods(watching.Scope{Namespace: namespace}).Search(ctx, func(pod *corev1.Pod) bool {
		if pod.DeletionTimestamp == nil && pods.Ready(pod) {
			delete(groups, pods.GroupKeyOf(pod))
		}
		return len(groups) == 0
	})
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Values(groups))
}
