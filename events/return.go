package events

import "time"

// Return is what an orchestrator shows of a machine that it had lost. Records that it dropped meanwhile
// tell of work that the machine stops only once it is back, and of whose end it reports nothing.
type Return struct {
	// At is when the machine came back, at the latest, by the orchestrator's clock. It is zero while the
	// orchestrator still calls it unreachable.
	At time.Time `json:"at,omitzero"`
	// Ago is how long before the read that was, at least, by the same clock.
	Ago Duration `json:"ago,omitempty"`
	// LostRev is the machine's revision at which it was lost, or zero if no record of that is left.
	LostRev uint64 `json:"lostRev,omitempty"`
	// KillTimeout is the longest that the machine lets a task take to stop, or zero if it did not say.
	KillTimeout Duration `json:"killTimeout,omitempty"`
}
