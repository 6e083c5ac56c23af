package targets

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// leaveEvent says who drains the node. A drain does not need the right to, so a refusal is no fault.
func (s *nodeTarget) leaveEvent(ctx context.Context) {
	ctx, cancel := pace.Within(ctx, time.Second)
	defer cancel()
	now := metav1.Now()
	who := s.opened.By
	if s.opened.Actor != "" {
		who += " as " + s.opened.Actor
	}
	_, _ = s.client.CoreV1().Events(metav1.NamespaceDefault).Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "allclear." + strings.ToLower(s.opened.ID)},
		// kubectl describe looks a node's events up by its name in place of its UID, as the kubelet writes them.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: s.name, UID: types.UID(s.name)},
		Type:           corev1.EventTypeNormal, Reason: "AllclearDrain", Source: corev1.EventSource{Component: kubeapi.FieldManager},
		Message:        fmt.Sprintf("Cordoned for a drain by %.500s; allclear status %s says how it stands", who, s.opened.ID),
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
}
