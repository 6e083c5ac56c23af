package journal

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/source"
)

// patience outlasts the election of a stream's leader, which takes up to 7 s.
const patience = 12 * time.Second

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error that Retry must return at once.
func Permanent(err error) error { return permanentError{err} }

func isPermanent(err error) bool {
	return errors.As(err, &permanentError{}) || errors.Is(err, events.ErrNewerFormat) ||
		errors.Is(err, nats.ErrPermissionViolation) || errors.Is(err, nats.ErrConnectionClosed)
}

// Retry repeats a step on the store through conflicts, elections and a change of the data folder's owner.
func Retry(ctx context.Context, step func() error) error {
	deadline := time.Now().Add(patience)
	for failures := 0; ; failures++ {
		err := step()
		if err == nil || isPermanent(err) || time.Now().After(deadline) {
			return err
		}
		pause := source.BackOff(failures, 5*time.Second) / 10
		if failures < 3 && errors.Is(err, jetstream.ErrConflict) {
			pause = 0
		}
		if !source.Pause(ctx, pause) {
			return ctx.Err()
		}
	}
}
