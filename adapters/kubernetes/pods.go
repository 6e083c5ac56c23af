package kubernetes

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

// podScope is one pod, or the pods that match a selector at the start. It is always closed.
type podScope struct {
	*Adapter
	opened   events.Opened
	selector labels.Selector
	// fixed is set once the opening snapshot is whole.
	fixed atomic.Bool
}

func newPodScope(a *Adapter, memory fsm.Memory) (*podScope, error) {
	selector, err := labels.Parse(memory.Opened.Target.Selector)
	s := &podScope{Adapter: a, opened: memory.Opened, selector: selector}
	s.fixed.Store(memory.Synced)
	return s, err
}

func (s *podScope) identify(ctx context.Context) (port.Resolved, error) {
	target := s.opened.Target
	if target.Kind == events.KindPods {
		return port.Resolved{Target: target, UID: s.Endpoint()}, nil
	}
	pod, _, _, err := getOne(ctx, listerOf[*corev1.Pod](s.client.CoreV1().Pods(target.Namespace), byName(target.Name)))
	if err == nil && pod == nil {
		err = apierrors.NewNotFound(corev1.Resource("pods"), target.Name)
	}
	if err != nil {
		return port.Resolved{}, err
	}
	// Logged with the opening, in case its record goes before the watch begins.
	seen := port.Workload(rules{}.describe(pod, false, events.Workload{}))
	return port.Resolved{Target: target, UID: string(pod.UID), Seen: []events.Event{seen}}, nil
}

func (s *podScope) rights() []right { return nil }

func (s *podScope) evicts() bool { return true }

func (s *podScope) pods() (string, string) {
	if target := s.opened.Target; target.Kind == events.KindPod {
		return target.Namespace, byName(target.Name)
	}
	return s.opened.Target.Namespace, ""
}

func (s *podScope) admits(_ context.Context, pod *corev1.Pod) (bool, error) {
	if s.opened.Target.Kind == events.KindPod {
		return string(pod.UID) == s.opened.UID, nil
	}
	return !s.fixed.Load() && s.selector.Matches(labels.Set(pod.Labels)), nil
}

func (s *podScope) listed() { s.fixed.Store(true) }

func (s *podScope) read(context.Context) ([]events.Event, error) {
	return []events.Event{port.Target(events.TargetState{Closed: true})}, nil
}

func (s *podScope) follow(ctx context.Context, w *watcher) {
	observations, _ := s.read(ctx)
	w.reportTarget(observations...)
	w.health(targetFeed)(nil)
}

func (s *podScope) close(ctx context.Context, _ func(context.Context) error) ([]events.Event, error) {
	return s.read(ctx)
}

func (s *podScope) restore(context.Context) (string, error) {
	return "evicting pods closes nothing; nothing to undo", nil
}

func (s *podScope) predict(_ context.Context, forecast *wire.Forecast) error {
	if s.opened.Policy.Act && len(forecast.Stops) == 0 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonRunning, Message: "no running pod matches " + s.opened.Target.String()})
	}
	return nil
}
