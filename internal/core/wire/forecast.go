package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Severity says what a finding means for a drain.
type Severity string

// The severities, worst first.
const (
	// Refuses: drain would not start.
	Refuses Severity = "refuses"
	// Blocks: drain would start, and then wait on this.
	Blocks Severity = "blocks"
	// Warns: drain would go on.
	Warns Severity = "warns"
)

// Finding is one thing that a drain would meet.
type Finding struct {
	Severity Severity `json:"severity"`
	events.Blocker
}

// Forecast is what a drain would do.
type Forecast struct {
	Target events.Target `json:"target"`
	UID    string        `json:"uid"`
	// Stops and Ignores name the workloads in and out of scope.
	Stops    []string  `json:"stops"`
	Ignores  []string  `json:"ignores"`
	Findings []Finding `json:"findings"`
	// Longest is how long the workloads may take by their grace periods, once nothing blocks.
	Longest events.Duration `json:"longest"`
	// Plan, Harm and Placements come from a rehearsal.
	Plan       []fsm.Step    `json:"plan,omitempty"`
	Harm       []events.Harm `json:"harm,omitempty"`
	Placements []Placement   `json:"placements,omitempty"`
	// Survey is all that a request for one is answered with.
	Survey Survey `json:"survey,omitzero"`
	// Presence is for a roll, and no part of what check prints.
	Presence Presence `json:"-"`
}

// Presence is how a target stands as its forecast is made. An older service leaves it empty.
type Presence struct {
	// Open and Closed are both unset for a target that cannot be closed.
	Open   bool `json:"open,omitempty"`
	Closed bool `json:"closed,omitempty"`
	// Listed is set if the node was asked what it runs, and answered.
	Listed bool `json:"listed,omitempty"`
	// UIDs are those of the forecast's Stops.
	UIDs []string `json:"uids,omitempty"`
}

// AddStop records a workload that a drain would wait for.
func (f *Forecast) AddStop(name, uid string) {
	f.Stops = append(f.Stops, name)
	f.Presence.UIDs = append(f.Presence.UIDs, uid)
}

// SetClosed records whether the target admits work.
func (f *Forecast) SetClosed(closed bool) {
	f.Presence.Open = !closed
	f.Presence.Closed = closed
}

// Fit says whether a pod would find a place.
type Fit string

// The answers.
const (
	Fits       Fit = "yes"
	FitsNot    Fit = "no"
	FitUnknown Fit = "unknown"
)

// Placement is where an evicted pod's replacement could run.
type Placement struct {
	Workload string `json:"workload"`
	Fits     Fit    `json:"fits"`
	// Node is one that has room. The scheduler may pick another.
	Node   string `json:"node,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Add records a finding.
func (f *Forecast) Add(severity Severity, blocker events.Blocker) {
	f.Findings = append(f.Findings, Finding{severity, blocker})
}

// With returns the findings of one severity.
func (f *Forecast) With(severity Severity) []Finding {
	var found []Finding
	for _, finding := range f.Findings {
		if finding.Severity == severity {
			found = append(found, finding)
		}
	}
	return found
}

// NewForecast returns an empty forecast, whose lists are not null in JSON.
func NewForecast(target events.Target) Forecast {
	return Forecast{Target: target, Stops: []string{}, Ignores: []string{}, Findings: []Finding{}}
}

// WouldBlock reports whether a drain would be refused, or wait on something other than its workloads.
func (f *Forecast) WouldBlock() bool { return len(f.With(Refuses))+len(f.With(Blocks)) > 0 }

// WouldBeDenied reports whether the cluster's server would deny the closing or an eviction.
func (f *Forecast) WouldBeDenied() bool {
	return slices.ContainsFunc(f.With(Blocks), func(finding Finding) bool {
		return finding.Reason == events.ReasonEvictionRefused || finding.Reason == events.ReasonTargetOpen
	})
}

// String returns the finding as one line.
func (f Finding) String() string {
	if f.Workload == "" {
		return f.Message
	}
	return f.Workload + " " + f.Message
}

// Refusal returns why a drain would not start, or nil.
func (f *Forecast) Refusal() error {
	const maxNamedRefusals = 5
	var causes []string
	refusals := f.With(Refuses)
	for _, refusal := range refusals[:min(len(refusals), maxNamedRefusals)] {
		causes = append(causes, refusal.String())
	}
	if len(causes) == 0 {
		return nil
	}
	if more := len(refusals) - len(causes); more > 0 {
		causes = append(causes, fmt.Sprintf("and %d more, which allclear check lists", more))
	}
	return fmt.Errorf("cannot drain %s, and nothing was changed: %s", f.Target, strings.Join(causes, "; "))
}
