// Package replicas reports how pods' owners stand: before an eviction, for a gentle drain, and after it, for the harm.
package replicas

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/objects"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// World is the part of a cluster that a drain changes, as it is or as a rehearsal predicts it.
type World interface {
	// Peers returns the active pods with that pods.GroupKey.
	Peers(namespace, key string) ([]*pods.Peer, error)
	// FreshPeers is Peers from a consistent read.
	FreshPeers(ctx context.Context, namespace, key string) ([]*pods.Peer, error)
	// Budgets returns those that select a pod.
	Budgets(ctx context.Context, pod pods.Tracked) ([]*pods.Budget, error)
	// Strangers counts the active pods that the budget selects, and that have another key.
	Strangers(budget *pods.Budget, key string) (int, error)
	Closed(ctx context.Context, node string) (bool, error)
	// Whole returns the pod with its resources and constraints, or nil if it has gone.
	Whole(ctx context.Context, pod pods.Tracked) (*corev1.Pod, error)
	// Leaving returns, whole, the pods of a namespace that are stopping or detached.
	Leaving(ctx context.Context, namespace string) ([]*corev1.Pod, error)
	// InItsOwnWay reports whether the pod's replacement has a place only once the pod has gone.
	InItsOwnWay(ctx context.Context, pod *corev1.Pod) (bool, error)
}

// Reading is one look at a world, and at the objects around it.
type Reading struct {
	World   World
	Objects *objects.Reader
}

// Of returns the facts of a running pod's owner. They have no UID if it has none that would replace it.
func (r Reading) Of(ctx context.Context, pod pods.Tracked) (events.Replicas, error) {
	if pods.GroupKey(pod.Workload) == "" {
		return events.Replicas{}, nil
	}
	facts := events.Replicas{UID: pod.UID, Owner: fsm.OwnerName(pod.Workload), Serving: pod.Ready}
	owner, err := r.ownerOf(ctx, pod)
	if err != nil {
		return facts, err
	}
	owner.describe(&facts)
	peers, err := r.peersOf(ctx, pod, owner)
	if err != nil {
		return facts, err
	}
	facts.Elsewhere = peers.elsewhere
	facts.Surplus = owner.setWants > 0 && peers.siblingsClosedIn >= owner.setWants
	facts.Trouble = fmt.Sprintf("%.1000s", cmp.Or(owner.failure, peers.trouble))
	if err := r.addBudget(ctx, &facts, pod, owner); err != nil {
		return facts, err
	}
	mayNeedReplacement := facts.Surge > 0 && (!facts.Elsewhere || facts.WantsSpare)
	if !mayNeedReplacement {
		return facts, nil
	}
	return facts, r.addObstacle(ctx, &facts, candidate{pod, owner, peers})
}

// addBudget names a budget that is spent, or that a detached pod would get round.
func (r Reading) addBudget(ctx context.Context, facts *events.Replicas, pod pods.Tracked, owner owner) error {
	budgets, err := r.World.Budgets(ctx, pod)
	if len(budgets) != 1 {
		return err
	}
	budget := budgets[0]
	status := budget.Status
	facts.AsksFirst = pods.AsksFirst(budget)
	if status.DisruptionsAllowed > 0 && !facts.AsksFirst {
		return nil
	}
	facts.Budget = budget.Namespace + "/" + budget.Name
	// Others are merely waited for: the budget allows one again once all the pods that it expects are healthy.
	onlySpareHelps := status.DesiredHealthy >= status.ExpectedPods || pod.DetachedBy != ""
	facts.WantsSpare = !facts.AsksFirst && status.CurrentHealthy == status.DesiredHealthy && onlySpareHelps
	if facts.Surge == 0 || int(status.DesiredHealthy) <= owner.wanted {
		return nil
	}
	strangers, err := r.World.Strangers(budget, pods.GroupKey(pod.Workload))
	facts.Unmeetable = int(status.DesiredHealthy) > owner.wanted+strangers
	return err
}

// peers is how a pod's fellow replicas stand.
type peers struct {
	// elsewhere is set if one is ready on an open node, and unplaced if one has no node.
	elsewhere, unplaced bool
	// siblingsClosedIn counts those on closed nodes that its own ReplicaSet has.
	siblingsClosedIn int
	trouble          string
}

func (r Reading) peersOf(ctx context.Context, pod pods.Tracked, owner owner) (found peers, _ error) {
	all, err := r.World.Peers(pod.Namespace, pods.GroupKey(pod.Workload))
	if err != nil {
		return found, err
	}
	for _, peer := range all {
		if peer.UID == pod.UID {
			continue
		}
		ready := pods.Ready(peer.Shape)
		if !ready && found.trouble == "" {
			found.trouble = peer.Name + " " + pods.WhyUnready(peer.Shape)
		}
		found.unplaced = found.unplaced || peer.Node == ""
		if peer.Node == "" || found.elsewhere { // each node costs a read
			continue
		}
		closed, err := r.World.Closed(ctx, peer.Node)
		if err != nil {
			return found, err
		}
		found.elsewhere = ready && !closed
		if closed && owner.has(peer) {
			found.siblingsClosedIn++
		}
	}
	return found, nil
}
