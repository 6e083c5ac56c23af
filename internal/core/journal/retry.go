package journal

import (
	"context"
	"errors"
	"time"

	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// patience outlasts the election of a stream's leader, which takes up to 7 s.
const patience = 12 * time.Second

// Retry repeats a step on the store through conflicts, elections and a change of the data folder's owner.
func Retry(ctx context.Context, step func() error) error {
	deadline := time.Now().Add(patience)
	for failures := 0; ; failures++ {
		err := step()
		if err == nil || port.IsPermanent(err) || time.Now().After(deadline) {
			return err
		}
		pause := pace.BackOff(failures, 5*time.Second) / 10
		if failures < 3 && errors.Is(err, port.ErrConflict) {
			pause = 0
		}
		if !pace.Pause(ctx, pause) {
			return ctx.Err()
		}
	}
}

// Decide repeats a step that reads, decides and writes, for as long as another writer comes first.
func Decide(ctx context.Context, step func() error) error {
	for conflicts := 0; ; conflicts++ {
		err := step()
		if !errors.Is(err, port.ErrConflict) {
			return err
		}
		if conflicts > 2 && !pace.Pause(ctx, pace.BackOff(conflicts-3, time.Second)) {
			return ctx.Err()
		}
	}
}
