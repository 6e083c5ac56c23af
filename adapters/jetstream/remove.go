package jetstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/allclear-io/allclear/events"
)

// Remove deletes all of a finished drain. The log goes last, so that a removal which is cut short is made again.
func (s *Store) Remove(ctx context.Context, opened events.Opened, outcomeSubject string) error {
	if err := s.forgetRetired(ctx, opened); err != nil {
		return err
	}
	for _, subject := range pointerSubjects(opened) {
		msg, err := s.last(ctx, statusStream, subject)
		var pointer Pointer
		if msg != nil && json.Unmarshal(msg.Data, &pointer) == nil && pointer.ID == opened.ID {
			err = s.purgeThrough(ctx, statusStream, msg)
		}
		if err != nil {
			return err
		}
	}
	for msg, err := range s.scan(ctx, events.OutcomeStream, cmp.Or(outcomeSubject, "drain.>"), 0) {
		if err == nil && isOutcomeOf(msg, opened.ID) {
			err = s.deleteOutcome(ctx, msg.Sequence)
		}
		if err != nil {
			return err
		}
	}
	if err := s.purge(ctx, statusStream, jetstream.WithPurgeSubject(statusSubject(opened.ID))); err != nil {
		return err
	}
	return s.purge(ctx, logStream, jetstream.WithPurgeSubject(logPrefix+events.Token(opened.ID)))
}

// purgeThrough removes a message and those before it on its subject. So a late caller never removes a newer one,
// such as the next drain's claim.
func (s *Store) purgeThrough(ctx context.Context, stream string, msg *jetstream.RawStreamMsg) error {
	return s.purge(ctx, stream, jetstream.WithPurgeSubject(msg.Subject), jetstream.WithPurgeSequence(msg.Sequence+1))
}

func (s *Store) purge(ctx context.Context, name string, options ...jetstream.StreamPurgeOpt) error {
	done, err := s.slots.Take(ctx)
	if err != nil {
		return err
	}
	defer done()
	ctx, cancel := s.forRequest(ctx)
	defer cancel()
	stream, err := s.js.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	if err != nil {
		return classify(err)
	}
	return classify(stream.Purge(ctx, options...))
}

func (s *Store) deleteOutcome(ctx context.Context, sequence uint64) error {
	stream, err := ask(ctx, s, s.js.Stream, events.OutcomeStream)
	if err != nil {
		return err
	}
	ctx, cancel := s.forRequest(ctx)
	defer cancel()
	return stream.DeleteMsg(ctx, sequence)
}

// Readers need these, so they are in the status bucket.
func (s *Store) epoch() Cell  { return Cell{s, statusStream, statusPrefix + "epoch"} }
func (s *Store) pruned() Cell { return Cell{s, statusStream, statusPrefix + "pruned"} }

// Generation returns the epoch, and the latest cutoff of a pruning in Unix milliseconds.
func (s *Store) Generation(ctx context.Context) (epoch string, prunedBefore int64, err error) {
	epoch, err = s.Epoch(ctx)
	if err != nil {
		return "", 0, err
	}
	value, _, err := s.pruned().Get(ctx)
	prunedBefore, _ = strconv.ParseInt(string(value), 10, 64)
	return epoch, prunedBefore, err
}

// NotePruned tells copies of the log that drains which ended before the cutoff may be gone.
func (s *Store) NotePruned(ctx context.Context, cutoff time.Time) error {
	value, revision, err := s.pruned().Get(ctx)
	if err == nil {
		last, _ := strconv.ParseInt(string(value), 10, 64)
		_, err = s.pruned().Swap(ctx, revision, strconv.AppendInt(nil, max(cutoff.UnixMilli(), last+1), 10))
	}
	return err
}

// Epoch identifies the log as it is since its last rebuild. A copy of it that was folded in another epoch is void.
func (s *Store) Epoch(ctx context.Context) (string, error) {
	value, _, err := s.epoch().Get(ctx)
	return string(value), err
}

// Invalidate begins a new epoch.
func (s *Store) Invalidate(ctx context.Context) error {
	_, revision, err := s.epoch().Get(ctx)
	if err == nil {
		_, err = s.epoch().Swap(ctx, revision, []byte(rand.Text()))
	}
	if errors.Is(err, ErrConflict) {
		return nil // another has just done so
	}
	return err
}
