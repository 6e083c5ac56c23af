package archive

import (
	"context"
	"io"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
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
func Rebuild(ctx context.Context, store RebuildStore, how Rebuilding) (Rebuilt, error) {
	r := &rebuilder{store: store, how: how}
	steps := []func(context.Context) error{
		r.clearUnreadable,
		r.restoreDrains,
		r.restoreRolls,
		r.sealDrains, // what the statuses show of a loss goes into the log before they are cleared
		r.project,
	}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return r.rebuilt, err
		}
	}
	return r.rebuilt, nil
}

// rebuilder is one run of Rebuild.
type rebuilder struct {
	store RebuildStore
	how   Rebuilding
	// rolls are gathered while the drains are restored, since one backup has both.
	rolls   savedRolls
	rebuilt Rebuilt
}

// clearUnreadable empties the claims and the cells if they are damaged.
func (r *rebuilder) clearUnreadable(ctx context.Context) error {
	for _, part := range []port.Part{port.PartClaims, port.PartCells} {
		count, err := r.store.Unreadable(ctx, part)
		if count > 0 {
			err = r.store.Clear(ctx, part)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// sealDrains writes into each log what it has lost.
func (r *rebuilder) sealDrains(ctx context.Context) error {
	c, err := takeCensus(ctx, r.store)
	if err != nil {
		return err
	}
	for _, id := range c.ids {
		if err := journal.Retry(ctx, func() error { return r.seal(ctx, c, id) }); err != nil {
			return err
		}
	}
	return nil
}

func (r *rebuilder) seal(ctx context.Context, c *census, id string) error {
	j, err := c.read(ctx, id, nil)
	if err != nil || j == nil {
		return err
	}
	if j.Target().Kind == "" {
		return r.store.Remove(ctx, events.Opened{ID: id}, "") // nothing says any more whose these records were
	}
	if err := j.Seal(ctx, events.Opened{}, time.Now()); err != nil {
		return err
	}
	if loss := unaccepted(j); loss != nil && r.how.AcceptedBy != "" {
		accepted := *loss
		accepted.AcceptedBy = r.how.AcceptedBy
		if _, err := j.Append(ctx, []events.Event{{Type: events.TypeTick, Loss: &accepted}}, time.Now()); err != nil {
			return err
		}
	}
	r.rebuilt.addLoss(j)
	return nil
}
