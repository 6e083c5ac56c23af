package events

import "time"

// RollFormat is the version of RollEvent.
const RollFormat = 1

// RollEvent is one entry in the log that all of a cluster's rolls shared in format 1. Rolls now log a RollFact.
type RollEvent struct {
	Format int    `json:"v"`
	Roll   string `json:"roll"`
	// N counts the roll's own events from 1, so that a loss shows.
	N      int        `json:"n"`
	At     time.Time  `json:"at"`
	Change RollChange `json:"type"`
	By     string     `json:"by,omitempty"`
	// Run tells apart the commands that have run the roll. Only the latest may change its targets.
	Run string `json:"run,omitempty"`
	// Key, which is the same whenever the same command is typed, Site and Resumes belong to an opening.
	Key     string     `json:"key,omitempty"`
	Site    Site       `json:"site,omitzero"`
	Resumes string     `json:"resumes,omitempty"`
	Terms   *RollTerms `json:"terms,omitempty"`
	// Targets replace the roll's, from the index From on.
	Targets []RollTarget `json:"targets,omitempty"`
	From    int          `json:"from,omitempty"`
	Reason  string       `json:"reason,omitempty"`
}
