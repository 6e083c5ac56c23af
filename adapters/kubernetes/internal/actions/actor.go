// Package actions changes the cluster: it closes a drain's target, and evicts its pods.
//
// An eviction carries the pod's UID, so it is safe to repeat. Once a budget has refused a pod, its eviction waits
// for the budget's watch to show room. One pod is tried every 15 s regardless, in case that watch is wrong.
package actions

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/watching"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Observation is what an actor needs of the drain's observer, which may know more than the log does yet.
type Observation interface {
	// Prepared reports whether the cluster can be seen, and what acting would destroy has been noted.
	Prepared() bool
	// Informed reports whether this observer has itself read all that a gentle drain decides by. The log's may be old.
	Informed() bool
	// Target returns the target as it was last seen.
	Target() events.TargetState
	// ReportTarget takes what a write showed of it.
	ReportTarget(observations ...events.Event)
}

// Actor implements port.Actor for one drain.
type Actor struct {
	cluster  *watching.Cluster
	target   targets.Closable
	observed Observation
	tracker  *pods.Tracker
	opened   events.Opened
	sink     port.Sink

	work    atomic.Pointer[fsm.Work]
	steered pace.Signal
	// triedAt holds when each change but an eviction was last tried.
	triedAt map[events.Action]time.Time
}

// New returns an actor that has no work yet.
func New(cluster *watching.Cluster, target targets.Closable, observed Observation, tracker *pods.Tracker, opened events.Opened, sink port.Sink) *Actor {
	a := &Actor{cluster: cluster, target: target, observed: observed, tracker: tracker, opened: opened, sink: sink, steered: pace.NewSignal(), triedAt: map[events.Action]time.Time{}}
	a.work.Store(&fsm.Work{})
	return a
}

// Steer implements port.Actor.
func (a *Actor) Steer(work fsm.Work) {
	a.work.Store(&work)
	a.Wake()
}

// Wake says that the observation has changed.
func (a *Actor) Wake() { a.steered.Raise() }

// Act implements port.Actor. It evicts only from a target that its own observer sees as closed.
func (a *Actor) Act(ctx context.Context, intend port.Intend) error {
	evictor := newEvictor(ctx, a, intend)
	defer evictor.stop()
	for closed := false; a.steered.Await(ctx, time.Second); {
		work := a.work.Load()
		if work.Close && !closed && a.observed.Prepared() {
			closed = a.close(ctx, intend)
		}
		if !a.mayEvict() {
			evictor.want(nil)
			continue
		}
		evictor.want(work.Stop)
		for _, w := range work.PutBack {
			a.putBack(ctx, w, intend)
		}
		for _, w := range work.Detach {
			a.detach(ctx, w, intend)
		}
		if work.Exclude {
			a.exclude(ctx, intend)
		}
	}
	return nil
}

func (a *Actor) mayEvict() bool {
	state := a.observed.Target()
	closed := state.Closed && !state.Abandoned
	upToDate := a.observed.Prepared() && a.observed.Informed()
	return a.target.Evicts() && closed && upToDate
}

func (a *Actor) close(parent context.Context, intend port.Intend) bool {
	ctx, cancel := pace.Within(parent, kubeapi.RequestTimeout)
	defer cancel()
	action := events.Action{Kind: events.ActionClose}
	tried := false
	observations, err := a.target.Close(ctx, func(ctx context.Context) error {
		tried = true
		return intend(ctx, action)
	})
	err = kubeapi.Explain(err)
	if tried {
		a.sink(port.Result(action, err))
	}
	if err != nil {
		state := a.observed.Target()
		state.Detail = err.Error()
		observations = []events.Event{port.Target(state)}
	}
	a.observed.ReportTarget(observations...)
	if err != nil {
		pace.Pause(parent, watching.MaxRetryPause)
	}
	return err == nil
}
