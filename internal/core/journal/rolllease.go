package journal

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Renew implements wire.Rolls and wire.RollLog. It takes no lock, so a slow read does not cost a command its lease.
func (r *Rolls) Renew(ctx context.Context, lease wire.RollLease) error {
	return Retry(ctx, func() error { return r.store.Renew(ctx, lease) })
}

// Admissions implements wire.Rolls. It reads the leases last, so a hold that it finds has its lease by then.
func (r *Rolls) Admissions(ctx context.Context) (found wire.Admissions, _ error) {
	err := r.locked(ctx, func() error {
		value, revision, err := r.store.HoldsCell().Get(ctx)
		if err == nil {
			err = r.first.sync(ctx, r.store)
		}
		if err != nil {
			return err
		}
		found = wire.Admissions{Leases: r.first.leases}
		found.Revision = revision
		if revision > 0 {
			if err := json.Unmarshal(value, &found.Holds); err != nil {
				return port.Permanent(fmt.Errorf("the admissions of rolls are damaged: %w", err))
			}
		}
		found.Holds = append(found.Holds, r.first.holds()...)
		for _, lease := range found.Leases {
			found.Live = append(found.Live, lease.Run)
		}
		return nil
	})
	return found, err
}

// Hold implements wire.Rolls. The holds of format 1 stay in that log alone.
func (r *Rolls) Hold(ctx context.Context, revision uint64, holds []fsm.RollHold) error {
	r.mu.Lock()
	holds = slices.DeleteFunc(slices.Clone(holds), r.first.gave)
	r.mu.Unlock()
	value, err := json.Marshal(holds)
	if err == nil {
		_, err = r.store.HoldsCell().Swap(ctx, revision, value)
	}
	return err
}

// CommandLives reports whether a command runs the roll, which may be nil. It waits until a lease is renewed or
// runs out, since one outlasts a kill.
func CommandLives(ctx context.Context, rolls wire.Rolls, roll *fsm.RollMachine) (bool, error) {
	if roll == nil {
		return false, nil
	}
	var first *wire.RollLease
	for ctx.Err() == nil {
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
		pace.Pause(ctx, 200*time.Millisecond)
	}
	return false, ctx.Err()
}
