package kubernetes

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// LeaveNote implements port.Noter, with an Event that kubectl describe shows.
func (a *Adapter) LeaveNote(ctx context.Context, drain events.Opened, note fsm.Note) error {
	ctx, cancel := pace.Within(ctx, kubeapi.ContactTimeout)
	defer cancel()
	now := metav1.Now()
	event := &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Name: "allclear." + wire.Digest(drain.ID, note.UID, string(note.Kind))},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: note.Namespace, Name: note.Name, UID: types.UID(note.UID)},
		Source:         corev1.EventSource{Component: kubeapi.FieldManager},
		Message:        fmt.Sprintf("In the drain of %s (allclear status %s): %.700s", drain.Target, drain.ID, note.Message),
		FirstTimestamp: now,
		LastTimestamp:  now,
		Count:          1,
	}
	event.Type, event.Reason = eventReason(note.Kind)
	_, err := a.cluster.Client.CoreV1().Events(note.Namespace).Create(ctx, event, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return kubeapi.Explain(err)
}

func eventReason(kind fsm.NoteKind) (eventType, reason string) {
	switch kind {
	case fsm.NoteReplaced:
		return corev1.EventTypeNormal, "AllclearReplacing"
	case fsm.NoteAwaited:
		return corev1.EventTypeNormal, "AllclearWaiting"
	}
	return corev1.EventTypeWarning, "AllclearHarmed"
}
