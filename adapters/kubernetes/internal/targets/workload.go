package targets

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	// replicasAnnotation keeps the count for restore on the object, so that any machine can restore it.
	replicasAnnotation = "allclear.io/replicas"
	// treeSpacing bounds the reads that a busy rollout causes.
	treeSpacing = 50 * time.Millisecond
)

// workloadTarget is the pods of a Deployment, StatefulSet or replication controller. Its watches are
// only cues to read the tree again, since no two of them are ordered.
type workloadTarget struct {
	client clientset.Interface
	opened events.Opened
	own    controllerAPI
	makers *controllerAPI

	mu   pace.Mutex
	tree *controllerTree
	// ours holds the UIDs of makers that have been the workload's, which a deletion may have orphaned since.
	ours map[string]bool
	// looked holds the owners and revisions that a read has been made for.
	looked map[string]bool
	// superseded holds the revisions that have pods in scope under --old.
	superseded map[string]bool
}

func newWorkloadTarget(client clientset.Interface, memory fsm.Memory) *workloadTarget {
	s := &workloadTarget{
		client: client, opened: memory.Opened,
		ours: map[string]bool{}, looked: map[string]bool{}, superseded: map[string]bool{},
	}
	s.own, s.makers = controllerAPIs(client, memory.Opened.Target)
	for _, w := range memory.Workloads {
		s.superseded[w.Revision] = true
	}
	return s
}

