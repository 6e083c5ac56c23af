package fsm

import "github.com/allclear-io/allclear/events"

// Audit is Verify.
//
// Deprecated: an audit is a query about past drains everywhere else.
func (d *Drain) Audit(e *events.Event) error { return d.Verify(e) }

// Doubt returns the drain whose lost events the target's next drain must allow for.
//
// Deprecated: Use Past.LostRecords.
func (d *Drain) Doubt() (drain string, attestation *events.Statement) {
	return Past{Drain: d}.LostRecords()
}

// NeedsHalt reports whether an undo is due.
//
// Deprecated: Use Owed.
func (d *Drain) NeedsHalt() bool {
	for _, change := range d.Owed() {
		if change.Due {
			return true
		}
	}
	return false
}

// Wish is what a workload's marks ask of a gentle drain.
//
// Deprecated: Use Preference.
type Wish = Preference

// WishOf returns what a workload's marks ask of a gentle drain.
//
// Deprecated: Use PreferenceOf.
func WishOf(w events.Workload) Wish { return PreferenceOf(w) }
