package archive

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/project"
)

// Rebuilding says how a store is rebuilt.
type Rebuilding struct {
	// Backup, unless nil, is restored first.
	Backup     io.Reader
	BackupName string
	// Folder takes a copy of the logs meanwhile.
	Folder string
	// Announce puts missing outcomes back. Subscribers may act on them.
	Announce bool
	// AcceptedBy, unless empty, names who accepts that what is lost stays lost.
	AcceptedBy string
}

// Rebuilt is what a rebuild found. Its faults are what is still lost.
type Rebuilt struct {
	Findings
	// Disarmed lists the open drains that were told to only observe.
	Disarmed []string
	// Unfinished lists the rolls that came out of the backup before their end. They may have gone on since it was made.
	Unfinished []string
}

// Rebuild mends the log as far as it can, and makes the statuses and the claims again from it.
func (a Archive) Rebuild(ctx context.Context, how Rebuilding) (rebuilt Rebuilt, err error) {
	for _, part := range []port.Part{port.PartClaims, port.PartCells} {
		count, err := a.Store.Unreadable(ctx, part)
		if count > 0 {
			err = a.Store.Clear(ctx, part)
		}
		if err != nil {
			return rebuilt, err
		}
	}
	var rolls savedRolls
	if err := a.restore(ctx, how, &rolls); err != nil {
		return rebuilt, err
	}
	if err := a.restoreRolls(ctx, &rolls, how, &rebuilt); err != nil {
		return rebuilt, err
	}
	// What the statuses show of a loss goes into the log before they are cleared.
	c, err := a.count(ctx)
	for i := 0; err == nil && i < len(c.ids); i++ {
		err = journal.Retry(ctx, func() error { return a.seal(ctx, c, c.ids[i], how.AcceptedBy, &rebuilt.Findings) })
	}
	if err != nil {
		return rebuilt, err
	}
	return rebuilt, a.project(ctx, how.Announce, &rebuilt)
}

func (a Archive) seal(ctx context.Context, c *census, id, acceptedBy string, findings *Findings) error {
	j, err := c.read(ctx, id, nil)
	if err != nil || j == nil {
		return err
	}
	if j.Target().Kind == "" {
		return a.Store.Remove(ctx, events.Opened{ID: id}, "") // nothing says any more whose these records were
	}
	if err := j.Seal(ctx, events.Opened{}, time.Now()); err != nil {
		return err
	}
	if loss := unaccepted(j); loss != nil && acceptedBy != "" {
		accepted := *loss
		accepted.AcceptedBy = acceptedBy
		if _, err := j.Append(ctx, []events.Event{{Type: events.TypeTick, Loss: &accepted}}, time.Now()); err != nil {
			return err
		}
	}
	findings.addLoss(j)
	return nil
}

// lineage is the drains of one target in one cluster.
type lineage struct {
	cluster, endpoint string
	target            events.Target
}

// latest is a lineage's newest drain, which need not be the last that was stored.
type latest struct {
	opened           events.Opened
	began            time.Time
	first, lastFirst uint64
}

func (a Archive) project(ctx context.Context, announce bool, rebuilt *Rebuilt) error {
	sequence, err := a.Store.Written(ctx, port.PartLog)
	if err == nil {
		err = a.Store.Clear(ctx, port.PartStatuses)
	}
	if err == nil {
		_, err = a.Store.RebuiltCell().Swap(ctx, 0, strconv.AppendUint(nil, sequence, 10))
	}
	if err := errors.Join(err, a.Store.Invalidate(ctx)); err != nil {
		return err
	}
	status := project.Status{Store: a.Store}
	newest := map[lineage]latest{}
	for id, err := range journal.IDs(ctx, a.Store) {
		j := journal.Brief(a.Store, id, nil)
		if err == nil {
			err = journal.Retry(ctx, func() error { return a.reclaim(ctx, j, rebuilt) })
		}
		if err == nil && j.Count == 0 {
			continue // only stray messages
		}
		if err == nil {
			err = errors.Join(status.Put(ctx, j), journal.NoteUnsettled(ctx, a.Store, j.Drain))
		}
		if err == nil && announce && j.Drain.State().Ended() {
			err = project.Publisher{Store: a.Store}.AnnounceOutcome(ctx, j, j.Drain.Verdict())
		}
		if err != nil {
			return err
		}
		rebuilt.Drains++
		opened := j.Drain.Opened()
		key := lineage{opened.Cluster, opened.Site.Endpoint, opened.Target}
		known := newest[key]
		if !j.Began().Before(known.began) {
			known = latest{opened: opened, began: j.Began(), first: j.First}
		}
		known.lastFirst = j.First
		newest[key] = known
	}
	for _, drain := range newest {
		if drain.first == drain.lastFirst {
			continue
		}
		retire := func() error { return a.Store.Retire(ctx, drain.opened, drain.lastFirst) }
		if err := errors.Join(status.PointAt(ctx, drain.opened, drain.lastFirst), journal.Retry(ctx, retire)); err != nil {
			return err
		}
	}
	status.Advance(ctx, sequence)
	return nil
}

// reclaim retires a drain that has ended, and ties an open one to its target. One that had lost that tie came
// out of a backup, or of a damaged store. Its orders may be long out of date, so it goes on as an observer.
func (a Archive) reclaim(ctx context.Context, j *journal.Journal, rebuilt *Rebuilt) error {
	if err := j.Sync(ctx); err != nil || j.Count == 0 {
		return err
	}
	opened := j.Drain.Opened()
	if j.Drain.State().Ended() {
		return a.Store.Retire(ctx, opened, j.First)
	}
	holder, err := a.Store.Holder(ctx, opened)
	if err != nil || holder == opened.ID {
		return err
	}
	word := events.Event{Type: events.TypeTakeOver, TakeOver: &opened.Terms}
	opened.Policy.Act = false
	if holder != "" {
		word = events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "rebuild", Reason: "drain " + holder + " has its target"}}
	}
	acted := j.Drain.Opened().Policy.Act
	words := []events.Event{word}
	if !j.Drain.Memory().Synced { // as a backup that was cut short would leave it, without the workloads that it had seen
		words = []events.Event{{Type: events.TypeTick, Doubt: opened.ID}, word}
	}
	if _, err := j.Append(ctx, words, time.Now()); err != nil {
		return err
	}
	if holder != "" {
		return nil
	}
	if acted && !j.Drain.State().Ended() {
		rebuilt.Disarmed = append(rebuilt.Disarmed, opened.ID)
	}
	return a.Store.Claim(ctx, opened)
}
