package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/events"
)

// brood is the pods of one owner.
type brood struct {
	// drained are those in the drain's scope, and others the rest that have not finished.
	drained []events.Workload
	others  []*corev1.Pod
}

func (w *watcher) broods(ctx context.Context) (map[string]*brood, error) {
	broods, namespaces := map[string]*brood{}, map[string]bool{}
	for _, pod := range w.tracker.inScope() {
		if kind, _, _ := strings.Cut(pod.Owner, " "); kind != "" && kind != "Job" && kind != "DaemonSet" {
			if broods[pod.Owner] == nil {
				broods[pod.Owner] = &brood{}
			}
			broods[pod.Owner].drained, namespaces[pod.Namespace] = append(broods[pod.Owner].drained, pod), true
		}
	}
	for namespace := range namespaces {
		if _, err := listerOf[*corev1.Pod](w.adapter.client.CoreV1().Pods(namespace), "").each(ctx, func(pod *corev1.Pod) error {
			b := broods[ownerOf(pod)]
			if _, drained := w.tracker.get(string(pod.UID)); !drained && b != nil && !terminal(pod) {
				b.others = append(b.others, pod)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return broods, nil
}

// countPeers logs each owner's size before its pods are asked to stop. If it cannot, the gate goes by what the owner wants.
func (w *watcher) countPeers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	broods, _ := w.broods(ctx)
	for owner, b := range broods {
		w.tracker.count(owner, b.size())
	}
}

// size counts a pod that is terminating, here or under another drain, unless a newer one stands in for it.
func (b *brood) size() int {
	var size, leaving, standIns int
	var firstLeft time.Time
	leaves := func(at time.Time) {
		if leaving++; firstLeft.IsZero() || at.Before(firstLeft) {
			firstLeft = at
		}
	}
	for _, pod := range b.drained {
		if pod.Phase == events.PhaseRunning {
			size++
		} else if !pod.DeletedAt.IsZero() {
			leaves(pod.DeletedAt)
		}
	}
	for _, pod := range b.others {
		if at, _ := askedToStopAt(pod); pod.DeletionTimestamp != nil {
			leaves(cmp.Or(at, pod.DeletionTimestamp.Time))
		}
	}
	for _, pod := range b.others {
		if pod.DeletionTimestamp == nil {
			if size++; leaving > 0 && !pod.CreationTimestamp.Time.Before(firstLeft) {
				standIns++
			}
		}
	}
	return size + max(leaving-standIns, 0)
}

// replacementHolds holds a drain until each owner has made up for its stopped pods, or has all that
// it wants. So an owner that was short of pods before the drain does not hold it for that.
func (w *watcher) replacementHolds(ctx context.Context) ([]events.Blocker, error) {
	broods, err := w.broods(ctx)
	if err != nil {
		return nil, err
	}
	var holds []events.Blocker
	for _, owner := range slices.Sorted(maps.Keys(broods)) {
		wanted, known, err := w.wanted(ctx, owner)
		if err != nil {
			return nil, err
		}
		if b := broods[owner]; !b.replaced(wanted, known) {
			holds = append(holds, events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: label(b.drained[0]), Subject: owner,
				Message: owner + " has " + b.shortfall(wanted, known)})
		}
	}
	return holds, nil
}

// replacements is a brood's pods elsewhere. Those made since its first pod here was asked to stop are
// either fresh or still starting. Both times are the API server's, so no other clock, and no retry, matters.
type replacements struct {
	placed, ready, fresh, starting int
	// peers is the owner's size before, and needed how many pods it must have again.
	peers, needed int
	trouble       string
}

func (b *brood) count(wanted int, known bool) (r replacements) {
	var since time.Time
	for _, pod := range b.drained {
		if r.peers = max(r.peers, pod.Peers); !pod.DeletedAt.IsZero() && (since.IsZero() || pod.DeletedAt.Before(since)) {
			since = pod.DeletedAt
		}
	}
	if r.needed = r.peers; known {
		r.needed = min(wanted, cmp.Or(r.peers, wanted))
	}
	for _, pod := range b.others {
		if pod.DeletionTimestamp != nil {
			continue
		}
		fresh := !pod.CreationTimestamp.Time.Before(since)
		if r.placed++; podReady(pod) {
			if r.ready++; fresh {
				r.fresh++
			}
			continue
		}
		if fresh {
			r.starting++
		}
		r.trouble = cmp.Or(r.trouble, "; "+pod.Name+" is not ready")
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				r.trouble = "; " + pod.Name + " cannot be scheduled: " + condition.Message
			}
		}
	}
	return r
}

func (b *brood) replaced(wanted int, known bool) bool {
	r := b.count(wanted, known)
	if known && r.ready >= wanted || !known && r.peers > 0 && r.ready >= r.peers {
		return true
	}
	// Drains that run at once see the same new pods, so none can call a ready one its own while others start or are yet to be made.
	return r.fresh >= len(b.drained) && r.starting == 0 && r.placed >= r.needed
}

func (b *brood) shortfall(wanted int, known bool) string {
	r := b.count(wanted, known)
	unmade := max(r.needed-r.placed, 0)
	if unmade > 0 && r.trouble == "" {
		r.trouble = fmt.Sprintf("; its controller has yet to make %d", unmade)
	}
	return fmt.Sprintf("%d of %d replacements ready%s", r.fresh, max(len(b.drained), r.fresh+r.starting+unmade), r.trouble)
}

// wanted returns an owner's replica count, where its kind and the credentials allow.
func (w *watcher) wanted(ctx context.Context, owner string) (replicas int, known bool, err error) {
	kind, path, _ := strings.Cut(owner, " ")
	namespace, name, _ := strings.Cut(path, "/")
	target := events.Target{Namespace: namespace}
	switch kind {
	case "ReplicaSet":
		target.Kind = events.KindDeployment
	case "StatefulSet", "ReplicationController":
		target.Kind, _ = events.ParseKind(kind)
	default:
		return 0, false, nil
	}
	api, makers := controllerAPIs(w.adapter.client, target)
	if makers != nil {
		api = *makers
	}
	found, err := api.get(ctx, name)
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return 0, apierrors.IsNotFound(err), nil
	} else if err != nil {
		return 0, false, err
	}
	return int(found.replicas), true, nil
}

func ownerOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.Kind + " " + pod.Namespace + "/" + owner.Name
	}
	return ""
}
