package kubernetes

import (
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
	stopped []events.Workload
	// ready counts its pods that are Ready elsewhere, and fresh those of them made since the drain began.
	ready, fresh int
	// starting counts those made since then that are not Ready yet.
	starting int
	// trouble is why one of its pods is not ready.
	trouble string
}

// replacementHolds holds a drain until each owner has made up for its stopped pods, or has all that
// it wants. So an owner that was short of pods before the drain does not hold it for that.
func (w *watcher) replacementHolds(ctx context.Context) ([]events.Blocker, error) {
	broods, namespaces := map[string]*brood{}, map[string]bool{}
	for _, pod := range w.tracker.inScope() {
		if kind, _, _ := strings.Cut(pod.Owner, " "); kind != "" && kind != "Job" && kind != "DaemonSet" {
			if broods[pod.Owner] == nil {
				broods[pod.Owner] = &brood{}
			}
			broods[pod.Owner].stopped, namespaces[pod.Namespace] = append(broods[pod.Owner].stopped, pod), true
		}
	}
	for namespace := range namespaces {
		if _, err := listerOf[*corev1.Pod](w.adapter.client.CoreV1().Pods(namespace), "").each(ctx, func(pod *corev1.Pod) error {
			if _, drained := w.tracker.get(string(pod.UID)); !drained && broods[ownerOf(pod)] != nil {
				broods[ownerOf(pod)].add(pod, w.memory.StartedAt)
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	var holds []events.Blocker
	for _, owner := range slices.Sorted(maps.Keys(broods)) {
		b := broods[owner]
		// Drains that run at once see the same new pods, so none can call a ready one its own while others start.
		if b.fresh >= len(b.stopped) && b.starting == 0 {
			continue
		}
		wanted, known, err := w.wanted(ctx, owner)
		if err != nil {
			return nil, err
		}
		if known && b.ready >= wanted {
			continue
		}
		message := fmt.Sprintf("%s has %d of %d replacements ready", owner, b.fresh, max(len(b.stopped), b.fresh+b.starting))
		if b.trouble != "" {
			message += "; " + b.trouble
		}
		holds = append(holds, events.Blocker{Reason: events.ReasonReplacementNotReady, Workload: label(b.stopped[0]), Subject: owner, Message: message})
	}
	return holds, nil
}

func (b *brood) add(pod *corev1.Pod, since time.Time) {
	if pod.DeletionTimestamp != nil || terminal(pod) {
		return
	}
	fresh := !pod.CreationTimestamp.Time.Before(since.Truncate(time.Second))
	if podReady(pod) {
		if b.ready++; fresh {
			b.fresh++
		}
		return
	}
	if fresh {
		b.starting++
	}
	if b.trouble == "" {
		b.trouble = pod.Name + " is not ready"
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			b.trouble = pod.Name + " cannot be scheduled: " + condition.Message
		}
	}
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
