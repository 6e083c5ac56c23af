package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// AlertCase is what a service knows of one target or roll that may need a person.
type AlertCase struct {
	OfRoll bool

	// Held is set if something holds it now. Reason is that of the first blocker.
	Held   bool
	Since  time.Time
	Reason events.Reason
	// Unknown is set if it could not be read.
	Unknown bool

	// Raised is set if its last alert has not cleared. LastSince and LastReason are that alert's, cleared or not.
	Raised     bool
	LastSince  time.Time
	LastReason events.Reason
}

// Raises is the rule for "is an alert due?". A target gets one once it has been held for long enough.
func (c AlertCase) Raises(stuckAfter time.Duration, now time.Time) bool {
	if !c.Held {
		return false
	}
	if c.OfRoll {
		return c.isNewsOfRoll()
	}
	return !c.Raised && now.Sub(c.Since) >= stuckAfter
}

// isNewsOfRoll does not wait, since RollMachine.Stuck has. A roll gets an alert for each new reason.
func (c AlertCase) isNewsOfRoll() bool {
	if c.Raised {
		return c.Reason != c.LastReason
	}
	// Once a failed roll's nodes have been open, a closing is someone else's.
	return !c.Since.Equal(c.LastSince)
}

// Clears is the rule for "is the alert over?". That must have been seen: a read that fails clears nothing.
func (c AlertCase) Clears() bool { return c.Raised && !c.Held && !c.Unknown }
