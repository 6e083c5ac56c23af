package nomad

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/allclear-io/allclear/events"
)

const (
	// returnHorizon is the age from which a return is not reported. It is far above any usual max_kill_timeout.
	returnHorizon = time.Hour
	// flapWindow joins a node's absences into one, since it may not have stopped its tasks between them.
	flapWindow = 15 * time.Minute
	// keptNodeEvents is how many of them the servers keep.
	keptNodeEvents = 10
	// registrationLag is how long a client that has just started may take to register.
	registrationLag = 5 * time.Second
)

// The messages of a node's events.
const (
	eventRegistered = "Node registered"
	eventMissed     = "Node heartbeat missed"
)

// absence is a time in which the servers had lost a node.
type absence struct {
	// lostRev is the index at which it began, or zero if that is unknown.
	lostRev uint64
	// backAt is zero while it lasts.
	backAt time.Time
}

// returnOf reports the node's latest absence, or nil if it has had none lately.
func (a *Adapter) returnOf(ctx context.Context, node *api.Node, allocs []*api.Allocation) *events.Return {
	last, found := lastAbsence(node, allocs)
	if !found {
		return nil
	}
	if last.backAt.IsZero() {
		return &events.Return{LostRev: last.lostRev}
	}
	ago := max(a.serverClock.now().Sub(last.backAt), 0)
	if ago > returnHorizon {
		return nil
	}
	return &events.Return{
		At:          last.backAt.UTC(),
		Ago:         events.Duration(ago),
		LostRev:     last.lostRev,
		KillTimeout: events.Duration(a.maxKillTimeout(ctx, node)),
	}
}

// mayHideAbsence reports whether later events may have pushed out one that still matters.
func (a *Adapter) mayHideAbsence(node *api.Node) bool {
	if len(node.Events) < keptNodeEvents || node.Events[0].Message == eventRegistered {
		return false
	}
	return a.serverClock.now().Sub(node.Events[0].Timestamp) < flapWindow
}

func lastAbsence(node *api.Node, allocs []*api.Allocation) (last absence, found bool) {
	var missedRev uint64
	for _, event := range node.Events {
		switch {
		case event.Message == eventMissed:
			if !found || last.endedLongBefore(event.Timestamp) {
				last.lostRev = event.CreateIndex
			}
			last.backAt = time.Time{}
			missedRev = event.CreateIndex
			found = true
		case showsReturn(event, node):
			last.backAt = event.Timestamp
			found = true
		}
	}
	if unreachable(node.Status) {
		return absence{lostRev: last.lostRev}, true
	}
	if found && last.backAt.IsZero() {
		last.backAt = backBy(node, allocs, missedRev)
	}
	return last, found
}

func (a absence) endedLongBefore(at time.Time) bool {
	return !a.backAt.IsZero() && at.Sub(a.backAt) > flapWindow
}

// showsReturn reports whether the event is that of a node which has come back. One whose own record was
// collected registers like a new node, but its client had been running for a while.
func showsReturn(event *api.NodeEvent, node *api.Node) bool {
	if event.Message == eventRegistered {
		return ranBefore(node, event.Timestamp.Add(-registrationLag))
	}
	return strings.HasPrefix(event.Message, "Node re-registered") || strings.HasPrefix(event.Message, "Node reregistered")
}

// ranBefore goes by the drivers, which a client examines as it starts, and dates again only if they change.
func ranBefore(node *api.Node, at time.Time) bool {
	for _, driver := range node.Drivers {
		if !driver.UpdateTime.IsZero() && driver.UpdateTime.Before(at) {
			return true
		}
	}
	return false
}

// backBy bounds a return that left no event, as that of a disconnected node does. The node was back by its
// last update, which a drain renews too, and by the time that it was given new work.
func backBy(node *api.Node, allocs []*api.Allocation, missedRev uint64) time.Time {
	bounds := []time.Time{time.Unix(node.StatusUpdatedAt, 0)}
	for _, alloc := range allocs {
		if alloc.CreateIndex > missedRev {
			bounds = append(bounds, time.Unix(0, alloc.CreateTime))
		}
	}
	return slices.MinFunc(bounds, time.Time.Compare)
}
