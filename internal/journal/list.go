package journal

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
)

// Verdicts returns drains' verdicts from the status bucket, with long lists cut. It falls back on the
// log for one that is missing there, or behind.
func Verdicts(ctx context.Context, store *jetstream.Store, ids []string) ([]events.Verdict, error) {
	verdicts := make([]events.Verdict, 0, len(ids))
	for _, id := range ids {
		verdict, _, err := store.Status(ctx, id)
		if err != nil || !verdict.State.Ended() {
			j, err := Load(ctx, store, id)
			if errors.Is(err, ErrUnknown) {
				continue // removed meanwhile
			} else if err != nil {
				return nil, err
			}
			verdict = j.Drain.Verdict()
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}
