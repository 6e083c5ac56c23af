package projectors

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// RollStatus is a roll as users see it.
type RollStatus struct {
	ID      string           `json:"id"`
	Cluster string           `json:"cluster"`
	State   events.RollState `json:"state"`
	Reason  string           `json:"reason,omitempty"`
	By      string           `json:"by,omitempty"`
	// Resumes is the failed roll that this one carries on.
	Resumes   string           `json:"resumes,omitempty"`
	StartedAt time.Time        `json:"startedAt"`
	UpdatedAt time.Time        `json:"updatedAt"`
	Terms     events.RollTerms `json:"terms"`
	Done      int              `json:"done"`
	Total     int              `json:"total"`
	// Attached is set while a command runs it, and WaitsFor is what that command last said.
	Attached bool                `json:"attached"`
	WaitsFor []string            `json:"waitsFor"`
	Targets  []events.RollTarget `json:"targets"`
}

// NewRollStatus knows nothing of the command, which is not in the log.
func NewRollStatus(cluster string, r *fsm.Roll) RollStatus {
	status := RollStatus{
		ID: r.ID, Cluster: cluster, State: r.State, Reason: r.Reason, By: r.By, Resumes: r.Resumes, StartedAt: r.StartedAt, UpdatedAt: r.UpdatedAt,
		Terms: r.Terms, Done: r.Tally(events.StepDone), Total: len(r.Targets), WaitsFor: []string{}, Targets: slices.Clone(r.Targets),
	}
	for i := range status.Targets {
		status.Targets[i].Daemons = nil
	}
	return status
}

// AnnounceRoll returns the announcement of the state that the roll is in.
func AnnounceRoll(status RollStatus, changed int) (Announcement, error) {
	const maxTargets = 250
	status.Targets = status.Targets[:min(len(status.Targets), maxTargets)]
	body, err := json.Marshal(status)
	subject := fmt.Sprintf("roll.%s.%s.%s", status.State, events.Token(status.Cluster), events.Token(status.ID))
	return cloudEvent(subject, fmt.Sprintf("%s-%d", status.ID, changed), "roll."+string(status.State), status.Cluster, status.UpdatedAt, body), err
}
