// Package archive keeps the store: retention, backups, finding damage, and rebuilding what is derived from the log.
// Each job names what it needs of a store here, and package port says what the methods do.
package archive

import (
	"context"
	"iter"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/drivers/project"
)

// PruneStore is what Prune needs.
type PruneStore interface {
	project.Logs
	Holder(ctx context.Context, opened events.Opened) (string, error)
	Retired(ctx context.Context, opened events.Opened) ([]string, error)
	Remove(ctx context.Context, opened events.Opened, outcomeSubject string) error
	NotePruned(ctx context.Context, cutoff time.Time) error
}

// RollPruneStore is what PruneWithRolls needs.
type RollPruneStore interface {
	PruneStore
	journal.RollStores
}

// BackupStore is what Backup needs: the logs, and whatever can show that they have lost something.
type BackupStore interface {
	project.Logs
	port.RollStores
	Traces(ctx context.Context, part port.Part) iter.Seq2[port.Trace, error]
	Unreadable(ctx context.Context, part port.Part) (int, error)
	Generation(ctx context.Context) (epoch string, prunedBefore int64, err error)
}

// VerifyStore is what Verify needs: also what is derived from the logs.
type VerifyStore interface {
	BackupStore
	journal.Outcomes
	HasLog(ctx context.Context, id string) bool
	Holder(ctx context.Context, opened events.Opened) (string, error)
	StatusCheckpoint() port.Cell
	RebuiltCell() port.Cell
}

// RebuildStore is what Rebuild needs. That is most of a store, since it writes every part anew.
type RebuildStore interface {
	BackupStore
	project.Store
	port.Claims
	port.Repair
	Remove(ctx context.Context, opened events.Opened, outcomeSubject string) error
	Invalidate(ctx context.Context) error
}
