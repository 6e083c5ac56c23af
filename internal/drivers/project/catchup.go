// Package project runs the projectors, and stores what they fold. Each read model has a checkpoint of
// its own, so one that fails holds up no other, and makes up for it later.
//
// A running drain's announcements and status are published as soon as its events are stored. The status and the
// audit database also catch up with the whole log: every 10 s under a service, and otherwise before a query.
package project

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
)

const drainsPerStep = 200

// Logs can be read one by one, and all together.
type Logs interface {
	journal.Store
	journal.Scanner
}

// Model is a read model that follows the whole log.
type Model interface {
	// Checkpoint returns the sequence up to which the model holds the log.
	Checkpoint(ctx context.Context) (uint64, error)
	// Apply folds drains again, whose logs reach the given sequences, and only then moves the checkpoint.
	Apply(ctx context.Context, changed map[string]uint64, checkpoint uint64) error
}

// CatchUp brings a model up to the end of the log.
func CatchUp(ctx context.Context, log journal.Scanner, model Model) error {
	position, err := model.Checkpoint(ctx)
	if err != nil {
		return err
	}
	changed := map[string]uint64{}
	for record, err := range log.AllRecords(ctx, position) {
		if err != nil {
			return err
		}
		changed[record.ID] = record.Sequence
		position = record.Sequence
		if len(changed) == drainsPerStep {
			if err := model.Apply(ctx, changed, position); err != nil {
				return err
			}
			clear(changed)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	return model.Apply(ctx, changed, position)
}

// Load reads the logs that a model is to fold. One that has been removed comes back empty.
func Load(ctx context.Context, log journal.Store, changed map[string]uint64) (map[string]*journal.Journal, error) {
	journals := map[string]*journal.Journal{}
	for id, sequence := range changed {
		j := journal.New(log, id)
		err := j.Inspect(ctx, nil, events.Opened{})
		if errors.Is(err, events.ErrNewerFormat) {
			continue // a newer release's drain must not stall the others
		}
		if err != nil {
			return nil, err
		}
		if j.Last > 0 && j.Last < sequence && j.Loss() == nil {
			return nil, errors.New("a replica of the log lags behind; try again")
		}
		journals[id] = j
	}
	return journals, nil
}
