package kubernetes

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
)

const (
	// replicasAnnotation keeps the count for restore on the object, so that any machine can restore it.
	replicasAnnotation = "allclear.io/replicas"
	// familySpacing bounds the reads that a busy rollout causes.
	familySpacing = 50 * time.Millisecond
)

// workloadScope is the pods of a Deployment, StatefulSet or replication controller. Its watches are
// only cues to read the family again, since no two of them are ordered.
type workloadScope struct {
	client clientset.Interface
	opened events.Opened
	own    controllerAPI
	makers *controllerAPI
	began  time.Time

	mu     pace.Mutex
	family *family
	// ours holds the UIDs of makers that have been the workload's, which a deletion may have orphaned since.
	ours map[string]bool
	// looked holds the owners and revisions that a read has been made for.
	looked map[string]bool
	// superseded holds the revisions that have pods in scope under --old.
	superseded map[string]bool
}

func newWorkloadScope(client clientset.Interface, memory fsm.Memory) *workloadScope {
	s := &workloadScope{
		client: client, opened: memory.Opened, began: time.Now(),
		ours: map[string]bool{}, looked: map[string]bool{}, superseded: map[string]bool{},
	}
	s.own, s.makers = controllerAPIs(client, memory.Opened.Target)
	for _, w := range memory.Workloads {
		s.superseded[w.Revision] = true
	}
	return s
}

func (s *workloadScope) identify(ctx context.Context) (port.Resolved, error) {
	target := s.opened.Target
	head, err := s.own.get(ctx, target.Name)
	if err != nil {
		return port.Resolved{}, err
	}
	if target.Old && target.Kind == events.KindReplicationController && head.Annotations[configName] == "" {
		return port.Resolved{}, errors.New("this replication controller belongs to no DeploymentConfig, so it has no old revisions")
	}
	return port.Resolved{Target: target, UID: string(head.UID)}, nil
}

func (s *workloadScope) rights() []right {
	target := s.opened.Target
	verbs := []string{"list", "watch"}
	var rights []right
	if s.makers != nil {
		for _, verb := range verbs {
			rights = append(rights, right{verb, s.makers.group, s.makers.resource, target.Namespace, ""})
		}
	}
	if s.opened.Policy.Act {
		verbs = append(verbs, "patch")
	}
	for _, verb := range verbs {
		rights = append(rights, right{verb, s.own.group, s.own.resource, target.Namespace, target.Name})
	}
	return rights
}

func (s *workloadScope) evicts() bool { return false }

func (s *workloadScope) pods() (string, string) { return s.opened.Target.Namespace, "" }

// refresh reads the workload before its makers: if it had stopped scaling them by then, they show that.
func (s *workloadScope) refresh(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	f := &family{target: s.opened.Target, uid: s.opened.UID, acting: s.opened.Policy.Act, strangers: map[string]bool{}}
	head, err := s.own.get(ctx, f.target.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	selector := ""
	f.replaced = head != nil && string(head.UID) != f.uid
	if head != nil && !f.replaced {
		f.head, selector = head, head.selector.String()
	}
	if s.makers != nil {
		candidates, err := s.makers.list(ctx, selector)
		if err != nil {
			return err
		}
		for _, maker := range candidates {
			if uid := string(maker.UID); s.makes(f, maker) {
				s.ours[uid], f.makers = true, append(f.makers, maker)
			} else {
				f.strangers[uid] = true
			}
		}
	}
	s.family = f
	return nil
}

func (s *workloadScope) makes(f *family, maker *controller) bool {
	if owner := metav1.GetControllerOfNoCopy(maker); s.ours[string(maker.UID)] || owner != nil && string(owner.UID) == f.uid {
		return true
	}
	if f.head == nil && s.superseded[maker.Name] {
		return true // orphaned while nothing watched
	}
	return f.target.Kind == events.KindReplicationController && f.head != nil &&
		maker.Annotations[configName] == f.head.Annotations[configName] && maker.version() <= f.head.version()
}

func (s *workloadScope) admits(ctx context.Context, pod *corev1.Pod) (bool, error) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if target := s.opened.Target; target.Kind == events.KindStatefulSet && (owner == nil || string(owner.UID) != s.opened.UID) {
		return stray(pod, target.Name), nil
	}
	if owner == nil || string(owner.UID) != s.opened.UID && (s.makers == nil || owner.Kind != s.makers.kind) {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.family; f != nil && f.head != nil && s.makers != nil && !s.ours[string(owner.UID)] && !f.head.selector.Matches(labels.Set(pod.Labels)) {
		return false, nil
	}
	// The pod watch may be ahead of the last read, and a new revision must not be taken for an old one.
	podRevision := revisionOf(pod)
	if s.family == nil || !s.looked[string(owner.UID)+podRevision] {
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
		s.looked[string(owner.UID)+podRevision] = true
	}
	f := s.family
	if !f.owns(pod, owner) && !s.ours[string(owner.UID)] {
		return false, nil
	}
	if !f.target.Old {
		return true, nil
	}
	// Until a StatefulSet's generation is observed, its newest revision is unknown. The pods are listed again then.
	unknown := f.target.Kind == events.KindStatefulSet && f.head != nil && !f.head.observed
	if unknown || podRevision == f.current() {
		return false, nil
	}
	s.superseded[podRevision] = true
	return true, nil
}

func (s *workloadScope) read(ctx context.Context) ([]events.Event, error) {
	observations, _, err := s.observe(ctx)
	return observations, err
}

// observe also returns a value that changes whenever other pods may belong in the scope.
func (s *workloadScope) observe(ctx context.Context) ([]events.Event, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(ctx); err != nil {
		return nil, "", err
	}
	f := s.family
	state, basis := f.state(), ""
	if f.target.Old {
		settled := f.head != nil && f.head.observed
		if basis = fmt.Sprint(f.current(), settled); settled && f.current() != "" && s.superseded[f.current()] {
			state.Abandoned, state.Detail = true, "the rollout was rolled back, so the old pods are current again"
		}
	}
	return []events.Event{port.Target(state)}, basis, nil
}

func (s *workloadScope) follow(ctx context.Context, w *watcher) {
	var loops sync.WaitGroup
	defer loops.Wait()
	cue := pace.NewSignal()
	loops.Go(func() {
		s.own.follow(ctx, byName(s.opened.Target.Name), func(*controller) { cue.Raise() }, w.health(s.own.resource+" by name"))
	})
	if s.makers != nil {
		loops.Go(func() {
			s.makers.follow(ctx, "", func(maker *controller) {
				s.mu.Lock()
				defer s.mu.Unlock()
				if maker == nil || s.family == nil || s.makes(s.family, maker) {
					cue.Raise()
				}
			}, w.health(s.makers.resource))
		})
	}
	for listedOn := ""; ; {
		observations, basis, err := s.observe(ctx)
		if err == nil && basis != listedOn {
			_, err = w.listPods(ctx, false)
		}
		rest := maxRetryPause
		if err == nil {
			listedOn, rest = basis, time.Minute
			w.reportTarget(observations...)
		}
		if ctx.Err() == nil {
			w.health(targetFeed)(explain(err))
		}
		if !pace.Pause(ctx, familySpacing) || !cue.Await(ctx, rest) {
			return
		}
	}
}

// holds gives pods with no grace period the time to exit that the kubelet does. Their records may
// have gone before the drain first looked.
func (s *workloadScope) holds() []events.Blocker {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.family.abrupt() && time.Since(s.began) < 2*kubeletSlack {
		return []events.Blocker{{Reason: events.ReasonSettling,
			Message: "its pods have no grace period, so one may run for a few seconds after its record has gone"}}
	}
	return nil
}

func (s *workloadScope) advice() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.family == nil {
		return ""
	}
	return s.family.advice()
}

