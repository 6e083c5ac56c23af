package nomad

import (
	"context"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Gone implements port.Forgetful. Nomad keeps no history, so nothing tells how a purged allocation ended.
func (a *Adapter) Gone(ctx context.Context, target port.Resolved, unwatched []events.Workload) (gone fsm.Gone, _ error) {
	ctx, cancel := pace.Within(ctx, requestTimeout)
	defer cancel()
	shot, err := a.scope(events.Opened{Target: target.Target, UID: target.UID}).read(ctx, recalled{})
	if err != nil {
		return gone, a.explain(err)
	}
	listed := shot.listed()
	for _, workload := range unwatched {
		if !listed[workload.UID] {
			gone.Untold = append(gone.Untold, asPurged(workload, shot.index))
		}
	}
	return gone, nil
}
