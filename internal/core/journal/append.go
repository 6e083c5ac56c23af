package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// maxRecordBytes ends a record well before NATS's limit of 1 MiB.
const maxRecordBytes = 256 << 10

// Append stores observations with the decisions that follow from them, and returns how many it is
// done with. Each decision shares a record with its cause, and a record is stored only if it has
// missed no other. After an error, Sync and offer the rest again: a repeat changes nothing.
// An open drain whose log has lost events takes nothing but its Seal.
func (j *Journal) Append(ctx context.Context, observations []events.Event, now time.Time) (int, error) {
	if err := j.Damaged(); err != nil && !j.ended() {
		return 0, port.Permanent(err)
	}
	if err := j.Seal(ctx, events.Opened{}, now); err != nil {
		return 0, err
	}
	return j.append(ctx, observations, now)
}

func (j *Journal) append(ctx context.Context, observations []events.Event, now time.Time) (int, error) {
	var next draft
	var done int
	for i, observation := range observations {
		recorded, err := j.Drain.Record(observation, now)
		if err == nil {
			err = next.add(recorded)
		}
		if err != nil {
			return done, errors.Join(port.Permanent(err), j.refold(ctx))
		}
		due := next.lines.Len() >= maxRecordBytes || i == len(observations)-1
		if !due || len(next.batch) == 0 {
			continue
		}
		if err := j.write(ctx, &next); err != nil {
			return done, errors.Join(err, j.refold(ctx))
		}
		next = draft{}
		done = i + 1
	}
	return len(observations), nil
}

// draft is a record whose events have been applied, and are not yet stored.
type draft struct {
	batch []events.Event
	lines bytes.Buffer
}

func (d *draft) add(recorded []events.Event) error {
	d.batch = append(d.batch, recorded...)
	encoder := json.NewEncoder(&d.lines)
	for i := range recorded {
		if err := encoder.Encode(&recorded[i]); err != nil {
			return err
		}
	}
	return nil
}

func (j *Journal) write(ctx context.Context, record *draft) error {
	after := j.Last
	if j.damage.unreadable {
		after = port.PastUnreadable
	}
	sequence, err := j.store.Append(ctx, j.id, after, record.lines.Bytes())
	if err != nil {
		return err
	}
	j.keep(record.batch)
	j.advance(sequence)
	j.saveToCache(ctx, port.Record{Sequence: sequence, After: after, Lines: record.lines.Bytes()})
	return nil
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

// Detach has later appends only handed to a brief journal's function, and not stored.
func (j *Journal) Detach() { j.store = discard{j.store} }

type discard struct{ Store }

func (discard) Append(context.Context, string, uint64, []byte) (uint64, error) {
	return math.MaxUint64, nil
}