func (s *workloadScope) scale(ctx context.Context, head *controller, replicas int32, annotation string) error {
	return s.own.patch(ctx, head.Name, fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%s}},"spec":{"replicas":%d}}`,
		head.ResourceVersion, replicasAnnotation, annotation, replicas))
}

func (s *workloadScope) close(ctx context.Context, confirm func(context.Context) error) ([]events.Event, error) {
	var closedAfter uint64
	err := onConflictRetry(func() error {
		head, err := s.own.get(ctx, s.opened.Target.Name)
		if err != nil || string(head.UID) != s.opened.UID || head.replicas == 0 {
			return err
		}
		if err := confirm(ctx); err != nil {
			return err
		}
		closedAfter = revision(head.ResourceVersion)
		return s.scale(ctx, head, 0, strconv.Quote(strconv.Itoa(int(head.replicas))))
	})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("scaling to zero: %w", err)
	}
	// Reported at once, so that an autoscaler which undoes it before the next read still cancels the drain.
	return []events.Event{port.Target(events.TargetState{Rev: closedAfter + 1, Closing: true, Detail: "it is being scaled to zero"})}, nil
}

func (s *workloadScope) restore(ctx context.Context) (note string, err error) {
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
		if err != nil || !setBy(&head.ObjectMeta, fieldManager, "spec", "replicas") {
			return fmt.Errorf("%s was scaled to zero by something other than allclear, and stays so; kubectl scale overrides that", target)
		}
		note = fmt.Sprintf("%s scaled back to %d", target, replicas)
		return s.scale(ctx, head, int32(replicas), "null")
	})
	return note, err
}

func (s *workloadScope) predict(ctx context.Context, forecast *wire.Forecast) error {
	target := s.opened.Target
	if !s.opened.Policy.Act {
		return nil
	}
	warn := func(by string) {
		forecast.Add(wire.Warns, events.Blocker{Reason: events.ReasonReturning, Subject: by,
			Message: fmt.Sprintf("%s manages %s, and if it scales it up again the drain is cancelled", by, target)})
	}
	head, err := s.own.get(ctx, target.Name)
	if err != nil {
		return err
	}
	if owner := metav1.GetControllerOfNoCopy(head); owner != nil {
		warn(owner.Kind + " " + owner.Name)
	}
	autoscalers, err := s.client.AutoscalingV2().HorizontalPodAutoscalers(target.Namespace).List(ctx, metav1.ListOptions{})
	if apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	for _, autoscaler := range autoscalers.Items {
		if ref := autoscaler.Spec.ScaleTargetRef; ref.Kind == s.own.kind && ref.Name == target.Name {
			warn("the autoscaler " + autoscaler.Name + " (HorizontalPodAutoscaler)")
		}
	}
	return nil
}
