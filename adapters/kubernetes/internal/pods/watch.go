package pods

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/pace"
)

// Membership says which pods are a drain's.
type Membership interface {
	// Scope returns where to look for them.
	Scope() watching.Scope
	// Admits reports whether a pod that is not yet in the scope joins it.
	Admits(ctx context.Context, pod *corev1.Pod) (bool, error)
	// Listed is called after each whole list, with its revision.
	Listed(rev uint64)
}

// Watch keeps a tracker current, from lists and one unbroken watch.
type Watch struct {
	// Introduce reports a node before a pod whose container it has lost, since that is judged by the node's uptime.
	Introduce func(ctx context.Context, node string) error

	tracker *Tracker
	members Membership
	lister  watching.Lister[*corev1.Pod]
	from    uint64

	mu sync.Mutex
	// caughtUp is set while the watch has no backlog, and progress closes when that or a pod changes.
	caughtUp bool
	progress chan struct{}
}

// NewWatch resumes from the position, unless that is zero.
func NewWatch(cluster *watching.Cluster, members Membership, tracker *Tracker, from uint64) *Watch {
	return &Watch{
		Introduce: func(context.Context, string) error { return nil },
		tracker:   tracker, members: members, lister: cluster.Pods(members.Scope()), from: from,
	}
}

// Run works until the context ends. A watch that is rewound is not healthy until it has replayed the time before
// the drain. So whoever resumes a drain that has had a fresh view takes nothing that old for news.
func (w *Watch) Run(ctx context.Context, health func(error)) {
	replaying := w.tracker.rewound
	var listedAt uint64
	watching.Reflector[*corev1.Pod]{
		Lister: w.lister,
		From:   w.from,
		List: func(ctx context.Context, gap bool) (rev uint64, err error) {
			listedAt, err = w.list(ctx, gap)
			return listedAt, err
		},
		Health: func(fault error) {
			if fault != nil || !replaying {
				health(fault)
			}
		},
		Changed: func(pod *corev1.Pod, deleted bool) error {
			defer w.advance(func() {})
			return w.see(ctx, pod, deleted, true)
		},
		Behind: func(behind bool) {
			if !behind {
				w.tracker.giveUp()
			}
			if !behind && replaying {
				replaying = false
				w.tracker.reach(listedAt)
			}
			w.advance(func() { w.caughtUp = !behind })
		},
	}.Run(ctx)
}

func (w *Watch) advance(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
	if w.progress != nil {
		close(w.progress)
		w.progress = nil
	}
}

func (w *Watch) see(ctx context.Context, pod *corev1.Pod, deleted, watched bool) error {
	inScope, err := w.takes(ctx, pod, deleted, watched)
	if !inScope {
		return err
	}
	if !lostStart(pod).IsZero() {
		if err := w.Introduce(ctx, pod.Spec.NodeName); err != nil {
			return err
		}
	}
	w.tracker.see(pod, deleted, watched)
	return nil
}

// takes reports whether the pod is in the scope, or joins it now.
func (w *Watch) takes(ctx context.Context, pod *corev1.Pod, deleted, watched bool) (bool, error) {
	known, joined := w.tracker.Get(string(pod.UID))
	if !joined && watched && w.tracker.isBygone(pod, deleted) {
		return false, nil
	}
	// A pod is handed on to every target that it may be part of. If it runs on, its record says whether it is.
	phase, _ := podPhase(pod, deleted)
	runsOn := known.Inherited && known.Untracked && phase == events.PhaseRunning
	inDoubt := runsOn || known.Ignored == ignoredOutside
	if joined && !inDoubt {
		return true, nil
	}
	admitted, err := w.members.Admits(ctx, pod)
	if inDoubt && !admitted && err == nil {
		w.tracker.leaveOut(pod, deleted)
	}
	return admitted, err
}

// List reports every pod from a consistent read.
func (w *Watch) List(ctx context.Context) error {
	_, err := w.list(ctx, false)
	return err
}

func (w *Watch) list(ctx context.Context, gap bool) (uint64, error) {
	shown := map[string]bool{}
	rev, err := w.lister.Each(ctx, func(pod *corev1.Pod) error {
		shown[string(pod.UID)] = true
		return w.see(ctx, pod, false, false)
	})
	if err == nil {
		w.members.Listed(rev)
		w.tracker.listed(shown, rev, gap)
	}
	return rev, err
}

// AwaitBacklog returns once the watch has delivered what happened while nothing watched.
func (w *Watch) AwaitBacklog(ctx context.Context) error {
	return w.await(ctx, func() bool { return true })
}

// CatchUp returns once the watch has shown the end of every pod that is gone by now. It orders the
// pod watch before another's event.
func (w *Watch) CatchUp(ctx context.Context) {
	ctx, cancel := pace.Within(ctx, 2*time.Minute) // in case the watch has silently died
	defer cancel()
	for failures := 0; w.List(ctx) != nil; failures++ {
		if !pace.Pause(ctx, pace.BackOff(failures, watching.MaxRetryPause)) {
			break
		}
	}
	_ = w.await(ctx, func() bool { return !w.tracker.awaitsWatch() }) // the caller goes on either way
}

func (w *Watch) await(ctx context.Context, also func() bool) error {
	for ctx.Err() == nil {
		w.mu.Lock()
		if w.progress == nil {
			w.progress = make(chan struct{})
		}
		progress := w.progress
		caughtUp := w.caughtUp
		w.mu.Unlock()
		if caughtUp && also() {
			break
		}
		select {
		case <-progress:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}
