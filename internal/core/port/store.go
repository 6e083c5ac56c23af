// Package port holds the interfaces through which the core reaches the world: the store, clusters and
// the time. Adapters implement them, and the core imports no adapter.
package port

import (
	"context"
	"errors"
	"iter"
	"math"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// ErrConflict marks a guarded write that another came before. Read again, and decide again.
var ErrConflict = wire.ErrConflict

// ErrUnreadable marks a message that the store has, and cannot read.
var ErrUnreadable = errors.New("a stored message is damaged")

// PastUnreadable is the sequence to append after when a log's last record is unreadable.
const PastUnreadable = math.MaxUint64

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error that trying again cannot mend.
func Permanent(err error) error { return permanentError{err} }

// IsPermanent reports whether trying again is of no use.
func IsPermanent(err error) bool {
	return errors.As(err, &permanentError{}) || errors.Is(err, events.ErrNewerFormat)
}

// Store is all that one backing store provides. The suite in package storetest is its contract.
// It is for wiring only: a user of the store names the methods that it needs, in an interface of its own.
type Store interface {
	Log
	Claims
	Announcements
	Statuses
	Retention
	Repair
	Cells
	RollStores
}

// Record is one message of a log: one or more events as JSON lines, stored together or not at all.
type Record struct {
	ID string
	// Sequence orders the records of all drains.
	Sequence uint64
	// After is the sequence that its writer named, if that was guarded. So it shows whether the record before is lost.
	After uint64
	Lines []byte
}

// Trace is what a drain has left outside its log. It can show that the log has lost its end, and never completes a drain.
type Trace struct {
	// Verdict has no lists, and no ID if there is no trace.
	Verdict events.Verdict
	// Sequence is that of the record which the log had reached, or zero if that is not known.
	Sequence uint64
}

// Log holds every drain's events.
type Log interface {
	// Append stores lines after the log's record with that sequence, or zero for a new log, or fails with
	// ErrConflict. After any error the write may or may not have been stored: read back.
	Append(ctx context.Context, id string, after uint64, lines []byte) (uint64, error)
	// Records yields one drain's records that follow a sequence, and AllRecords every drain's. Both pass over a
	// damaged record, but Records ends with ErrUnreadable if that is the log's last.
	Records(ctx context.Context, id string, after uint64) iter.Seq2[Record, error]
	AllRecords(ctx context.Context, after uint64) iter.Seq2[Record, error]
	// HasLog reports whether a drain is known to have been opened.
	HasLog(ctx context.Context, id string) bool
	// StatusTrace returns what the drain's status says.
	StatusTrace(ctx context.Context, id string) (Trace, error)
	// Notify calls back for each record stored in one drain's log, or with an empty ID in any. Calls may
	// be lost, so callers also read now and then.
	Notify(id string, stored func(id string, sequence uint64)) (stop func(), err error)
}

// Claims tie a target to its one open drain, and to the drain before. A claim is released only once
// the outcome has been announced, so the claims are also the work that a restart must finish.
type Claims interface {
	// Holder returns the ID of the drain that has claimed the target, or nothing.
	Holder(ctx context.Context, opened events.Opened) (string, error)
	// Claim fails with ErrConflict if the target is claimed.
	Claim(ctx context.Context, opened events.Opened) error
	// Release frees the target if the drain still holds it.
	Release(ctx context.Context, opened events.Opened) error
	Claimed(ctx context.Context, cluster string, orchestrator events.Orchestrator) ([]string, error)
	// Abandon frees whichever target the drain has claimed. It is for a claim that has no log.
	Abandon(ctx context.Context, cluster string, orchestrator events.Orchestrator, id string) error
	// OutcomeTrace returns the drain's stored outcome, unless a later drain of its target has ended in the same way.
	OutcomeTrace(ctx context.Context, opened events.Opened) (Trace, error)
	// Retire makes the drain, whose first record has that sequence, the one that the target's next drain
	// inherits from, unless a later one is.
	Retire(ctx context.Context, opened events.Opened, firstSequence uint64) error
	// Retired returns the drains that may be that one, the latest first. The caller compares their UIDs.
	// It includes a later drain of the same name, since one that has lost its opening has no UID to be retired under.
	Retired(ctx context.Context, opened events.Opened) ([]string, error)
	// UnsettledCell lists the drains of other targets that a machine's next drain inherits from.
	UnsettledCell(cluster string, orchestrator events.Orchestrator) Cell
	// OwingCell lists the drains that have a change whose undo is due.
	OwingCell(cluster string, orchestrator events.Orchestrator) Cell
}

// Announcements reach subscribers.
type Announcements interface {
	// AnnounceProgress publishes an open state. Nothing stores it.
	AnnounceProgress(announcement projectors.Announcement) error
	// AnnounceOutcome stores an outcome unless it is there, however long ago that was. On ErrConflict, call it again.
	AnnounceOutcome(ctx context.Context, announcement projectors.Announcement, logSequence uint64) error
}

// Statuses hold each drain's latest verdict, and each target's latest drain. They are a read model.
type Statuses interface {
	// PutStatus stores the verdict as it stood at a record of the log, unless a later one is there.
	PutStatus(ctx context.Context, verdict events.Verdict, logSequence uint64) error
	// Status returns the stored verdict, if any, and for how long the log has held something newer.
	Status(ctx context.Context, id string) (verdict events.Verdict, lag time.Duration, err error)
	// Point makes the drain its target's latest, unless a later one is.
	Point(ctx context.Context, opened events.Opened, firstSequence uint64) error
	// Pointers returns the target's latest drain in each real cluster that goes by the name, newest first.
	Pointers(ctx context.Context, cluster string, target events.Target) ([]projectors.Pointer, error)
	// StatusCheckpoint holds the sequence up to which the statuses are known to be whole. It is lost with them.
	StatusCheckpoint() Cell
}

// Retention removes drains, and tells copies of the log that it did.
type Retention interface {
	// Remove deletes all of a finished drain.
	Remove(ctx context.Context, opened events.Opened, outcomeSubject string) error
	// NotePruned says that drains which ended before the cutoff may be gone.
	NotePruned(ctx context.Context, cutoff time.Time) error
	// Invalidate begins a new epoch, which voids every copy.
	Invalidate(ctx context.Context) error
	// Generation returns the epoch, and the latest cutoff in Unix milliseconds.
	Generation(ctx context.Context) (epoch string, prunedBefore int64, err error)
}

// Part is one of the parts of a store.
type Part string

// The parts.
const (
	PartLog      Part = "log"
	PartOutcomes Part = "outcomes"
	PartStatuses Part = "statuses"
	PartClaims   Part = "claims"
	PartCells    Part = "leases and inheritance"
	PartRolls    Part = "rolls"
)

// Repair is what finding and mending damage needs.
type Repair interface {
	// Traces yields every status, or every stored outcome.
	Traces(ctx context.Context, part Part) iter.Seq2[Trace, error]
	// Unreadable counts the messages that a part has and cannot read.
	Unreadable(ctx context.Context, part Part) (int, error)
	// Written returns a number that grows with each write to the part.
	Written(ctx context.Context, part Part) (uint64, error)
	// Clear empties a part, damage included. Its sequences go on.
	Clear(ctx context.Context, part Part) error
	// RebuiltCell holds the log's sequence at the last rebuild. Outcomes from before need not be stored.
	RebuiltCell() Cell
}

// Cells are what a service's replicas share.
type Cells interface {
	// LeaseCell names the replica that acts for a cluster.
	LeaseCell(cluster string, orchestrator events.Orchestrator) Cell
	// BindingCell says which real cluster a name stands for.
	BindingCell(cluster string, orchestrator events.Orchestrator) Cell
	// DeliveredCell says how far a consumer of outcomes has got, in case it is deleted.
	DeliveredCell(consumer string) Cell
}

// Cell is one value, changed only by compare and swap.
type Cell interface {
	// Get returns the value and its revision, which is zero if it has never been set.
	Get(ctx context.Context) ([]byte, uint64, error)
	// Swap sets the value if the revision is still the latest, or fails with ErrConflict.
	Swap(ctx context.Context, revision uint64, value []byte) (uint64, error)
}
