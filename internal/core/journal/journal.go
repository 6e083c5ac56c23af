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
	"github.com/allclear-io/allclear/internal/core/port"
)

// maxRecordBytes ends a record well before NATS's limit of 1 MiB.
const maxRecordBytes = 256 << 10

// ErrUnknown marks an ID that has no log.
var ErrUnknown = errors.New("no such drain")

// Journal is one drain's log, and the state folded from it. It is not safe for concurrent use.
type Journal struct {
	store port.Log
	id    string

	// Log and Drain hold only what is stored. A brief journal's Log has only the opening and the outcome.
	Log   []events.Event
	Drain *fsm.Drain
	// Count is the number of events, and First and Last are the sequences of the first and the last record.
	Count       int
	First, Last uint64

	// each is nil unless the journal is brief.
	each   func(*events.Event)
	damage damage
}

// New returns a journal that has read nothing yet. Without a store it can only Take.
func New(store port.Log, id string) *Journal {
	return &Journal{store: store, id: id, Drain: &fsm.Drain{}}
}

// Brief returns a journal whose memory follows the drain's workloads, and not its events. It hands each of those to the function.
func Brief(store port.Log, id string, each func(*events.Event)) *Journal {
	j := New(store, id)
	j.each = each
	if each == nil {
		j.each = func(*events.Event) {}
	}
	return j
}

// ID returns the drain's, also if its log has no opening.
func (j *Journal) ID() string { return j.id }

// Load reads a whole log. One that has lost events, and does not yet say so itself, comes with a *DamageError.
func Load(ctx context.Context, store port.Log, id string) (*Journal, error) {
	j := New(store, id)
	if err := Retry(ctx, func() error { return j.Inspect(ctx, nil, events.Opened{}) }); err != nil {
		return nil, err
	}
	if j.Count == 0 && j.Loss() == nil {
		return nil, fmt.Errorf("%w: %s", ErrUnknown, id)
	}
	return j, j.Damaged()
}

// Sync reads what others have stored.
func (j *Journal) Sync(ctx context.Context) error {
	j.unshelve(ctx)
	j.damage.unreadable = false
	for record, err := range j.store.Records(ctx, j.id, j.Last) {
		if errors.Is(err, port.ErrUnreadable) {
			j.damage.unreadable = true
			break
		}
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
	batch, err := j.parse(record.Lines)
	switch {
	case errors.Is(err, events.ErrNewerFormat):
		return fmt.Errorf("drain %s: %w", j.id, err)
	case err == nil && j.stranded(record, batch):
	case err == nil:
		for i := 0; i < len(batch) && err == nil; i++ {
			err = j.Drain.Apply(&batch[i])
			if err != nil && i > 0 {
				if err := j.refold(ctx); err != nil {
					return err
				}
			}
		}
		if err == nil {
			j.keep(batch)
			break
		}
		fallthrough
	default:
		zerolog.Ctx(ctx).Warn().Err(err).Str("drain", j.id).Uint64("sequence", record.Sequence).
			Msg("set aside a message that is not a valid part of the log")
	}
	j.advance(record.Sequence)
	return nil
}

func (j *Journal) parse(lines []byte) (batch []events.Event, _ error) {
	for line := range bytes.Lines(lines) {
		event, err := events.ParseEvent(line)
		if err != nil {
			return nil, err
		}
		if event.Type == events.TypeOpened && event.Opened.ID != j.id {
			return nil, errors.New("it opens another drain")
		}
		batch = append(batch, event)
	}
	return batch, nil
}

// keep takes events that have been applied, and are stored.
func (j *Journal) keep(batch []events.Event) {
	for i := range batch {
		event := &batch[i]
		j.Count = event.N
		if event.Loss != nil {
			j.damage = damage{}
		}
		if j.each == nil || event.Type == events.TypeOpened || event.Decision != nil && event.Decision.State.Ended() {
			j.Log = append(j.Log, *event)
		}
		if j.each != nil {
			j.each(event)
		}
	}
}

func (j *Journal) advance(sequence uint64) {
	j.Last = sequence
	if j.First == 0 && j.Count > 0 {
		j.First = sequence
	}
}

// refold takes back the events that were applied and are not kept.
func (j *Journal) refold(ctx context.Context) (err error) {
	if j.each == nil {
		j.Drain, err = fsm.Fold(j.Log)
		return err
	}
	again := Brief(j.store, j.id, nil)
	for record, err := range j.store.Records(ctx, j.id, 0) {
		if record.Sequence > j.Last || errors.Is(err, port.ErrUnreadable) {
			break
		}
		if err == nil {
			err = again.Take(ctx, record)
		}
		if err != nil {
			return port.Permanent(err) // this journal is of no more use
		}
	}
	j.Drain = again.Drain
	return nil
}

// Append stores observations with the decisions that follow from them, and returns how many it is
// done with. Each decision shares a record with its cause, and a record is stored only if it has
// missed no other. After an error, Sync and offer the rest again: a repeat changes nothing.
// An open drain whose log has lost events takes nothing but its Seal.
func (j *Journal) Append(ctx context.Context, observations []events.Event, now time.Time) (int, error) {
	if err := j.Damaged(); err != nil && !j.Drain.State().Ended() {
		return 0, port.Permanent(err)
	}
	if err := j.Seal(ctx, events.Opened{}, now); err != nil {
		return 0, err
	}
	return j.append(ctx, observations, now)
}

func (j *Journal) append(ctx context.Context, observations []events.Event, now time.Time) (int, error) {
	var lines bytes.Buffer
	var batch []events.Event
	encoder := json.NewEncoder(&lines)
	done := 0
	for i, observation := range observations {
		recorded, err := j.Drain.Record(observation, now)
		batch = append(batch, recorded...)
		for k := 0; k < len(recorded) && err == nil; k++ {
			err = encoder.Encode(&recorded[k])
		}
		if err != nil {
			return done, errors.Join(port.Permanent(err), j.refold(ctx))
		}
		if lines.Len() == 0 || lines.Len() < maxRecordBytes && i < len(observations)-1 {
			continue
		}
		after := j.Last
		if j.damage.unreadable {
			after = port.PastUnreadable
		}
		sequence, err := j.store.Append(ctx, j.id, after, lines.Bytes())
		if err != nil {
			return done, errors.Join(err, j.refold(ctx))
		}
		j.keep(batch)
		j.advance(sequence)
		j.shelve(ctx, port.Record{Sequence: sequence, After: after, Lines: lines.Bytes()})
		lines.Reset()
		done = i + 1
		batch = nil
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

// IDs yields the ID of every drain that has a readable record, oldest first.
func IDs(ctx context.Context, store port.Log) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		seen := map[string]bool{}
		for record, err := range store.AllRecords(ctx, 0) {
			if !seen[record.ID] && !yield(record.ID, err) || err != nil {
				return
			}
			seen[record.ID] = true
		}
	}
}