func (s *workloadTarget) Identify(ctx context.Context) (port.Resolved, error) {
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

func (s *workloadTarget) Rights() []kubeapi.Right {
	target := s.opened.Target
	verbs := []string{"list", "watch"}
	var rights []kubeapi.Right
	if s.makers != nil {
		for _, verb := range verbs {
			rights = append(rights, kubeapi.Right{Verb: verb, Group: s.makers.group, Resource: s.makers.resource, Namespace: target.Namespace, Name: ""})
		}
	}
	if s.opened.Policy.Act {
		verbs = append(verbs, "patch")
	}
	for _, verb := range verbs {
		rights = append(rights, kubeapi.Right{Verb: verb, Group: s.own.group, Resource: s.own.resource, Namespace: target.Namespace, Name: target.Name})
	}
	return rights
}

func (s *workloadTarget) Evicts() bool { return false }

func (s *workloadTarget) Scope() watching.Scope {
	return watching.Scope{Namespace: s.opened.Target.Namespace}
}

func (s *workloadTarget) Listed() {}

// refresh reads the workload before its makers: if it had stopped scaling them by then, they show that.
func (s *workloadTarget) refresh(ctx context.Context) error {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	f := &controllerTree{target: s.opened.Target, uid: s.opened.UID, acting: s.opened.Policy.Act, strangers: map[string]bool{}}
	head, err := s.own.get(ctx, f.target.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	selector := ""
	f.replaced = head != nil && string(head.UID) != f.uid
	if head != nil && !f.replaced {
		f.head = head
		selector = head.selector.String()
	}
	if s.makers != nil {
		candidates, err := s.makers.list(ctx, selector)
		if err != nil {
			return err
		}
		for _, maker := range candidates {
			if uid := string(maker.UID); s.makes(f, maker) {
				s.ours[uid] = true
				f.makers = append(f.makers, maker)
			} else {
				f.strangers[uid] = true
			}
		}
	}
	s.tree = f
	return nil
}

func (s *workloadTarget) makes(f *controllerTree, maker *controller) bool {
	if owner := metav1.GetControllerOfNoCopy(maker); s.ours[string(maker.UID)] || owner != nil && string(owner.UID) == f.uid {
		return true
	}
	if f.head == nil && s.superseded[maker.Name] {
		return true // orphaned while nothing watched
	}
	return f.target.Kind == events.KindReplicationController && f.head != nil &&
		maker.Annotations[configName] == f.head.Annotations[configName] && maker.version() <= f.head.version()
}

func (s *workloadTarget) Claims() (claims Claims) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.opened.Target.Old || s.tree == nil || s.tree.head == nil || s.tree.head.template == nil {
		return claims
	}
	claims = s.tree.head.claims
	for _, volume := range s.tree.head.template.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims.Named = append(claims.Named, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

func (s *workloadTarget) Admits(ctx context.Context, pod *corev1.Pod) (bool, error) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if _, detached := pods.DetachmentOf(pod); detached { // it runs the Deployment's code, though nothing owns it
		return s.opened.Target.Kind == events.KindDeployment && pods.ControllerOf(pod).Group == s.opened.Target.Name, nil
	}
	if target := s.opened.Target; target.Kind == events.KindStatefulSet && (owner == nil || string(owner.UID) != s.opened.UID) {
		return stray(pod, target.Name), nil
	}
	if owner == nil && pod.DeletionTimestamp != nil && pod.GenerateName != "" {
		// Its owner was deleted with --cascade=orphan, and nothing adopts a pod that is terminating.
		if s.makers == nil {
			return pods.RevisionOf(pod) == s.opened.Target.Name, nil
		}
		owner = &metav1.OwnerReference{Kind: s.makers.kind, Name: pods.RevisionOf(pod)}
	}
	if owner == nil || string(owner.UID) != s.opened.UID && (s.makers == nil || pods.KindOf(owner) != s.makers.kind) {
		return false, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if f := s.tree; f != nil && f.head != nil && s.makers != nil && !s.ours[string(owner.UID)] && !f.head.selector.Matches(labels.Set(pod.Labels)) {
		return false, nil
	}
	// The pod watch may be ahead of the last read, and a new revision must not be taken for an old one.
	podRevision := pods.RevisionOf(pod)
	if s.tree == nil || !s.looked[string(owner.UID)+podRevision] {
		if err := s.refresh(ctx); err != nil {
			return false, err
		}
		s.looked[string(owner.UID)+podRevision] = true
	}
	f := s.tree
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

func (s *workloadTarget) Read(ctx context.Context) ([]events.Event, error) {
	observations, _, err := s.observe(ctx)
	return observations, err
}

// observe also returns a value that changes whenever other pods may belong in the scope.
func (s *workloadTarget) observe(ctx context.Context) ([]events.Event, string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.refresh(ctx); err != nil {
		return nil, "", err
	}
	f := s.tree
	state := f.state()
	basis := ""
	state.Abrupt = f.abrupt()
	if f.target.Old {
		settled := f.head != nil && f.head.observed
		basis = fmt.Sprint(f.current(), settled)
		if settled && f.current() != "" && s.superseded[f.current()] {
			state.Abandoned = true
			state.Detail = "the rollout was rolled back, so the old pods are current again"
		}
	}
	return []events.Event{port.Target(state)}, basis, nil
}

func (s *workloadTarget) Follow(ctx context.Context, to Reporter) {
	var loops sync.WaitGroup
	defer loops.Wait()
	cue := pace.NewSignal()
	loops.Go(func() {
		s.own.follow(ctx, s.opened.Target.Name, func(*controller) { cue.Raise() }, to.Health(s.own.resource+" by name"))
	})
	if s.makers != nil {
		loops.Go(func() {
			s.makers.follow(ctx, "", func(maker *controller) {
				s.mu.Lock()
				defer s.mu.Unlock()
				if maker == nil || s.tree == nil || s.makes(s.tree, maker) {
					cue.Raise()
				}
			}, to.Health(s.makers.resource))
		})
	}
	for listedOn := ""; ; {
		observations, basis, err := s.observe(ctx)
		if err == nil && basis != listedOn {
			err = to.Pods.List(ctx)
		}
		rest := watching.MaxRetryPause
		if err == nil {
			listedOn = basis
			rest = time.Minute
			to.Report(observations...)
		}
		if ctx.Err() == nil {
			to.Health(Source)(kubeapi.Explain(err))
		}
		if !pace.Pause(ctx, treeSpacing) || !cue.Await(ctx, rest) {
			return
		}
	}
}

func (s *workloadTarget) Advice() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tree == nil {
		return ""
	}
	return s.tree.advice()
}
