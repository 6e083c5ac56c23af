package archive

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
)

var errInUse = errors.New("the log is damaged and must be written anew, which is not safe while it is in use: stop every serve, drain and wait on this store, and run this again")

// evacuate adds the store's logs to the spool, gives that the name, and only then empties the store.
func (r *rebuilder) evacuate(ctx context.Context, s *spool, name string) error {
	if err := r.whileUnused(ctx, func() error { return r.salvageAll(ctx, s) }); err != nil {
		return err
	}
	if err := os.Rename(s.file.Name(), name); err != nil {
		return err
	}
	if folder, err := os.Open(filepath.Dir(name)); err == nil {
		_ = folder.Sync() // not every system can
		folder.Close()
	}
	// The claims go first, so that nothing runs a drain that is half written.
	return errors.Join(r.store.Clear(ctx, port.PartClaims), r.store.Clear(ctx, port.PartLog))
}

// whileUnused fails if anything is written during the work. It waits until a service would have renewed its lease.
func (r *rebuilder) whileUnused(ctx context.Context, work func() error) error {
	const leaseRenewal = 1500 * time.Millisecond
	began := time.Now()
	before, err := r.writes(ctx)
	if err != nil {
		return err
	}
	if err := work(); err != nil {
		return err
	}
	pace.Pause(ctx, leaseRenewal-time.Since(began))
	after, err := r.writes(ctx)
	if err == nil && after != before {
		return errInUse
	}
	return err
}

// writes returns a number that grows with each write to the log or to a lease.
func (r *rebuilder) writes(ctx context.Context) (uint64, error) {
	log, logErr := r.store.Written(ctx, port.PartLog)
	cells, cellsErr := r.store.Written(ctx, port.PartCells)
	return log + cells, errors.Join(logErr, cellsErr)
}

func (r *rebuilder) salvageAll(ctx context.Context, s *spool) error {
	c, err := takeCensus(ctx, r.store)
	if err != nil {
		return err
	}
	for _, id := range c.ids {
		if err := r.salvage(ctx, s, c, id); err != nil {
			return err
		}
	}
	return errors.Join(s.flush(), s.file.Sync())
}

// salvage adds the store's copy of a log. If the spool's reaches over a gap in it, the two are joined.
func (r *rebuilder) salvage(ctx context.Context, s *spool, c *census, id string) error {
	backup := s.copies[id]
	j, err := c.read(ctx, id, s.add)
	if err != nil || j == nil {
		return err
	}
	damaged := j.Loss() != nil || j.Drain.Loss() != nil
	if err := sealCopy(ctx, j); err != nil {
		return err
	}
	backupIsBest := backup != nil && s.copies[id] == backup
	if damaged && backupIsBest && backup.whole == backup.count {
		return r.join(ctx, s, backup)
	}
	return nil
}

// join adds one more copy of a log to the spool: the backup's events, and then those that follow in the store.
func (r *rebuilder) join(ctx context.Context, s *spool, backup *logCopy) error {
	if err := s.flush(); err != nil {
		return err
	}
	joined := journal.Brief(nil, backup.id, s.add)
	for lines, err := range s.records(backup, 0) {
		if err == nil {
			err = joined.Take(ctx, port.Record{Lines: lines})
		}
		if err != nil {
			return err
		}
	}
	for record, err := range r.store.Records(ctx, backup.id, 0) {
		rest := continuation(record.Lines, joined.Count)
		if err == nil && len(rest) > 0 {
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
