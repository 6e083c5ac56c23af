package events

// Loss closes a log that has lost events. Such a drain can never complete.
type Loss struct {
	// What says which events are lost, and how that is known.
	What string `json:"what"`
	// Outcome is how the drain had ended, where that is on record. Subscribers are not told a second time.
	Outcome State `json:"outcome,omitempty"`
	// MayHideWork is set if the lost events may have shown work that still runs.
	MayHideWork bool `json:"mayHideWork,omitempty"`
	// AcceptedBy names who has accepted that no backup will bring them back.
	AcceptedBy string `json:"acceptedBy,omitempty"`
}
