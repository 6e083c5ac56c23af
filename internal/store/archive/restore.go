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
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rewriteFile holds every log while the store's is written anew. A rebuild that finds one carries on from it.
const rewriteFile = "rebuild.jsonl"

var errInUse = errors.New("the log is damaged and must be written anew, which is not safe while it is in use: stop every serve, drain and wait on this store, and run this again")

// restore adds any backup to the log. A damaged log is written anew, from the best copy of each
// drain: NATS can neither replace a damaged message nor remove one, and cuts off all that follows it after a crash.
func (a Archive) restore(ctx context.Context, how Rebuilding, rolls *savedRolls) error {
	s, err := newSpool(how.Folder)
	if err != nil {
		return err
	}
	defer s.close()
	kept := filepath.Join(how.Folder, rewriteFile)
	unfinished, err := os.Open(kept)
	resumes := err == nil
	if resumes {
		defer unfinished.Close()
		if err := s.load(unfinished, rolls); err != nil {
			return fmt.Errorf("%s: %w", kept, err)
		}
	}
	if how.Backup != nil {
		if err := s.load(how.Backup, rolls); err != nil {
			return fmt.Errorf("%s: %w; nothing was restored", how.BackupName, err)
		}
	}
	stored, rewrite, err := a.plan(ctx, s)
	if err != nil {
		return err
	}
	if rewrite {
		stored = nil
		err = a.evacuate(ctx, s, kept)
		if err != nil {
			return err
		}
	}
	for _, log := range s.oldestFirst() {
		if err := a.write(ctx, s, log, stored[log.id]); err != nil {
			return fmt.Errorf("drain %s: %w", log.id, err)
		}
	}
	if rewrite || resumes {
		return os.Remove(kept)
	}
	return nil
}

// end is how far the store has a log.
type end struct {
	count    int
	sequence uint64
}

// plan returns how far the store has each of the spool's logs, and whether appending the rest cannot mend it.
func (a Archive) plan(ctx context.Context, s *spool) (stored map[string]end, rewrite bool, _ error) {
	if count, err := a.Store.Unreadable(ctx, port.PartLog); err != nil || count > 0 {
		return nil, true, err
	}
	stored = map[string]end{}
	for id, log := range s.copies {
		var whole int
		var wholeAt time.Time
		j := journal.Brief(a.Store, id, func(event *events.Event) {
			if event.N == whole+1 && event.Loss == nil {
				whole = event.N
				wholeAt = event.At
			}
		})
		if err := journal.Retry(ctx, func() error { return j.Sync(ctx) }); err != nil {
			return nil, false, err
		}
		stored[id] = (end{j.Count, j.Last})
		if j.Last == 0 {
			continue
		} else if log.whole <= whole {
			delete(s.copies, id) // the store's is as good
			continue
		}
		if whole < j.Count || j.Loss() != nil {
			rewrite = true
		} else if whole > 0 {
			// An open drain parts from its history when it is restored, since it is then told to only observe.
			if at, err := s.timeOf(log, whole); err != nil {
				return nil, false, err
			} else if !at.Equal(wholeAt) && j.Drain.State().Ended() {
				return nil, false, fmt.Errorf("drain %s: the store holds another history for it", id)
			} else if !at.Equal(wholeAt) {
				rewrite = true
			}
		}
	}
	return stored, rewrite, nil
}

