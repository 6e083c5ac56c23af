package wire

import (
	"cmp"
	"slices"
)

// Outcome is what a node's drain would do to an application.
type Outcome string

// The outcomes.
const (
	SurvivalUnharmed Outcome = "unharmed"
	// SurvivalWaits: the drain would wait for it to finish.
	SurvivalWaits Outcome = "waits"
	// SurvivalOutage: it would have no ready replica.
	SurvivalOutage Outcome = "outage"
	// SurvivalCutOff: its batch work would be stopped unfinished.
	SurvivalCutOff Outcome = "cut-off"
	// SurvivalBlocks: the drain would be refused, or never end.
	SurvivalBlocks Outcome = "blocks"
)

// Outcomes lists them from the best to the worst.
var Outcomes = []Outcome{SurvivalUnharmed, SurvivalWaits, SurvivalOutage, SurvivalCutOff, SurvivalBlocks}

// Compare is positive if the outcome is worse than the other.
func (o Outcome) Compare(other Outcome) int {
	return cmp.Compare(slices.Index(Outcomes, o), slices.Index(Outcomes, other))
}

// Hurts reports whether someone should mend it.
func (o Outcome) Hurts() bool { return o.Compare(SurvivalWaits) > 0 }

// Survival is how one owner would fare in the drain of any one node that holds its pods.
type Survival struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace"`
	Name      string  `json:"name"`
	Outcome   Outcome `json:"outcome"`
	// Node is one whose drain would go so.
	Node   string `json:"node"`
	Reason string `json:"reason"`
	// Remedy is the smallest change that would mend it, and empty if none is needed.
	Remedy string `json:"remedy"`
}

// Survey judges the owners of a namespace, or of all.
type Survey struct {
	// Rows has the worst first.
	Rows []Survival `json:"rows"`
	// Unread says what more rights would add.
	Unread []string `json:"unread,omitempty"`
}
