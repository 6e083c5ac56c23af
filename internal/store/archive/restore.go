package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rewriteFile holds every log while the store's is written anew. A rebuild that finds one carries on from it.
const rewriteFile = "rebuild.jsonl"

// restoreDrains adds any backup to the log. A damaged log is written anew, from the best copy of each
// drain: NATS can neither replace a damaged message nor remove one, and cuts off all that follows it after a crash.
func (r *rebuilder) restoreDrains(ctx context.Context) error {
	s, err := newSpool(r.how.Folder)
	if err != nil {
		return err
	}
	defer s.close()
	kept := filepath.Join(r.how.Folder, rewriteFile)
	resumes, err := r.loadBackups(s, kept)
	if err != nil {
		return err
	}
	stored, rewrite, err := r.plan(ctx, s)
	if err != nil {
		return err
	}
	if rewrite {
		stored = nil
		if err := r.evacuate(ctx, s, kept); err != nil {
			return err
		}
	}
	for _, log := range s.oldestFirst() {
		if err := r.write(ctx, s, log, stored[log.id]); err != nil {
			return fmt.Errorf("drain %s: %w", log.id, err)
		}
	}
	if rewrite || resumes {
		return os.Remove(kept)
	}
	return nil
}

// loadBackups fills the spool with the file that an unfinished rebuild has kept, if there is one, and with the backup.
func (r *rebuilder) loadBackups(s *spool, kept string) (resumes bool, _ error) {
	unfinished, err := os.Open(kept)
	resumes = err == nil
	if resumes {
		defer unfinished.Close()
		if err := s.load(unfinished, &r.rolls); err != nil {
			return false, fmt.Errorf("%s: %w", kept, err)
		}
	}
	if r.how.Backup != nil {
		if err := s.load(r.how.Backup, &r.rolls); err != nil {
			return false, fmt.Errorf("%s: %w; nothing was restored", r.how.BackupName, err)
		}
	}
	return resumes, nil
}

// end is how far the store has a log.
type end struct {
	count    int
	sequence uint64
}

// remedy is what the store's copy of a log needs, given the spool's.
type remedy int

const (
	keepStored remedy = iota // the store's is as good
	appendRest
	writeAnew
)

// plan returns how far the store has each of the spool's logs, and whether appending the rest cannot mend it.
// It takes the logs that would add nothing out of the spool.
func (r *rebuilder) plan(ctx context.Context, s *spool) (stored map[string]end, rewrite bool, _ error) {
	if count, err := r.store.Unreadable(ctx, port.PartLog); err != nil || count > 0 {
		return nil, true, err
	}
	stored = map[string]end{}
	for id, log := range s.copies {
		have, err := r.readStored(ctx, id)
		if err != nil {
			return nil, false, err
		}
		stored[id] = end{have.Count, have.Last}
		needed, err := have.remedy(s, log)
		if err != nil {
			return nil, false, err
		}
		switch needed {
		case keepStored:
			delete(s.copies, id)
		case writeAnew:
			rewrite = true
		}
	}
	return stored, rewrite, nil
}

// storedLog is the store's copy of a log.
type storedLog struct {
	*journal.Journal
	// whole is the number of its events before it first says that it has lost some, and wholeAt the last one's time.
	whole   int
	wholeAt time.Time
}

func (r *rebuilder) readStored(ctx context.Context, id string) (*storedLog, error) {
	have := &storedLog{}
	have.Journal = journal.Brief(r.store, id, func(event *events.Event) {
		if event.N == have.whole+1 && event.Loss == nil {
			have.whole = event.N
			have.wholeAt = event.At
		}
	})
	return have, journal.Retry(ctx, func() error { return have.Sync(ctx) })
}

func (have *storedLog) remedy(s *spool, log *logCopy) (remedy, error) {
	switch {
	case have.Last == 0:
		return appendRest, nil
	case log.whole <= have.whole:
		return keepStored, nil
	case have.whole < have.Count || have.Loss() != nil:
		return writeAnew, nil
	case have.whole == 0:
		return appendRest, nil
	}
	saved, err := s.event(log, have.whole)
	switch {
	case err != nil:
		return keepStored, err
	case saved.At.Equal(have.wholeAt):
		return appendRest, nil
	case have.Drain.State().Ended():
		return keepStored, fmt.Errorf("drain %s: the store holds another history for it", log.id)
	}
	// An open drain parts from its history when it is restored, since it is then told to only observe.
	return writeAnew, nil
}

// write stores what the store lacks of a copy.
func (r *rebuilder) write(ctx context.Context, s *spool, log *logCopy, stored end) error {
	if stored.count >= log.count {
		return nil
	}
	// Without its claim nothing runs it, and the rebuild takes its orders away.
	if err := r.release(ctx, s, log); err != nil {
		return err
	}
	after := stored.sequence
	for lines, err := range s.records(log, stored.count) {
		if err != nil {
			return err
		}
		after, err = r.appendOnce(ctx, log.id, after, lines)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuilder) release(ctx context.Context, s *spool, log *logCopy) error {
	opening, err := s.event(log, 1)
	if err != nil {
		return err
	}
	return journal.Retry(ctx, func() error { return r.store.Release(ctx, *opening.Opened) })
}

// appendOnce also succeeds if an earlier try was stored, and its answer lost.
func (r *rebuilder) appendOnce(ctx context.Context, id string, after uint64, lines []byte) (sequence uint64, _ error) {
	err := journal.Retry(ctx, func() (err error) {
		sequence, err = r.store.Append(ctx, id, after, lines)
		if errors.Is(err, port.ErrConflict) {
			sequence, err = r.findAppended(ctx, id, after, lines)
		}
		return err
	})
	return sequence, err
}

// findAppended returns the sequence of the record that follows another, if that holds the lines.
func (r *rebuilder) findAppended(ctx context.Context, id string, after uint64, lines []byte) (uint64, error) {
	for record, err := range r.store.Records(ctx, id, after) {
		if err == nil && !bytes.Equal(record.Lines, lines) {
			err = port.Permanent(errors.New("something else wrote to its log meanwhile; run this again"))
		}
		return record.Sequence, err
	}
	return 0, port.ErrConflict
}
