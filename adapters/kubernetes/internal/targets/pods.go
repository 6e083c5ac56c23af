package targets

import (
	"context"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// podTarget is one pod, or the pods that match a selector at the start. It is always closed.
type podTarget struct {
	cluster  *watching.Cluster
	endpoint string
	opened   events.Opened
	selector labels.Selector
	// fixed is set once the opening snapshot is whole.
	fixed atomic.Bool
	// fixedAt is that snapshot's revision, if this process took it.
	fixedAt atomic.Uint64
}

func newPodTarget(cluster *watching.Cluster, endpoint string, memory fsm.Memory) (*podTarget, error) {
	selector, err := labels.Parse(memory.Opened.Target.Selector)
	s := &podTarget{cluster: cluster, endpoint: endpoint, opened: memory.Opened, selector: selector}
	s.fixed.Store(memory.Synced)
	return s, err
}

func (s *podTarget) Identify(ctx context.Context) (port.Resolved, error) {
	target := s.opened.Target
	if target.Kind == events.KindPods {
		return port.Resolved{Target: target, UID: s.endpoint}, nil
	}
	pod, _, _, err := watching.GetOne(ctx, s.cluster.Pods(s.Scope()))
	if err == nil && pod == nil {
		err = apierrors.NewNotFound(corev1.Resource("pods"), target.Name)
	}
	if err != nil {
		return port.Resolved{}, err
	}
	// Logged with the opening, in case its record goes before the watch begins.
	seen := port.Workload(pods.Rules{}.Describe(pod, false, events.Workload{}))
	return port.Resolved{Target: target, UID: string(pod.UID), Seen: []events.Event{seen}}, nil
}

func (s *podTarget) Rights() []kubeapi.Right { return nil }

func (s *podTarget) Evicts() bool { return true }

func (s *podTarget) Scope() watching.Scope {
	if target := s.opened.Target; target.Kind == events.KindPod {
		return watching.Scope{Namespace: target.Namespace, Name: target.Name}
	}
	return watching.Scope{Namespace: s.opened.Target.Namespace}
}

func (s *podTarget) Advice() string { return "" }

func (*podTarget) Claims() Claims { return Claims{} }

func (s *podTarget) Admits(_ context.Context, pod *corev1.Pod) (bool, error) {
	if s.opened.Target.Kind == events.KindPod {
		return string(pod.UID) == s.opened.UID, nil
	}
	// The snapshot lacks a pod that was force-deleted before it, and a watch that began earlier shows that one.
	deletedBefore := pod.DeletionTimestamp != nil && kubeapi.Revision(pod.ResourceVersion) <= s.fixedAt.Load()
	inTime := !s.fixed.Load() || deletedBefore
	return inTime && pods.Matches(s.selector, pod), nil
}

func (s *podTarget) Listed(rev uint64) {
	wasFixed := s.fixed.Swap(true)
	if !wasFixed {
		s.fixedAt.Store(rev)
	}
}

func (s *podTarget) Read(context.Context) ([]events.Event, error) {
	return []events.Event{port.Target(events.TargetState{Closed: true})}, nil
}

func (s *podTarget) Follow(ctx context.Context, to Reporter) {
	observations, _ := s.Read(ctx)
	to.Report(observations...)
	to.Health(Source)(nil)
}

func (s *podTarget) Close(ctx context.Context, _ Intend) ([]events.Event, error) {
	return s.Read(ctx)
}

func (s *podTarget) Reopen(context.Context) (string, error) {
	return "evicting pods closes nothing; nothing to undo", nil
}

func (s *podTarget) Predict(_ context.Context, forecast *wire.Forecast) error {
	if s.opened.Policy.Act && len(forecast.Stops) == 0 {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonRunning, Message: "no running pod matches " + s.opened.Target.String()})
	}
	return nil
}
