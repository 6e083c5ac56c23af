package gates

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// replicaGroup is the pods of one controller.
type replicaGroup struct {
	// drained are those in the drain's scope, and others the rest that have not finished.
	drained []events.Workload
	others  []*corev1.Pod
}

// replicasKey has a controller's wish read again whenever its number of pods changes.
type replicasKey struct {
	owner  string
	placed int
}

// replicaGroups returns those whose pods are replaced elsewhere, in the order of their owners.
func (r *Reader) replicaGroups(from sources) (groups []*replicaGroup, err error) {
	byOwner, namespaces := map[string]*replicaGroup{}, map[string]bool{}
	for _, pod := range r.tracker.InScope() {
		if kind := pod.Controller.Kind; kind != "" && kind != "Job" && kind != "DaemonSet" {
			if byOwner[pod.Owner] == nil {
				byOwner[pod.Owner] = &replicaGroup{}
			}
			byOwner[pod.Owner].drained, namespaces[pod.Namespace] = append(byOwner[pod.Owner].drained, pod), true
		}
	}
	for namespace := range namespaces {
		all, err := from.pods(watching.Scope{Namespace: namespace})
		if err != nil {
			return nil, err
		}
		for _, pod := range all {
			group := byOwner[pods.OwnerOf(pod)]
			if _, drained := r.tracker.Get(string(pod.UID)); !drained && group != nil && !pods.Terminal(pod) {
				group.others = append(group.others, pod)
			}
		}
	}
	for _, owner := range slices.Sorted(maps.Keys(byOwner)) {
		groups = append(groups, byOwner[owner])
	}
	return groups, nil
}

// size counts a pod that is terminating, here or under another drain, unless a newer one stands in for it.
func (g *replicaGroup) size() int {
	var size, leaving, standIns int
	var firstLeft time.Time
	leaves := func(at time.Time) {
		if leaving++; firstLeft.IsZero() || at.Before(firstLeft) {
			firstLeft = at
		}
	}
	for _, pod := range g.drained {
		if pod.Phase == events.PhaseRunning {
			size++
		} else if !pod.DeletedAt.IsZero() {
			leaves(pod.DeletedAt)
		}
	}
	for _, pod := range g.others {
		if at, _ := pods.AskedToStopAt(pod); pod.DeletionTimestamp != nil {
			leaves(cmp.Or(at, pod.DeletionTimestamp.Time))
		}
	}
	for _, pod := range g.others {
		if pod.DeletionTimestamp == nil {
			if size++; leaving > 0 && !pod.CreationTimestamp.Time.Before(firstLeft) {
				standIns++
			}
		}
	}
	return size + max(leaving-standIns, 0)
}

func (r *Reader) ownerFacts(ctx context.Context, from sources) (owners []events.Owner, err error) {
	groups, err := r.replicaGroups(from)
	for _, group := range groups {
		owner, first := group.describe(), group.drained[0]
		key := replicasKey{owner.Name, owner.Placed}
		if _, known := r.replicas[key]; !known {
			wanted, err := targets.Replicas(ctx, r.cluster.Client, first.Namespace, first.Controller)
			if err != nil {
				return nil, err
			}
			maps.DeleteFunc(r.replicas, func(old replicasKey, _ *int) bool { return old.owner == owner.Name })
			r.replicas[key] = wanted
		}
		owner.Wanted = r.replicas[key]
		owners = append(owners, owner)
	}
	return owners, err
}

// describe calls a pod fresh if it was made since the group's first pod here was asked to stop. Both
// times are the API server's, so no other clock, and no retry, matters.
func (g *replicaGroup) describe() events.Owner {
	owner := events.Owner{Name: g.drained[0].Owner, Workload: pods.Label(g.drained[0]), Lost: len(g.drained)}
	var since time.Time
	for _, pod := range g.drained {
		if owner.Before = max(owner.Before, pod.Peers); !pod.DeletedAt.IsZero() && (since.IsZero() || pod.DeletedAt.Before(since)) {
			since = pod.DeletedAt
		}
	}
	for _, pod := range g.others {
		if pod.DeletionTimestamp != nil {
			continue
		}
		fresh := !pod.CreationTimestamp.Time.Before(since)
		if owner.Placed++; pods.Ready(pod) {
			if owner.Ready++; fresh {
				owner.Fresh++
			}
			continue
		}
		if fresh {
			owner.Starting++
		}
		owner.Trouble = cmp.Or(owner.Trouble, pod.Name+" is not ready")
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				owner.Trouble = pod.Name + " cannot be scheduled: " + condition.Message
			}
		}
	}
	return owner
}
