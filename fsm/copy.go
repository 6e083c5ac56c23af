package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// downDetection is the longest that a machine of a modest cluster is dead before its orchestrator calls it down.
const downDetection = time.Minute

// copied reports whether a copy is known to be over. Whether it worked is never known.
// A replacement also starts when the copy breaks off, long before the source is called down.
func copied(c *events.Copy) bool {
	if c == nil || c.Stage != events.CopyStarted {
		return false
	}
	if c.Source == events.ReachDown {
		return c.StartedAt.Add(downDetection).Before(c.DownAt)
	}
	return c.Source == events.ReachAnswers
}

func (d *Drain) awaitsCopy(m *member) bool {
	return m.Copy != nil && !copied(m.Copy) && !d.opened.Policy.SkipData
}

// copyFault says why a copy that is not over will never be, or nothing.
func copyFault(c *events.Copy) string {
	switch {
	case c.Stage == events.CopyUnlinked:
		return "it was stopped with no replacement linked to it, so its ephemeral disk will not be copied; the data is still on the node"
	case c.Stage == events.CopyPurged:
		return "its replacement was purged before it was seen to start"
	case c.Source == events.ReachDown:
		return "the node went down before its ephemeral disk was known to have been copied"
	case c.Stage == events.CopyAbandoned:
		return "its replacement ended without starting, so its ephemeral disk may not have been copied"
	case c.Source == events.ReachGone:
		return "the node's client was gone when the replacement started, so the copy of its ephemeral disk may have broken off"
	}
	return ""
}

// lostDisk says why the workload's disk fails the drain, or nothing. What an earlier drain lost is not this one's failure.
func (d *Drain) lostDisk(m *member) string {
	if !d.awaitsCopy(m) || m.Copy.Earlier {
		return ""
	}
	return copyFault(m.Copy)
}

// copyBlockers is the rule for "is this workload's disk still on its way?".
func (d *Drain) copyBlockers(m *member) []blocker {
	c := m.Copy
	if !d.awaitsCopy(m) || copyFault(c) != "" {
		return nil
	}
	what := "its ephemeral disk is being copied to " + c.To + ", where its replacement has yet to start; keep this node on"
	if c.Stage == events.CopyStarted {
		what = "its replacement has started, but this node's client does not answer, so the copy may have broken off"
		if c.Fault != "" {
			what += "; " + c.Fault + ", and allclear keeps trying"
		}
	}
	return concerning(m.label(), blockedBy(events.ReasonDataMigrating, c.To, what))
}
