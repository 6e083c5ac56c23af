package port

import (
	"context"
	"iter"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/wire"
	"github.com/allclear-io/allclear/projectors"
)

// RollLeaseTerm is how long a roll counts as attached after its command's last sign of life.
const RollLeaseTerm = 5 * time.Second

// RollStore is a log of rolls where it is kept.
type RollStore interface {
	wire.RollLog
	// Announce stores an announcement unless it is its subject's last.
	Announce(ctx context.Context, announcement projectors.Announcement) error
	// RemoveBefore deletes the events that precede a sequence.
	RemoveBefore(ctx context.Context, sequence uint64) error
}

// Alerts are kept, so that what has been raised is known after a restart.
type Alerts interface {
	Alerts(ctx context.Context, cluster string, after uint64) iter.Seq2[StoredAlert, error]
	// PutAlert fails with ErrConflict unless the subject's last alert has that sequence.
	PutAlert(ctx context.Context, announcement projectors.Announcement, after uint64) error
}

// StoredAlert is an alert with its place.
type StoredAlert struct {
	Alert    projectors.Alert
	Subject  string
	Sequence uint64
}

// Inspector is a cluster that can say what a roll checks on a node.
type Inspector interface {
	// Daemons returns the node's DaemonSet pods or system jobs.
	Daemons(ctx context.Context, node events.Target) ([]events.Daemon, error)
	// Removed reports whether a daemon's owner is known to be deleted or stopped.
	Removed(ctx context.Context, daemon events.Daemon) bool
	// Recordless names the workloads that a node runs although their records are gone, if it answers.
	Recordless(ctx context.Context, node events.Target) []string
	// Shortfall says what an owner still lacks of its ready and unplaced workloads, or nothing.
	Shortfall(ctx context.Context, owner events.Owner) (string, error)
}

// Tainter is a cluster whose scheduler can be asked to avoid a node.
type Tainter interface {
	Taint(ctx context.Context, taint wire.Taint) error
}

// Budgeted is a cluster in which a refused eviction leaves no trace.
type Budgeted interface {
	// HeldByBudgets returns when a node was cordoned, and which of its pods a budget would refuse to evict.
	HeldByBudgets(ctx context.Context, node string) (time.Time, []events.Blocker, error)
}
