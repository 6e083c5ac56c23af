package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	// returnWindow is how long a controller gets to put back a workload that the target cannot keep out.
	returnWindow = 2 * time.Second
	// abruptWindow is how long the kubelet gives a pod with no grace period, whose record may have gone before the drain looked.
	abruptWindow = 4 * time.Second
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

// quiet is the pause before the final read: for --settle, and for workloads that may still show up.
type quiet struct {
	// until is when the last of them ends, by the log's times.
	until time.Time
	// pauses are those that no engine has seen out yet. Each is shorter than the one before it.
	pauses []Pause
}

func pauseIsOver(d *Drain) []blocker {
	switch {
	case !d.settled(), !d.inPause(), d.awaitsBalancers():
		return nil
	case d.opened.Policy.Settle > 0:
		return blockedBy(events.ReasonSettling, "", "pausing until "+d.quiet.until.Format(time.RFC3339)+" for --settle; any arrival restarts the pause")
	case d.target.Abrupt:
		return blockedBy(events.ReasonSettling, "", "its pods have no grace period, so one may run for a few seconds after its record has gone")
	}
	return blockedBy(events.ReasonSettling, "", "pausing briefly, because a controller may put a stopped workload back")
}

func (d *Drain) inPause() bool { return d.now.Before(d.quiet.until) }

// settle begins the pause of --settle afresh.
func (d *Drain) settle() { d.stayQuietFor(time.Duration(d.opened.Policy.Settle)) }

func (d *Drain) stayQuietFor(pause time.Duration) {
	if until := d.now.Add(pause); until.After(d.quiet.until) {
		d.quiet.until = until
	}
	if pause > 0 {
		endsSooner := func(earlier Pause) bool { return earlier.For <= pause }
		d.quiet.pauses = slices.DeleteFunc(d.quiet.pauses, endsSooner)
		d.quiet.pauses = append(d.quiet.pauses, Pause{Since: d.log.count, For: pause})
	}
}

// seenOutBy forgets the pauses that an engine has seen out, which it has if its read is not held by one.
func (q *quiet) seenOutBy(read *events.Check) {
	isPause := func(hold events.Blocker) bool { return hold.Reason == events.ReasonSettling }
	if !slices.ContainsFunc(read.Holds, isPause) {
		q.pauses = nil
	}
}
