package gates

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
)

// replicaGroup is the pods of one controller.
type replicaGroup struct {
	// member is one of its pods, which says whose they are.
	member events.Workload
	// since is when it lost its first pod here, by the API server's clock, where that is known.
	since time.Time
	// drained are those in the drain's scope, and others the rest that have not finished.
	drained []events.Workload
	others  []*corev1.Pod
}

func (g *replicaGroup) addDrained(pod events.Workload) {
	g.drained = append(g.drained, pod)
	if pod.DeletedAt.IsZero() {
		return
	}
	if g.since.IsZero() || pod.DeletedAt.Before(g.since) {
		g.since = pod.DeletedAt
	}
}

// replicasKey has the count that a controller wants read again whenever its number of pods changes.
type replicasKey struct {
	owner  string
	placed int
}

// replicaGroups returns them in the order of their keys.
func (r *Reader) replicaGroups(from sources) (groups []*replicaGroup, err error) {
	byKey := map[string]*replicaGroup{}
	namespaces := map[string]bool{}
	for _, pod := range r.tracker.InScope() {
		if key := pods.GroupKey(pod); key != "" {
			byKey[key] = cmp.Or(byKey[key], &replicaGroup{member: pod})
			byKey[key].addDrained(pod)
		}
	}
	for key, group := range r.displaced {
		byKey[key] = cmp.Or(byKey[key], &group)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		groups = append(groups, byKey[key])
		namespaces[byKey[key].member.Namespace] = true
	}
	for namespace := range namespaces {
		all, err := from.pods(watching.Scope{Namespace: namespace})
		if err != nil {
			return nil, err
		}
		for _, pod := range all {
			group := byKey[pods.GroupKeyOf(pod)]
			if _, drained := r.tracker.Get(string(pod.UID)); !drained && group != nil && !pods.Terminal(pod) {
				group.others = append(group.others, pod)
			}
		}
	}
	return groups, nil
}

// displacedWindow is how far back a node's closing may be for pods to be taken for its replacements.
const displacedWindow = 24 * time.Hour

// findDisplaced finds the owners that may have lost pods to a node that was closed before the drain
// began. Nothing says which did, so it takes every owner of an unready pod that was made since.
func (r *Reader) findDisplaced(ctx context.Context) error {
	node, _, _, err := watching.GetOne(ctx, r.cluster.Nodes(watching.Scope{Name: r.node}))
	if err != nil {
		return err
	}
	displaced := map[string]replicaGroup{}
	if node == nil || r.sawClosing(node) {
		r.displaced = displaced
		return nil
	}
	since := targets.ClosedAt(node)
	if earliest := time.Now().Add(-displacedWindow); since.Before(earliest) {
		since = earliest
	}
	_, err = r.cluster.Pods(watching.Scope{}).Each(ctx, func(pod *corev1.Pod) error {
		starting := pods.Active(pod) && !pods.Ready(pod)
		if key := pods.GroupKeyOf(pod); key != "" && starting && madeSince(pod, since) {
			displaced[key] = replicaGroup{member: pods.Rules{}.Describe(pod, false, events.Workload{}), since: since}
		}
		return nil
	})
	if err == nil {
		r.displaced = displaced
	}
	return err
}

func madeSince(pod *corev1.Pod, since time.Time) bool {
	return !pod.CreationTimestamp.Time.Before(since)
}

func unschedulable(pod *corev1.Pod) bool {
	refused := func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }
	return pod.Spec.NodeName == "" && slices.ContainsFunc(pod.Status.Conditions, refused)
}

// sawClosing reports whether the node was closed after the drain began, so that it has seen every pod go.
func (r *Reader) sawClosing(node *corev1.Node) bool {
	const slack = 2 * time.Second // the API's times are in whole seconds
	own := kubeapi.SetBy(&node.ObjectMeta, kubeapi.FieldManager, "spec", "unschedulable")
	closedByThisDrain := own && targets.ClosedAt(node).Add(slack).After(r.startedAt)
	return r.sawOpen.Load() || closedByThisDrain
}

// size counts a pod that is terminating, here or under another drain, unless a newer one stands in for it.
func (g *replicaGroup) size() int {
	var size, leaving, standIns int
	var firstLeft time.Time
	leaves := func(at time.Time) {
		leaving++
		if firstLeft.IsZero() || at.Before(firstLeft) {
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
			size++
			if leaving > 0 && madeSince(pod, firstLeft) {
				standIns++
			}
		}
	}
	return size + max(leaving-standIns, 0)
}

func (r *Reader) ownerFacts(ctx context.Context, from sources) (owners []events.Owner, err error) {
	groups, err := r.replicaGroups(from)
	for _, group := range groups {
		owner := group.describe()
		first := group.member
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

// OwnerOf returns how an owner stands that lost these pods at that time, and has those others. It lacks Wanted.
func OwnerOf(drained []events.Workload, others []*corev1.Pod, since time.Time) events.Owner {
	group := replicaGroup{member: drained[0], since: since, drained: drained, others: others}
	return group.describe()
}

// describe calls a pod fresh if it was made since the group's first pod here was asked to stop. Both
// times are the API server's, so no other clock, and no retry, matters.
func (g *replicaGroup) describe() events.Owner {
	owner := events.Owner{Name: g.member.Owner, Workload: pods.Label(g.member), Lost: len(g.drained)}
	for _, pod := range g.drained {
		owner.Before = max(owner.Before, pod.Peers)
	}
	for _, pod := range g.others {
		if pod.DeletionTimestamp != nil {
			continue
		}
		fresh := madeSince(pod, g.since)
		owner.Placed++
		if pods.Ready(pod) {
			owner.Ready++
			if fresh {
				owner.Fresh++
			}
			continue
		}
		if fresh {
			owner.Starting++
		}
		if unschedulable(pod) {
			owner.Unplaced++
			owner.Group = pods.GroupKey(g.member)
		}
		if owner.Trouble == "" || pod.Spec.NodeName == "" {
			owner.Trouble = pods.Trouble(pod)
		}
	}
	return owner
}
