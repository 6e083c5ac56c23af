package roll

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/journal"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
	"github.com/allclear-io/allclear/projectors"
)

// Patient outlasts the moment in which a data folder passes from one process to another.
type Patient struct{ port.RollStore }

// ReadRolls implements wire.RollLog.
func (p Patient) ReadRolls(ctx context.Context, after uint64) (page wire.RollPage, err error) {
	err = journal.Retry(ctx, func() (err error) {
		page, err = p.RollStore.ReadRolls(ctx, after)
		return err
	})
	return page, err
}

// AppendRoll implements wire.RollLog. A try that was stored makes the next a conflict.
func (p Patient) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	return journal.Retry(ctx, func() error {
		err := p.RollStore.AppendRoll(ctx, after, event)
		if errors.Is(err, wire.ErrConflict) {
			return port.Permanent(err)
		}
		return err
	})
}

// Renew implements wire.RollLog.
func (p Patient) Renew(ctx context.Context, lease wire.RollLease) error {
	return journal.Retry(ctx, func() error { return p.RollStore.Renew(ctx, lease) })
}

// Announce implements port.RollStore.
func (p Patient) Announce(ctx context.Context, announcement projectors.Announcement) error {
	return journal.Retry(ctx, func() error { return p.RollStore.Announce(ctx, announcement) })
}
