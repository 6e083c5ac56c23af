package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// downDetection is the longest that a machine of a modest cluster is dead before its orchestrator calls it down.
const downDetection = time.Minute

// copied reports whether a copy is known to be over. Whether it worked is never known.
func copied(c *events.Copy) bool {
	return c != nil && c.Stage == events.CopyStarted &&
		(c.Source == events.ReachAnswers || c.Source == events.ReachDown && c.StartedAt.Add(downDetection).Before(c.DownAt))
}

// copyHold is the rule for "has this workload's disk left?". It returns what holds it, or why it is lost.
// A replacement also starts when the copy breaks off, long before the source is called down.
func (d *Drain) copyHold(m *member) (hold events.Blocker, loss string) {
	c := m.Copy
	switch {
	case c == nil, copied(c), d.opened.Policy.SkipData:
		return hold, ""
	case c.Stage == events.CopyUnlinked:
		loss = "it was stopped with no replacement linked to it, so its ephemeral disk will not be copied; the data is still on the node"
	case c.Stage == events.CopyPurged:
		loss = "its replacement was purged before it was seen to start"
	case c.Source == events.ReachDown:
		loss = "the node went down before its ephemeral disk was known to have been copied"
	case c.Stage == events.CopyAbandoned:
		loss = "its replacement ended without starting, so its ephemeral disk may not have been copied"
	case c.Source == events.ReachGone:
		loss = "the node's client was gone when the replacement started, so the copy of its ephemeral disk may have broken off"
	case c.Stage == events.CopyStarted:
		hold.Message = "its replacement has started, but this node's client does not answer, so the copy may have broken off"
		if c.Fault != "" {
			hold.Message += "; " + c.Fault + ", and allclear keeps trying"
		}
	default:
		hold.Message = "its ephemeral disk is being copied to " + c.To + ", where its replacement has yet to start; keep this node on"
	}
	if loss == "" {
		hold.Reason = events.ReasonDataMigrating
		hold.Workload = m.label()
		hold.Subject = c.To
	} else if c.Earlier {
		loss = "" // what an earlier drain lost is not this one's failure
	}
	return hold, loss
}
