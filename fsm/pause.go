package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Pause is a wait that the rules rely on. A log's times may come from the clocks of several
// machines, so an engine also sees each pause out on its own.
type Pause struct {
	// Since is the event that began it.
	Since int
	For   time.Duration
	// Host, if set, is the machine whose heartbeats count only after it. Otherwise it comes before the final read.
	Host string
}

func (d *Drain) stayQuietFor(pause time.Duration) {
	if until := d.now.Add(pause); until.After(d.quietUntil) {
		d.quietUntil = until
	}
	if pause > 0 {
		// This pause ends after any earlier one that is no longer.
		d.pauses = append(slices.DeleteFunc(d.pauses, func(p Pause) bool { return p.For <= pause }), Pause{Since: d.count, For: pause})
	}
}

// endPauses forgets the pauses that an engine has seen out, which it has if its check is not held by one.
func (d *Drain) endPauses(check *events.Check) {
	if !slices.ContainsFunc(check.Holds, func(hold events.Blocker) bool { return hold.Reason == events.ReasonSettling }) {
		d.pauses = nil
	}
}
