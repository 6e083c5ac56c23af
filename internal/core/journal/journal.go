// Package journal keeps one drain's state in step with its stored log.
//
// A record names the one before it, so a reader can tell a gap from a stray message. A lost end shows only against the
// drain's status or outcome. That is the one use of a read model in a rule, and it can only make a drain fail.
package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// ErrUnknown marks an ID that has no log.
var ErrUnknown = errors.New("no such drain")

// Store is what a journal needs of the log. port.Log says what each method does.
type Store interface {
	Append(ctx context.Context, id string, after uint64, lines []byte) (uint64, error)
	Records(ctx context.Context, id string, after uint64) iter.Seq2[port.Record, error]
	StatusTrace(ctx context.Context, id string) (port.Trace, error)
	Notify(id string, stored func(id string, sequence uint64)) (stop func(), err error)
}

// Scanner reads the logs of all drains together.
type Scanner interface {
	AllRecords(ctx context.Context, after uint64) iter.Seq2[port.Record, error]
}

// Journal is one drain's log, and the state folded from it. It is not safe for concurrent use.
type Journal struct {
	store Store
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
func New(store Store, id string) *Journal {
	return &Journal{store: store, id: id, Drain: &fsm.Drain{}}
}

// Brief returns a journal whose memory follows the drain's workloads, and not its events. It hands each of those to the function.
func Brief(store Store, id string, each func(*events.Event)) *Journal {
	j := New(store, id)
	j.each = each
	if each == nil {
		j.each = func(*events.Event) {}
	}
	return j
}

func (j *Journal) isBrief() bool { return j.each != nil }

// ID returns the drain's, also if its log has no opening.
func (j *Journal) ID() string { return j.id }

// Load reads a whole log. One that has lost events, and does not yet say so itself, comes with a *DamageError.
func Load(ctx context.Context, store Store, id string) (*Journal, error) {
	j := New(store, id)
	if err := Retry(ctx, func() error { return j.Inspect(ctx, nil, events.Opened{}) }); err != nil {
		return nil, err
	}
	if j.Absent() {
		return nil, fmt.Errorf("%w: %s", ErrUnknown, id)
	}
	return j, j.Damaged()
}

// Absent reports whether there is no such drain: its log is empty, and nothing shows that it ever had events.
func (j *Journal) Absent() bool { return j.Count == 0 && j.Loss() == nil }

// Sync reads what others have stored.
func (j *Journal) Sync(ctx context.Context) error {
	j.startFromCache(ctx)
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
	batch, invalid := j.parse(record.Lines)
	if errors.Is(invalid, events.ErrNewerFormat) {
		return fmt.Errorf("drain %s: %w", j.id, invalid)
	}
	if invalid == nil && j.followsGap(record, batch) {
		j.noteGap(batch)
		j.advance(record.Sequence)
		return nil
	}
	var applied int
	if invalid == nil {
		applied, invalid = j.apply(batch)
	}
	if invalid == nil {
		j.keep(batch)
		j.advance(record.Sequence)
		return nil
	}
	if applied > 0 {
		if err := j.refold(ctx); err != nil {
			return err
		}
	}
	zerolog.Ctx(ctx).Warn().Err(invalid).Str("drain", j.id).Uint64("sequence", record.Sequence).
		Msg("set aside a message that is not a valid part of the log")
	j.advance(record.Sequence)
	return nil
}

// apply stops at the first event that the rules refuse, and returns how many came before it.
func (j *Journal) apply(batch []events.Event) (int, error) {
	for i := range batch {
		if err := j.Drain.Apply(&batch[i]); err != nil {
			return i, err
		}
	}
	return len(batch), nil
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
		if !j.isBrief() || event.Type == events.TypeOpened || isOutcome(event) {
			j.Log = append(j.Log, *event)
		}
		if j.isBrief() {
			j.each(event)
		}
	}
}

func isOutcome(event *events.Event) bool {
	return event.Decision != nil && event.Decision.State.Ended()
}

func (j *Journal) advance(sequence uint64) {
	j.Last = sequence
	if j.First == 0 && j.Count > 0 {
		j.First = sequence
	}
}

// refold takes back the events that were applied and are not kept.
func (j *Journal) refold(ctx context.Context) (err error) {
	if !j.isBrief() {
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

// IDs yields the ID of every drain that has a readable record, oldest first.
func IDs(ctx context.Context, store Scanner) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		seen := map[string]bool{}
		for record, err := range store.AllRecords(ctx, 0) {
			if err != nil {
				yield("", err)
				return
			}
			if !seen[record.ID] && !yield(record.ID, nil) {
				return
			}
			seen[record.ID] = true
		}
	}
}
