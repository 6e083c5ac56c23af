package wire

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Rolls are one cluster's rolls, with the leases and admissions of the commands that run them.
type Rolls interface {
	// FindRolls returns the rolls that match, newest first.
	FindRolls(ctx context.Context, query RollQuery) ([]events.RollIdentity, error)
	// RollFacts returns what follows the first so many facts of a roll. A log that has lost some ends by saying so.
	RollFacts(ctx context.Context, id string, after int) (RollFacts, error)
	// AppendFact stores the fact if it is the roll's next, or fails with ErrConflict. So does an opening unless it
	// follows the latest roll of its identity.
	AppendFact(ctx context.Context, fact events.RollFact) error
	Renew(ctx context.Context, lease RollLease) error
	Admissions(ctx context.Context) (Admissions, error)
	// Hold replaces the admissions if they are still at the revision, or fails with ErrConflict.
	Hold(ctx context.Context, revision uint64, holds []fsm.RollHold) error
}

// RollQuery selects rolls. Each field that is set must match.
type RollQuery struct {
	// Like is the identity of a command.
	Like *events.RollIdentity `json:"like,omitempty"`
	// Unsettled leaves out the rolls that are known to be over, with nothing owed.
	Unsettled bool `json:"unsettled,omitempty"`
	// Before is the last ID of the previous page. A Limit of zero is none.
	Before string `json:"before,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// RollFacts are part of a roll's log.
type RollFacts struct {
	Facts []events.RollFact `json:"facts,omitempty"`
	More  bool              `json:"more,omitempty"`
}

// Admissions come with the leases that keep them alive.
type Admissions struct {
	fsm.RollAdmissions
	Leases []RollLease `json:"leases,omitempty"`
}

// LeaseOf returns that of the command which runs the roll now.
func (a Admissions) LeaseOf(roll *fsm.RollMachine) (RollLease, bool) {
	for _, lease := range a.Leases {
		if lease.Roll == roll.ID && lease.Run == roll.Run {
			return lease, true
		}
	}
	return RollLease{}, false
}

// RollLog is one cluster's log of rolls in format 1, as older clients use it.
type RollLog interface {
	// ReadRolls returns what follows a sequence.
	ReadRolls(ctx context.Context, after uint64) (RollPage, error)
	// AppendRoll stores the event if the log still ends at that sequence, or fails with ErrConflict.
	AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error
	// Renew says that a command still runs a roll, or with no Run that it has left.
	Renew(ctx context.Context, lease RollLease) error
}

// RollPage is part of the log.
type RollPage struct {
	Records []RollRecord `json:"records,omitempty"`
	More    bool         `json:"more,omitempty"`
	// Leases are those that have not run out.
	Leases []RollLease `json:"leases,omitempty"`
}

// RollRecord is a stored event.
type RollRecord struct {
	Sequence uint64           `json:"sequence"`
	Event    events.RollEvent `json:"event"`
}

// RollLease is a command's sign of life.
type RollLease struct {
	Roll string `json:"roll"`
	Run  string `json:"run,omitempty"`
	// Beat grows with each renewal.
	Beat     int      `json:"beat"`
	WaitsFor []string `json:"waitsFor,omitempty"`
	// Format is zero in an older client's lease, which has none of what follows.
	Format int `json:"v,omitempty"`
	// Left is set in a command's last.
	Left    bool            `json:"left,omitempty"`
	Stalled events.Duration `json:"stalled,omitempty"`
}

// RollWrite is a write to the rolls. It has an event of format 1, a fact, a lease, or holds.
type RollWrite struct {
	After uint64              `json:"after,omitempty"`
	Event *events.RollEvent   `json:"event,omitempty"`
	Lease *RollLease          `json:"lease,omitempty"`
	Fact  *events.RollFact    `json:"fact,omitempty"`
	Holds *fsm.RollAdmissions `json:"holds,omitempty"`
}

// Taint asks the scheduler to avoid a node that a roll has yet to do, or takes that back.
type Taint struct {
	Node string `json:"node"`
	Roll string `json:"roll"`
	On   bool   `json:"on"`
}

var (
	// ErrConflict marks a guarded write that another came before. Read again, and decide again.
	ErrConflict = errors.New("another writer came first")
	// ErrForeign marks a closing that is not allclear's to undo.
	ErrForeign = errors.New("by something other than allclear")
	// ErrNoRolls marks a service of a release that cannot keep a roll's log.
	ErrNoRolls = errors.New("this allclear serve is too old to keep the log of a roll")
	// ErrUnknownRoll marks an ID that has no log.
	ErrUnknownRoll = errors.New("there is no roll")
)
