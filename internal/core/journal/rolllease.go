package journal

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// CommandLives reports whether a command runs the roll, which may be nil. It waits until a lease is renewed or
// runs out, since one outlasts a kill.
func CommandLives(ctx context.Context, rolls wire.Rolls, roll *fsm.RollMachine) (bool, error) {
	if roll == nil {
		return false, nil
	}
	var first *wire.RollLease
	for ; ctx.Err() == nil; pace.Pause(ctx, 200*time.Millisecond) {
		admissions, err := rolls.Admissions(ctx)
		lease, leased := admissions.LeaseOf(roll)
		switch {
		case err != nil || !leased:
			return false, err
		case first == nil:
			first = &lease
		case lease.Beat != first.Beat:
			return true, nil
		}
	}
	return false, ctx.Err()
}