// evacuate adds the store's logs to the spool, gives that the name, and only then empties the store.
func (a Archive) evacuate(ctx context.Context, s *spool, name string) error {
	const leaseRenewal = 1500 * time.Millisecond
	written := func() (uint64, error) {
		log, err := a.Store.Written(ctx, port.PartLog)
		cells, cellsErr := a.Store.Written(ctx, port.PartCells)
		return log + cells, errors.Join(err, cellsErr)
	}
	began := time.Now()
	before, err := written()
	if err != nil {
		return err
	}
	c, err := a.count(ctx)
	for i := 0; err == nil && i < len(c.ids); i++ {
		err = a.salvage(ctx, s, c, c.ids[i])
	}
	if err := errors.Join(err, s.flush(), s.file.Sync()); err != nil {
		return err
	}
	pace.Pause(ctx, leaseRenewal-time.Since(began))
	if after, err := written(); err != nil {
		return err
	} else if after != before {
		return errInUse
	}
	if err := os.Rename(s.file.Name(), name); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(name)); err == nil {
		_ = folder.Sync() // not every system can
		folder.Close()
	}
	// The claims go first, so that nothing runs a drain that is half written.
	return errors.Join(a.Store.Clear(ctx, port.PartClaims), a.Store.Clear(ctx, port.PartLog))
}

// salvage adds the store's copy of a log. If the spool's reaches over a gap in it, the two are joined.
func (a Archive) salvage(ctx context.Context, s *spool, c *census, id string) error {
	backup := s.copies[id]
	j, err := c.read(ctx, id, s.add)
	if err != nil || j == nil {
		return err
	}
	damaged := j.Loss() != nil || j.Drain.Loss() != nil
	if err := sealCopy(ctx, j); err != nil || !damaged || backup == nil || s.copies[id] != backup || backup.whole < backup.count {
		return err
	}
	joined := journal.Brief(nil, id, s.add)
	if err := s.flush(); err != nil {
		return err
	}
	for lines, err := range s.records(backup, 0) {
		if err == nil {
			err = joined.Take(ctx, port.Record{Lines: lines})
		}
		if err != nil {
			return err
		}
	}
	for record, err := range a.Store.Records(ctx, id, 0) {
		if rest := continuation(record.Lines, joined.Count); err == nil && len(rest) > 0 {
			err = joined.Take(ctx, port.Record{Lines: rest})
		}
		if err != nil && !errors.Is(err, port.ErrUnreadable) {
			return err
		}
	}
	return nil
}

// continuation returns the lines of a record that follow so many events, unless it is a seal.
func continuation(lines []byte, count int) (rest []byte) {
	for line := range bytes.Lines(lines) {
		event, err := events.ParseEvent(line)
		if err != nil || event.Loss != nil {
			return nil
		}
		if event.N == count+1 || rest != nil {
			rest = append(rest, line...)
		}
	}
	return rest
}

// write stores what the store lacks of a copy.
func (a Archive) write(ctx context.Context, s *spool, log *logCopy, stored end) error {
	first := true
	for lines, err := range s.records(log, stored.count) {
		if err == nil && first {
			// Without its claim nothing runs it, and the rebuild takes its orders away.
			err = a.unclaim(ctx, s, log)
			first = false
		}
		if err == nil {
			err = journal.Retry(ctx, func() error { return a.appendOnce(ctx, log.id, &stored.sequence, lines) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a Archive) unclaim(ctx context.Context, s *spool, log *logCopy) error {
	for record, err := range s.records(&logCopy{offset: log.offset, size: log.size, count: 1}, 0) {
		var opening events.Event
		if err == nil {
			opening, err = events.ParseEvent(record)
		}
		if err != nil {
			return err
		}
		return journal.Retry(ctx, func() error { return a.Store.Release(ctx, *opening.Opened) })
	}
	return nil
}

// appendOnce also succeeds if an earlier try was stored, and its answer lost.
func (a Archive) appendOnce(ctx context.Context, id string, after *uint64, lines []byte) error {
	sequence, err := a.Store.Append(ctx, id, *after, lines)
	if errors.Is(err, port.ErrConflict) {
		for record, err := range a.Store.Records(ctx, id, *after) {
			if err == nil && !bytes.Equal(record.Lines, lines) {
				err = port.Permanent(errors.New("something else wrote to its log meanwhile; run this again"))
			} else if err == nil {
				*after = record.Sequence
			}
			return err
		}
	} else if err == nil {
		*after = sequence
	}
	return err
}
