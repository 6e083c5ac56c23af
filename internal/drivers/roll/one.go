package roll

import (
	"context"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// DrainOne drains a target that needs no roll. A command that was suspended does not exit 0 on an old verdict.
func (r *Roll) DrainOne(ctx context.Context) error {
	request := r.RequestFor(r.Targets[0], true)
	reply, err := r.Operator.Open(ctx, request)
	if err != nil {
		return err
	}
	if err := r.Operator.Follow(ctx, request, reply); err != nil {
		return err
	}
	j, err := r.Drains.Load(context.WithoutCancel(ctx), reply.ID)
	if err != nil {
		return err
	}
	verdict := j.Drain.Verdict()
	if fsm.IsFresh(verdict.EndedAt, r.Rolls.Clock.Now()) {
		return nil
	}
	why, err := r.BackAtWork(ctx, events.RollTarget{Target: verdict.Target, UID: j.Drain.Opened().UID, Drain: verdict.ID})
	if why != "" {
		return fmt.Errorf("%s %s since drain %s was complete; run this again", r.Describe(verdict.Target), why, verdict.ID)
	}
	return err
}
