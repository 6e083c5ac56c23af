package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/source"
	"github.com/allclear-io/allclear/internal/wire"
)

// closingSlack covers the cluster's clock, and a controller that stamps a closing a little after it.
const closingSlack = 5 * time.Second

var errNotNeeded = errors.New("no new drain is needed")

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
	var standing source.Standing
	// It is asked again under the claim, because another replica may run this very drain to its end meanwhile.
	needed := func() (err error) {
		if standing, err = e.standing(ctx, sighting, opened); err == nil && standing != source.InProgress {
			return journal.Permanent(errNotNeeded)
		}
		return err
	}
	err := needed()
	if err == nil {
		err = e.openNoticed(ctx, sighting, needed)
	}
	if errors.Is(err, errNotNeeded) {
		return standing, nil
	}
	return standing, err
}

func (e *Engine) openNoticed(ctx context.Context, sighting source.Sighting, needed func() error) error {
	adapter, err := e.Adapter(sighting.Target.Kind.Orchestrator())
	if err != nil {
		return err
	}
	opened, err := e.describe(ctx, adapter, sighting.Resolved)
	if err != nil {
		return err
	}
	opened.By, opened.Policy = "allclear serve", e.effective(wire.Request{Target: opened.Target})
	if last, err := e.previous(ctx, opened); err != nil {
		return err
	} else if last != nil && last.Drain.State() == events.TimedOut && !closedAgain(sighting, last.Drain) {
		opened.Policy = withGates(opened.Policy, last.Drain.Opened().Policy, nil) // this drain finishes that one's work
	}
	// The closing is logged at once, so that a mark which is taken back cancels the drain.
	closed := source.Target(events.TargetState{Rev: sighting.Rev, Closed: true, Episode: sighting.Episode})
	_, _, err = e.create(ctx, opened, append(sighting.Seen, closed), needed)
	return err
}

// standing weighs a sighting against the machine's latest drain. InProgress calls for a new one.
func (e *Engine) standing(ctx context.Context, sighting source.Sighting, opened events.Opened) (source.Standing, error) {
	switch last, err := e.previous(ctx, opened); {
	case err != nil:
		return source.NotDrained, err
	case last != nil:
		return judge(sighting, last.Drain), nil
	case sighting.Marked:
		return source.InProgress, nil
	}
	return source.NotDrained, nil
}

// judge says what a closed machine's latest drain still says about it. InProgress calls for a new one.
func judge(sighting source.Sighting, last *fsm.Drain) source.Standing {
	verdict := last.Verdict()
	switch again := closedAgain(sighting, last); {
	case !verdict.State.Ended(), again && sighting.Marked:
		return source.InProgress
	case again:
		return source.NotDrained
	case verdict.State == events.TimedOut && !slices.ContainsFunc(sighting.Live, func(w events.Workload) bool { return !fsm.Unaccounted(w) }):
		return source.InProgress // it has emptied since, and subscribers still need the all-clear
	case verdict.Evidence == events.Attested && !sighting.Unreachable &&
		slices.ContainsFunc(last.Memory().Hosts, func(h events.Host) bool { return h.Unreachable }):
		return source.InProgress // it has come back, which voids the word that it was off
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

// closedAgain reports whether the machine has been reopened and closed since the drain saw it.
func closedAgain(sighting source.Sighting, last *fsm.Drain) bool {
	target := last.Memory().Target
	return sighting.ClosedRev > target.Rev || sighting.Episode != target.Episode ||
		sighting.ClosedAt.After(last.Verdict().EndedAt.Add(closingSlack)) || !target.Closed && !target.Closing
}
