package targets

import (
	"context"
	"fmt"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func (s *workloadTarget) scale(ctx context.Context, head *controller, replicas int32, annotation string) error {
	return s.own.patch(ctx, head.Name, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%s}},"spec":{"replicas":%d}}`,
		head.ResourceVersion, replicasAnnotation, annotation, replicas))
}

func (s *workloadTarget) Close(ctx context.Context, intend Intend) ([]events.Event, error) {
	var closedAfter uint64
	err := onConflictRetry(func() error {
		head, err := s.own.get(ctx, s.opened.Target.Name)
		if err != nil {
			return err
		}
		if string(head.UID) != s.opened.UID || head.replicas == 0 {
			return nil
		}
		if err := intend(ctx); err != nil {
			return err
		}
		closedAfter = kubeapi.Revision(head.ResourceVersion)
		return s.scale(ctx, head, 0, strconv.Quote(strconv.Itoa(int(head.replicas))))
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("scaling to zero: %w", err)
	}
	// Reported at once, so that an autoscaler which undoes it before the next read still cancels the drain.
	return []events.Event{port.Target(events.TargetState{Rev: closedAfter + 1, Closing: true, Detail: "it is being scaled to zero"})}, nil
}

func (s *workloadTarget) Reopen(ctx context.Context) (note string, err error) {
	target := s.opened.Target
	err = onConflictRetry(func() error {
		head, err := s.own.get(ctx, target.Name)
		if err != nil {
			return err
		}
		if head.replicas > 0 {
			note = fmt.Sprintf("%s has %d replicas; nothing to undo", target, head.replicas)
			return nil
		}
		replicas, err := strconv.ParseInt(head.Annotations[replicasAnnotation], 10, 32)
		if err != nil || !kubeapi.SetBy(&head.ObjectMeta, kubeapi.FieldManager, "spec", "replicas") {
			return fmt.Errorf("%s was scaled to zero %w, and stays so; kubectl scale overrides that", target, wire.ErrForeign)
		}
		note = fmt.Sprintf("%s scaled back to %d", target, replicas)
		return s.scale(ctx, head, int32(replicas), "null")
	})
	return note, err
}

func (s *workloadTarget) Predict(ctx context.Context, forecast *wire.Forecast) error {
	target := s.opened.Target
	if !s.opened.Policy.Act {
		return nil
	}
	if s.opened.Policy.GracePeriod != 0 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonStopping,
			Message: fmt.Sprintf("--grace-period changes nothing: %s is scaled to zero, so each pod gets its own", target)})
	}
	warn := func(by string) {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReturning, Subject: by,
			Message: fmt.Sprintf("%s manages %s, and if it scales it up again the drain is cancelled", by, target)})
	}
	head, err := s.own.get(ctx, target.Name)
	if err != nil {
		return err
	}
	forecast.SetClosed(head.replicas == 0)
	if owner := metav1.GetControllerOfNoCopy(head); owner != nil {
		warn(pods.KindOf(owner) + " " + owner.Name)
	}
	autoscalers, err := s.client.AutoscalingV2().HorizontalPodAutoscalers(target.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return ignoreForbidden(err)
	}
	for _, autoscaler := range autoscalers.Items {
		if ref := autoscaler.Spec.ScaleTargetRef; pods.Kind(ref.APIVersion, ref.Kind) == s.own.kind && ref.Name == target.Name {
			warn("the autoscaler " + autoscaler.Name + " (HorizontalPodAutoscaler)")
		}
	}
	return nil
}
