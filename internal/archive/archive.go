// Package archive keeps the store: retention, backups, and rebuilding what is derived from the log.
package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/project"
)

// Archive works on a whole store.
type Archive struct{ Store port.Store }

// Prune removes a cluster's drains that ended before the cutoff, each whole, and returns how many.
// It spares those that keep picks, unless that is nil.
func (a Archive) Prune(ctx context.Context, cluster string, cutoff time.Time, keep func(context.Context, events.Opened) bool) (removed int, err error) {
	defer func() {
		if removed > 0 {
			err = errors.Join(err, a.Store.NotePruned(context.WithoutCancel(ctx), cutoff))
		}
	}()
	for j, err := range journal.All(ctx, a.Store) {
		if err != nil {
			return removed, err
		}
		verdict, opened := j.Drain.Verdict(), j.Drain.Opened()
		if !verdict.StartedAt.Before(cutoff) {
			break
		}
		if opened.Cluster != cluster || !verdict.State.Ended() || !verdict.EndedAt.Before(cutoff) || keep != nil && keep(ctx, opened) {
			continue
		}
		holder, err := a.Store.Holder(ctx, opened)
		if err == nil && holder != opened.ID { // one that is still claimed has yet to be announced
			err = a.Store.Remove(ctx, opened, verdict.Subject)
			removed++
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, nil
}

// Rebuild makes the statuses and the claims again from the log, and returns the number of drains.
// Only with announce does it put missing outcomes back, because subscribers may act on them.
func (a Archive) Rebuild(ctx context.Context, announce bool) (count int, err error) {
	status := project.Status{Store: a.Store}
	for j, err := range journal.All(ctx, a.Store) {
		if err == nil {
			err = errors.Join(status.Put(ctx, j), journal.NoteUnsettled(ctx, a.Store, j.Drain),
				journal.Retry(ctx, func() error { return a.reclaim(ctx, j) }))
		}
		if err == nil && announce && j.Drain.State().Ended() {
			err = project.Publisher{Store: a.Store}.AnnounceOutcome(ctx, j, j.Drain.Verdict())
		}
		if err != nil {
			return count, err
		}
		count++
	}
	return count, errors.Join(status.CatchUp(ctx), a.Store.Invalidate(ctx))
}

func (a Archive) reclaim(ctx context.Context, j *journal.Journal) error {
	if j.Drain.State().Ended() {
		return a.Store.Retire(ctx, j.Drain.Opened(), j.First)
	}
	if err := a.Store.Claim(ctx, j.Drain.Opened()); !errors.Is(err, port.ErrConflict) {
		return err
	}
	return nil
}

// Backup writes every drain's log, one after another, and returns how many.
func (a Archive) Backup(ctx context.Context, w io.Writer) (count int, err error) {
	for j, err := range journal.All(ctx, a.Store) {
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
func (a Archive) Import(ctx context.Context, r io.Reader) error {
	for log, err := range events.ReadLogs(r) {
		if err != nil {
			return err
		}
		if !journal.IsID(log[0].Opened.ID) {
			return fmt.Errorf("%.80q is not a drain's ID", log[0].Opened.ID)
		}
		j := journal.New(a.Store, log[0].Opened.ID)
		if err := journal.Retry(ctx, func() error { return a.importLog(ctx, j, log) }); err != nil {
			return fmt.Errorf("drain %s: %w", log[0].Opened.ID, err)
		}
	}
	return nil
}

func (a Archive) importLog(ctx context.Context, j *journal.Journal, log []events.Event) error {
	const eventsPerRecord = 200
	for {
		if err := j.Sync(ctx); err != nil || len(j.Log) >= len(log) {
			return err
		}
		have := len(j.Log)
		if have > 0 && !j.Log[have-1].At.Equal(log[have-1].At) {
			return port.Permanent(errors.New("the store holds another history for it"))
		}
		end := min(have+eventsPerRecord, len(log))
		for end < len(log) && log[end].Type == events.TypeDecision {
			end++ // a decision stays with its cause
		}
		var lines bytes.Buffer
		if err := events.WriteLog(&lines, log[have:end]); err != nil {
			return port.Permanent(err)
		}
		sequence, err := a.Store.Append(ctx, log[0].Opened.ID, j.Last, lines.Bytes())
		if err == nil {
			err = j.Take(ctx, port.Record{Sequence: sequence, Lines: lines.Bytes()})
		}
		if err != nil {
			return err
		}
		if len(j.Log) < end {
			return port.Permanent(errors.New("its log is not valid"))
		}
	}
}
