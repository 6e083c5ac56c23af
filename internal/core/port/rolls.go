package port

import (
	"context"
	"iter"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// RollLeaseTerm is how long a roll counts as attached after its command's last sign of life.
const RollLeaseTerm = 5 * time.Second

// RollStores are those of all clusters.
type RollStores interface {
	Rolls(cluster string) RollStore
	// RollLogs returns the names of the logs and traces that each cluster has. It reads them all.
	RollLogs(ctx context.Context) (map[string][]string, error)
}

// RollStore is where one cluster's rolls are kept. Each roll has a log that is named by its ID.
type RollStore interface {
	// AppendFacts and Facts are Log's Append and Records.
	AppendFacts(ctx context.Context, log string, after uint64, lines []byte) (uint64, error)
	Facts(ctx context.Context, log string, after uint64) iter.Seq2[Record, error]
	// RemoveFacts deletes the log's records that precede a sequence, or with zero all.
	RemoveFacts(ctx context.Context, log string, before uint64) error

	// Traces are kept apart from the logs, so that the loss of one does not take the other.
	PutTrace(ctx context.Context, name string, trace RollTrace) error
	// Trace returns one with no ID if there is none.
	Trace(ctx context.Context, name string) (RollTrace, error)
	Traces(ctx context.Context) iter.Seq2[RollTrace, error]
	RemoveTrace(ctx context.Context, name string) error

	HoldsCell() Cell
	// Announce stores an announcement unless it is its subject's last.
	Announce(ctx context.Context, announcement projectors.Announcement) error

	// RollLog is the log of format 1, and has the leases. RemoveBefore deletes its events that precede a sequence.
	wire.RollLog
	RemoveBefore(ctx context.Context, sequence uint64) error
}

// RollTrace is what a roll has left outside its log. It can show that the log has lost its end, and holds no progress.
type RollTrace struct {
	events.RollIdentity
	Cluster string `json:"cluster"`
	// Count is the number of facts that the log had reached.
	Count int `json:"count"`
	// Settled is set once the roll is over and announced, with nothing owed.
	Settled bool `json:"settled,omitempty"`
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
