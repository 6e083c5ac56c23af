package engine

import (
	"context"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/source"
)

// closingSlack covers the cluster's clock, and a controller that stamps a closing a little after it.
const closingSlack = 5 * time.Second

// Notice opens a drain that only observes, if the sighting shows one that has yet to be announced.
func (e *Engine) Notice(ctx context.Context, sighting source.Sighting) (source.Standing, error) {
	if !sighting.Closed {
		return source.NotDrained, nil
	}
	opened := events.Opened{Cluster: e.Cluster, Target: sighting.Target, UID: sighting.UID}
	if id, err := e.Store.Holder(ctx, opened); err != nil {
		return source.NotDrained, err
	} else if id != "" && e.Store.HasLog(ctx, id) {
		return source.InProgress, nil
	}
	last, err := e.previous(ctx, opened)
	if err != nil {
		return source.NotDrained, err
	}
	standing := source.NotDrained
	if last != nil {
		standing = judge(sighting, last.Drain)
	} else if sighting.Marked {
		standing = source.InProgress
	}
	if standing != source.InProgress {
		return standing, nil
	}
	adapter, err := e.Adapter(sighting.Target.Kind.Orchestrator())
	if err == nil {
		opened, err = e.describe(ctx, adapter, sighting.Resolved)
	}
	if err == nil {
		opened.By = "allclear serve"
		_, _, err = e.create(ctx, opened, sighting.Seen)
	}
	return standing, err
}

// judge says what a closed machine's latest drain still says about it. InProgress calls for a new one.
func judge(sighting source.Sighting, last *fsm.Drain) source.Standing {
	verdict, target := last.Verdict(), last.Memory().Target
	if !verdict.State.Ended() {
		return source.InProgress
	}
	closedAgain := sighting.ClosedRev > target.Rev || sighting.Episode != target.Episode ||
		sighting.ClosedAt.After(verdict.EndedAt.Add(closingSlack)) || !target.Closed && !target.Closing
	if closedAgain && sighting.Marked {
		return source.InProgress
	} else if closedAgain {
		return source.NotDrained
	}
	statuses := map[string]events.Status{}
	for _, w := range verdict.Workloads {
		statuses[w.UID] = w.Status
	}
	if verdict.State != events.Complete {
		// It was called off or gave up. Only a further eviction says that someone has started again.
		if slices.ContainsFunc(sighting.Evicted, func(uid string) bool { return statuses[uid] == "" || statuses[uid] == events.Running }) {
			return source.InProgress
		}
		return source.NotDrained
	}
	if slices.ContainsFunc(sighting.Live, func(w events.Workload) bool { return statuses[w.UID] == "" }) {
		return source.InProgress // work has landed since the all-clear
	}
	return source.Drained
}
