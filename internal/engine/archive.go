package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
)

// drains yields every stored drain, oldest first.
func (e *Engine) drains(ctx context.Context) iter.Seq2[*journal.Journal, error] {
	return func(yield func(*journal.Journal, error) bool) {
		seen := map[string]bool{}
		for record, err := range e.Store.ReadAll(ctx, 0) {
			if err != nil {
				yield(nil, err)
				return
			}
			if seen[record.ID] {
				continue
			}
			seen[record.ID] = true
			j, err := journal.Load(ctx, e.Store, record.ID)
			if errors.Is(err, journal.ErrUnknown) {
				continue // only garbage, or removed meanwhile
			}
			if !yield(j, err) || err != nil {
				return
			}
		}
	}
}

// Prune removes this cluster's drains that ended before the cutoff, each whole, and returns how many.
// It keeps the latest drain of a machine that is still closed, which would otherwise be announced again.
func (e *Engine) Prune(ctx context.Context, cutoff time.Time) (removed int, err error) {
	defer func() {
		if removed > 0 {
			err = errors.Join(err, e.Store.NotePruned(context.WithoutCancel(ctx), cutoff))
		}
	}()
	for j, err := range e.drains(ctx) {
		if err != nil {
			return removed, err
		}
		verdict, opened := j.Drain.Verdict(), j.Drain.Opened()
		if !verdict.StartedAt.Before(cutoff) {
			break
		}
		if opened.Cluster != e.Cluster || !verdict.State.Ended() || !verdict.EndedAt.Before(cutoff) || e.stillSpeaks(ctx, opened) {
			continue
		}
		holder, err := e.Store.Holder(ctx, opened)
		if err == nil && holder != opened.ID { // one that is still claimed has yet to be announced
			err = e.Store.Remove(ctx, opened, verdict.Subject)
			removed++
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, nil
}

func (e *Engine) stillSpeaks(ctx context.Context, opened events.Opened) bool {
	if e.Sight == nil || !opened.Target.Kind.IsMachine() {
		return false
	}
	sighting, err := e.Sight(ctx, opened.Target)
	if err == nil && (!sighting.Closed || sighting.UID != opened.UID) {
		return false
	}
	latest, err := e.previous(ctx, opened)
	return err != nil || latest != nil && latest.Drain.Opened().ID == opened.ID
}

// Rebuild makes the status bucket and the claims again from the log, and returns the number of drains.
// Only with announce does it put missing outcomes back, because subscribers may act on them.
func (e *Engine) Rebuild(ctx context.Context, announce bool) (count int, err error) {
	for j, err := range e.drains(ctx) {
		if err != nil {
			return count, err
		}
		opened, verdict := j.Drain.Opened(), j.Drain.Verdict()
		err = journal.Retry(ctx, func() error {
			err := errors.Join(e.Store.Point(ctx, opened, j.First), e.Store.PutStatus(ctx, verdict, j.Last))
			if err == nil && verdict.State.Ended() && announce {
				err = e.announceOutcome(ctx, j, verdict)
			}
			if err == nil && !verdict.State.Ended() {
				if err = e.Store.Claim(ctx, opened); errors.Is(err, jetstream.ErrConflict) {
					err = nil
				}
			}
			return err
		})
		if count++; err != nil {
			return count, err
		}
	}
	return count, e.Store.Invalidate(ctx)
}

// Backup writes every drain's log, one after another, and returns how many.
func (e *Engine) Backup(ctx context.Context, w io.Writer) (count int, err error) {
	for j, err := range e.drains(ctx) {
		if err == nil {
			err = events.WriteLog(w, j.Log)
		}
		if count++; err != nil {
			return count, err
		}
	}
	return count, nil
}

// Import stores a backup's logs as they are. A drain that the store has gets only the events it lacks.
func (e *Engine) Import(ctx context.Context, r io.Reader) error {
	for log, err := range events.ReadLogs(r) {
		if err != nil {
			return err
		}
		if !IsID(log[0].Opened.ID) {
			return fmt.Errorf("%.80q is not a drain's ID", log[0].Opened.ID)
		}
		j := journal.New(e.Store, log[0].Opened.ID)
		if err := journal.Retry(ctx, func() error { return e.importLog(ctx, j, log) }); err != nil {
			return fmt.Errorf("drain %s: %w", log[0].Opened.ID, err)
		}
	}
	return nil
}

func (e *Engine) importLog(ctx context.Context, j *journal.Journal, log []events.Event) error {
	const eventsPerRecord = 200
	for {
		if err := j.Sync(ctx); err != nil || len(j.Log) >= len(log) {
			return err
		}
		have := len(j.Log)
		if have > 0 && !j.Log[have-1].At.Equal(log[have-1].At) {
			return journal.Permanent(errors.New("the store holds another history for it"))
		}
		end := min(have+eventsPerRecord, len(log))
		for end < len(log) && log[end].Type == events.TypeDecision {
			end++ // a decision stays with its cause
		}
		var lines bytes.Buffer
		if err := events.WriteLog(&lines, log[have:end]); err != nil {
			return journal.Permanent(err)
		}
		sequence, err := e.Store.Append(ctx, log[0].Opened.ID, j.Last, lines.Bytes())
		if err == nil {
			err = j.Take(ctx, jetstream.Record{Sequence: sequence, Lines: lines.Bytes()})
		}
		if err != nil {
			return err
		}
		if len(j.Log) < end {
			return journal.Permanent(errors.New("its log is not valid"))
		}
	}
}
