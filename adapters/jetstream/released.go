package jetstream

import (
	"context"
	"iter"

	"github.com/allclear-io/allclear/internal/core/port"
)

// Record is one message of a log: one or more events as JSON lines, stored together or not at all.
type Record struct {
	ID string
	// Sequence orders the records of all drains.
	Sequence uint64
	Lines    []byte
}

// Read is Records with the fields that the first release had.
func (s *Store) Read(ctx context.Context, id string, after uint64) iter.Seq2[Record, error] {
	return asReleased(s.Records(ctx, id, after))
}

// ReadAll is the same for AllRecords.
func (s *Store) ReadAll(ctx context.Context, after uint64) iter.Seq2[Record, error] {
	return asReleased(s.AllRecords(ctx, after))
}

func asReleased(records iter.Seq2[port.Record, error]) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		for record, err := range records {
			if !yield(Record{record.ID, record.Sequence, record.Lines}, err) {
				return
			}
		}
	}
}
