package rehearsal

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/quota"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// This file is what the cluster does by itself: controllers make replacements, and the scheduler places them.

// somewhere is an open node that the model knows nothing of.
const somewhere = "(another node)"

// newcomer is a pod that the model has made.
type newcomer struct {
	// of is the pod that it replaces, and running the shape that it has once it has a node.
	of      *pods.Peer
	running *corev1.Pod
	// placement is the scheduler's last answer.
	placement wire.Placement
}

// replace has the pod's controller make another, which has no node yet.
func (w *World) replace(ctx context.Context, old *pods.Peer) *pods.Peer {
	running := *old.Shape
	running.CreationTimestamp = metav1.NewTime(w.now)
	isBroken := old.Node != "" && pods.Fault(old.Shape) != "" // and its replacement would be no better
	if !isBroken {
		running.Status = readyStatus(old.Shape)
		running.Status.StartTime = &running.CreationTimestamp
	}
	pod := &pods.Peer{UID: fmt.Sprint("newcomer-", len(w.newcomers)), Name: "the replacement of " + old.Name, Shape: pending(&running, "")}
	if first, again := w.newcomers[old.UID]; again {
		pod.Name = old.Name
		old = &pods.Peer{Name: first.of.Name, Node: old.Node, Shape: old.Shape}
	}
	w.newcomers[pod.UID] = newcomer{of: old, running: &running}
	w.undos = append(w.undos, func() { delete(w.newcomers, pod.UID) })
	w.change(ctx, nil, pod)
	return pod
}

// overdrawnQuota names one that would refuse the pod's replacement even once the pod has gone, or nothing.
func (w *World) overdrawnQuota(ctx context.Context, pod *pods.Peer) string {
	quotas, _ := w.objects.Quotas.In(ctx, pod.Shape.Namespace) // they are optional
	if len(quotas) == 0 {
		return ""
	}
	return quota.Full(quotas, pod.Shape, append(slices.Clone(w.leaving[pod.Shape.Namespace]), pod.Shape))
}

func pending(shape *corev1.Pod, why string) *corev1.Pod {
	waiting := *shape
	waiting.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: shape.Status.QOSClass}
	if why != "" {
		waiting.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: why},
		}
	}
	return &waiting
}

// schedule gives each newcomer with no node a try, the most important first. It returns those that got one.
func (w *World) schedule(ctx context.Context) (placed []*pods.Peer) {
	waiting := slices.Clone(w.byNode[""])
	slices.SortStableFunc(waiting, func(a, b *pods.Peer) int {
		return cmp.Compare(scheduling.PodPriority(b.Shape), scheduling.PodPriority(a.Shape))
	})
	for _, pod := range waiting {
		made, isNewcomer := w.newcomers[pod.UID]
		if !isNewcomer {
			continue
		}
		made.placement = w.place(ctx, made)
		made.placement.Workload = made.of.Label()
		w.setNewcomer(pod.UID, made)
		next := &pods.Peer{UID: pod.UID, Name: pod.Name, Node: cmp.Or(made.placement.Node, somewhere), Shape: made.running}
		if made.placement.Fits == wire.FitsNot {
			next.Node = ""
			next.Shape = pending(made.running, "it "+FitsNowhere(made.placement))
		} else {
			placed = append(placed, next)
		}
		w.change(ctx, pod, next)
	}
	return placed
}

func (w *World) setNewcomer(uid string, made newcomer) {
	before := w.newcomers[uid]
	w.newcomers[uid] = made
	w.undos = append(w.undos, func() { w.newcomers[uid] = before })
}

// FitsNowhere says that of a placement.
func FitsNowhere(placement wire.Placement) string {
	return "fits on no other node (" + placement.Reason + "), unless an autoscaler adds room"
}

func (w *World) place(ctx context.Context, made newcomer) wire.Placement {
	if node := w.fixedNode(ctx, made.running); node != "" {
		return wire.Placement{Fits: wire.FitUnknown, Node: node, Reason: "its controller names its node itself"}
	}
	if w.scheduler() == nil {
		return wire.Placement{Fits: wire.FitUnknown, Reason: "the nodes cannot be listed"}
	}
	placement := w.room.Place(ctx, made.running, made.of.Node)
	if placement.Fits == wire.Fits && !w.allPods {
		placement.Fits = wire.FitUnknown
		placement.Reason = "the pods of other namespaces were not read"
	}
	return placement
}

// fixedNode returns the node that the pod's owner names in its template, as far as that can be read.
func (w *World) fixedNode(ctx context.Context, shape *corev1.Pod) string {
	if !pods.Pinned(shape) {
		return ""
	}
	switch owner := pods.ControllerOf(shape); owner.Kind {
	case "ReplicaSet":
		if set, err := w.objects.ReplicaSets.Get(ctx, shape.Namespace, owner.Name); err == nil {
			return set.Spec.Template.Spec.NodeName
		}
	case "StatefulSet":
		if set, err := w.objects.StatefulSets.Get(ctx, shape.Namespace, owner.Name); err == nil {
			return set.Spec.Template.Spec.NodeName
		}
	}
	return ""
}

// detached returns the pod as a drain leaves it.
func detached(pod *pods.Peer, mark pods.Detachment) *pods.Peer {
	text, _ := json.Marshal(mark) // it holds only text and a time
	shape := *pod.Shape
	shape.Labels = pods.WithoutHash(shape.Labels)
	shape.Annotations = map[string]string{}
	maps.Copy(shape.Annotations, pod.Shape.Annotations)
	shape.Annotations[pods.DetachedAnnotation] = string(text)
	return &pods.Peer{UID: pod.UID, Name: pod.Name, Node: pod.Node, Shape: &shape}
}

// attached returns the pod as it is once it has been put back.
func attached(pod *pods.Peer) *pods.Peer {
	shape := *pod.Shape
	shape.Labels = pods.OwnLabels(pod.Shape)
	shape.Annotations = maps.Clone(shape.Annotations)
	delete(shape.Annotations, pods.DetachedAnnotation)
	shape.OwnerReferences = []metav1.OwnerReference{
		{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: pods.ControllerOf(pod.Shape).Name, Controller: new(true)},
	}
	return &pods.Peer{UID: pod.UID, Name: pod.Name, Node: pod.Node, Shape: &shape}
}

// surplusBeside returns the pod that a ReplicaSet removes once it has that one back: an unready one, or else the youngest.
func (w *World) surplusBeside(pod *pods.Peer) (victim *pods.Peer) {
	for _, peer := range w.groups[pod.Shape.Namespace][pods.GroupKeyOf(pod.Shape)] {
		_, isDetached := pods.DetachmentOf(peer.Shape)
		if peer.UID == pod.UID || isDetached {
			continue
		}
		if victim == nil || pods.Ready(victim.Shape) {
			victim = peer
		}
	}
	return victim
}
