package project

import (
	"context"
	"errors"
	"strconv"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// StatusStore is what the status read model needs.
type StatusStore interface {
	Logs
	port.Statuses
}

// Status is the read model of each drain's latest verdict, and each target's latest drain.
type Status struct{ Store StatusStore }

func (s Status) put(ctx context.Context, opened events.Opened, verdict events.Verdict, first, last uint64) error {
	return journal.Retry(ctx, func() error {
		// The pointer comes first, so that a status which is current vouches for both.
		if err := s.Store.Point(ctx, opened, first); err != nil {
			return err
		}
		return s.Store.PutStatus(ctx, verdict, last)
	})
}

// PointAt makes the drain its target's latest, although it was stored before one with that first sequence.
func (s Status) PointAt(ctx context.Context, opened events.Opened, sequence uint64) error {
	return journal.Retry(ctx, func() error { return s.Store.Point(ctx, opened, sequence) })
}

// Put stores one drain's status.
func (s Status) Put(ctx context.Context, j *journal.Journal) error {
	return s.put(ctx, j.Drain.Opened(), j.Drain.Verdict(), j.First, j.Last)
}

// CatchUp mends whatever Publish left out.
func (s Status) CatchUp(ctx context.Context) error { return CatchUp(ctx, s.Store, s) }

// Checkpoint implements Model.
func (s Status) Checkpoint(ctx context.Context) (uint64, error) {
	value, _, err := s.Store.StatusCheckpoint().Get(ctx)
	sequence, _ := strconv.ParseUint(string(value), 10, 64)
	return sequence, err
}

// Apply implements Model.
func (s Status) Apply(ctx context.Context, changed map[string]uint64, checkpoint uint64) error {
	for id, sequence := range changed {
		if s.isCurrent(ctx, id, sequence) {
			delete(changed, id)
		}
	}
	journals, err := Load(ctx, s.Store, changed)
	if err != nil {
		return err
	}
	for _, j := range journals {
		if len(j.Log) == 0 || j.Damaged() != nil {
			continue // a new status would replace the one that shows the damage
		}
		if err := s.Put(ctx, j); err != nil {
			return err
		}
	}
	s.Advance(ctx, checkpoint)
	return nil
}

// isCurrent reports whether the drain's status has its outcome, or has reached the record with that sequence.
func (s Status) isCurrent(ctx context.Context, id string, sequence uint64) bool {
	status, err := s.Store.StatusTrace(ctx, id)
	if err != nil || status.Verdict.State == "" {
		return false
	}
	return status.Verdict.State.Ended() || status.Sequence >= sequence
}

// Advance moves the checkpoint. If that fails, the next catch-up only has more to read.
func (s Status) Advance(ctx context.Context, checkpoint uint64) {
	cell := s.Store.StatusCheckpoint()
	value, revision, err := cell.Get(ctx)
	if stored, _ := strconv.ParseUint(string(value), 10, 64); err == nil && stored < checkpoint {
		_, _ = cell.Swap(ctx, revision, strconv.AppendUint(nil, checkpoint, 10))
	}
}

// Verdicts returns drains' verdicts from the status bucket, with long lists cut. It falls back on the
// log for one that is missing there, or behind.
func (s Status) Verdicts(ctx context.Context, ids []string) ([]events.Verdict, error) {
	verdicts := make([]events.Verdict, 0, len(ids))
	for _, id := range ids {
		verdict, err := s.verdict(ctx, id)
		if errors.Is(err, journal.ErrUnknown) {
			continue // removed meanwhile
		}
		if err != nil {
			return nil, err
		}
		verdicts = append(verdicts, verdict)
	}
	return verdicts, nil
}

func (s Status) verdict(ctx context.Context, id string) (events.Verdict, error) {
	stored, _, err := s.Store.Status(ctx, id)
	if err == nil && stored.State.Ended() && stored.Harm != nil { // the first release stored no harm
		return stored, nil
	}
	j, err := journal.Load(ctx, s.Store, id)
	if damage, ok := errors.AsType[*journal.DamageError](err); ok {
		zerolog.Ctx(ctx).Warn().Msg(err.Error())
		if stored.ID == "" {
			stored = j.Drain.Verdict()
		}
		stored.ID = id
		stored.Damage = damage.What
		return stored, nil
	}
	if err != nil {
		return events.Verdict{}, err
	}
	return j.Drain.Verdict(), nil
}
