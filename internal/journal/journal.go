// Package journal keeps one drain's state in step with its stored log.
package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
)

// maxRecordBytes ends a record well before NATS's limit of 1 MiB.
const maxRecordBytes = 256 << 10

// ErrUnknown marks an ID that has no log.
var ErrUnknown = errors.New("no such drain")

// Journal is one drain's log, and the state folded from it. It is not safe for concurrent use.
type Journal struct {
	store port.Log
	id    string

	// Log and Drain hold only what is stored.
	Log   []events.Event
	Drain *fsm.Drain
	// First and Last are the sequences of the first and the last record.
	First, Last uint64
}

// New returns a journal that has read nothing yet. Without a store it can only Take.
func New(store port.Log, id string) *Journal {
	return &Journal{store: store, id: id, Drain: &fsm.Drain{}}
}

// Load reads a whole log.
func Load(ctx context.Context, store port.Log, id string) (*Journal, error) {
	j := New(store, id)
	if err := Retry(ctx, func() error { return j.Sync(ctx) }); err != nil {
		return nil, err
	}
	if len(j.Log) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnknown, id)
	}
	return j, nil
}

// Sync reads what others have stored.
func (j *Journal) Sync(ctx context.Context) error {
	for record, err := range j.store.Read(ctx, j.id, j.Last) {
		if err == nil {
			err = j.Take(ctx, record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Take applies the log's next record. One that is not valid there is set aside whole, by every reader alike.
func (j *Journal) Take(ctx context.Context, record port.Record) error {
	stored := len(j.Log)
	if err := j.apply(record.Lines); err != nil {
		j.rollBack(stored)
		if errors.Is(err, events.ErrNewerFormat) {
			return fmt.Errorf("drain %s: %w", j.id, err)
		}
		zerolog.Ctx(ctx).Warn().Err(err).Str("drain", j.id).Uint64("sequence", record.Sequence).
			Msg("set aside a message that is not a valid part of the log")
	}
	j.advance(record.Sequence)
	return nil
}

func (j *Journal) apply(lines []byte) error {
	for line := range bytes.Lines(lines) {
		event, err := events.ParseEvent(line)
		if err == nil && event.Type == events.TypeOpened && event.Opened.ID != j.id {
			err = errors.New("it opens another drain")
		}
		if err == nil {
			err = j.Drain.Apply(&event)
		}
		if err != nil {
			return err
		}
		j.Log = append(j.Log, event)
	}
	return nil
}

func (j *Journal) advance(sequence uint64) {
	if j.Last = sequence; j.First == 0 && len(j.Log) > 0 {
		j.First = sequence
	}
}

func (j *Journal) rollBack(stored int) {
	if len(j.Log) > stored {
		j.Log = j.Log[:stored]
		j.Drain, _ = fsm.Fold(j.Log) // these events have been applied before
	}
}

// Append stores observations with the decisions that follow from them, and returns how many it is
// done with. Each decision shares a record with its cause, and a record is stored only if it has
// missed no other. After an error, Sync and offer the rest again: a repeat changes nothing.
func (j *Journal) Append(ctx context.Context, observations []events.Event, now time.Time) (int, error) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	done, stored := 0, len(j.Log)
	for i, observation := range observations {
		recorded, err := j.Drain.Record(observation, now)
		j.Log = append(j.Log, recorded...)
		for k := 0; k < len(recorded) && err == nil; k++ {
			err = encoder.Encode(&recorded[k])
		}
		if err != nil {
			j.rollBack(stored)
			return done, port.Permanent(err)
		}
		if lines.Len() == 0 || lines.Len() < maxRecordBytes && i < len(observations)-1 {
			continue
		}
		sequence, err := j.store.Append(ctx, j.id, j.Last, lines.Bytes())
		if err != nil {
			j.rollBack(stored)
			return done, err
		}
		j.advance(sequence)
		lines.Reset()
		done, stored = i+1, len(j.Log)
	}
	return len(observations), nil
}

// Decide appends what the function makes of the latest state, and asks again if another writer came first.
func (j *Journal) Decide(ctx context.Context, clock port.Clock, observe func() ([]events.Event, error)) error {
	return Retry(ctx, func() error {
		if err := j.Sync(ctx); err != nil {
			return err
		}
		observations, err := observe()
		if err != nil {
			return port.Permanent(err)
		}
		_, err = j.Append(ctx, observations, clock.Now())
		return err
	})
}

// All yields every stored drain, oldest first.
func All(ctx context.Context, store port.Log) iter.Seq2[*Journal, error] {
	return func(yield func(*Journal, error) bool) {
		seen := map[string]bool{}
		for record, err := range store.ReadAll(ctx, 0) {
			if err != nil {
				yield(nil, err)
				return
			}
			if seen[record.ID] {
				continue
			}
			seen[record.ID] = true
			j, err := Load(ctx, store, record.ID)
			if errors.Is(err, ErrUnknown) {
				continue // only garbage, or removed meanwhile
			}
			if !yield(j, err) || err != nil {
				return
			}
		}
	}
}
