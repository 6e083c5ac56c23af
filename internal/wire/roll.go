package wire

import (
	"context"
	"errors"

	"github.com/allclear-io/allclear/events"
)

// RollLog is one cluster's log of rolls, with the leases of the commands that run them.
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
}

// RollWord is a write to the log. It has an event or a lease.
type RollWord struct {
	After uint64            `json:"after,omitempty"`
	Event *events.RollEvent `json:"event,omitempty"`
	Lease *RollLease        `json:"lease,omitempty"`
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
	// ErrNoRolls marks a service of a release that keeps no log of rolls.
	ErrNoRolls = errors.New("this allclear serve is too old to know of rolls")
)
