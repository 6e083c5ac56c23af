package targets

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientset "k8s.io/client-go/kubernetes"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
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

func (s *workloadTarget) Listed(uint64) {}

// refresh reads the workload before its makers: if it had stopped scaling them by then, they show that.
func (s *workloadTarget) refresh(ctx context.Context) error {
	ctx, cancel := pace.Within(ctx, kubeapi.RequestTimeout)
	defer cancel()
	tree := &controllerTree{target: s.opened.Target, uid: s.opened.UID, acting: s.opened.Policy.Act, strangers: map[string]bool{}}
	head, err := s.own.get(ctx, tree.target.Name)
	if err != nil && !apierrors.IsNotFound(err) {
		return err
	}
	selector := ""
	tree.replaced = head != nil && string(head.UID) != tree.uid
	if head != nil && !tree.replaced {
		tree.head = head
		selector = head.selector.String()
	}
	if s.makers != nil {
		candidates, err := s.makers.list(ctx, selector)
		if err != nil {
			return err
		}
		for _, maker := range candidates {
			if uid := string(maker.UID); s.makes(tree, maker) {
				s.ours[uid] = true
				tree.makers = append(tree.makers, maker)
			} else {
				tree.strangers[uid] = true
			}
		}
	}
	s.tree = tree
	return nil
}

func (s *workloadTarget) makes(tree *controllerTree, maker *controller) bool {
	owner := metav1.GetControllerOfNoCopy(maker)
	switch {
	case s.ours[string(maker.UID)], owner != nil && string(owner.UID) == tree.uid:
		return true
	case tree.head == nil:
		return s.superseded[maker.Name] // orphaned while nothing watched
	case tree.target.Kind == events.KindReplicationController:
		isSibling := maker.Annotations[configName] == tree.head.Annotations[configName]
		return isSibling && maker.version() <= tree.head.version()
	}
	return false
}

func (s *workloadTarget) Claims() (claims Claims) {
	s.mu.Lock()
	defer s.mu.Unlock()
	head := s.head()
	if s.opened.Target.Old || head == nil || head.template == nil {
		return claims
	}
	claims = head.claims
	for _, volume := range head.template.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			claims.Named = append(claims.Named, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return claims
}

// head returns the workload as it was last read, or nil.
func (s *workloadTarget) head() *controller {
	if s.tree == nil {
		return nil
	}
	return s.tree.head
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
	tree := s.tree
	state := tree.state()
	basis := ""
	state.Abrupt = tree.abrupt()
	if tree.target.Old {
		settled := tree.head != nil && tree.head.observed
		basis = fmt.Sprint(tree.current(), settled)
		if settled && tree.current() != "" && s.superseded[tree.current()] {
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
	listedOn := ""
	for {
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
