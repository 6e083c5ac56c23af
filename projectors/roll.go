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
	Name    string           `json:"name,omitempty"`
	Cluster string           `json:"cluster"`
	State   events.RollState `json:"state"`
	Reason  string           `json:"reason,omitempty"`
	By      string           `json:"by,omitempty"`
	// Resumes is the failed roll that this one carries on, and CarriedOnAs the roll that carries this one on.
	Resumes     string `json:"resumes,omitempty"`
	CarriedOnAs string `json:"carriedOnAs,omitempty"`
	// Damage says what its log has lost.
	Damage    string           `json:"damage,omitempty"`
	StartedAt time.Time        `json:"startedAt"`
	UpdatedAt time.Time        `json:"updatedAt"`
	Terms     events.RollTerms `json:"terms"`
	// Done and Total count no target that is left out.
	Done  int `json:"done"`
	Total int `json:"total"`
	// Attached is set while a command runs it, and WaitsFor is what that command last said.
	Attached bool                `json:"attached"`
	WaitsFor []string            `json:"waitsFor"`
	Targets  []events.RollTarget `json:"targets"`
}

// StatusOfRoll knows nothing of the command, which is not in the log.
func StatusOfRoll(cluster string, r *fsm.RollMachine) RollStatus {
	status := RollStatus{
		ID: r.ID, Name: r.Name, Cluster: cluster, State: r.State, Reason: r.Reason, By: r.By,
		Resumes: r.Resumes, CarriedOnAs: r.CarriedOnAs, Damage: r.Damage, StartedAt: r.OpenedAt, UpdatedAt: r.UpdatedAt, Terms: r.Terms,
		Done: r.Tally(events.StepDone), Total: len(r.Targets) - r.Tally(events.StepLeftOut),
		WaitsFor: []string{}, Targets: append([]events.RollTarget{}, r.Targets...),
	}
	for i := range status.Targets {
		status.Targets[i].Daemons = nil
	}
	return status
}

// NewRollStatus is StatusOfRoll for a roll of format 1.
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
	const maxTargets, maxHarm = 250, 3 // so that it fits a message
	status.Targets = slices.Clone(status.Targets[:min(len(status.Targets), maxTargets)])
	for i, target := range status.Targets {
		status.Targets[i].Harm = target.Harm[:min(len(target.Harm), maxHarm)]
	}
	body, err := json.Marshal(status)
	subject := fmt.Sprintf("roll.%s.%s.%s", status.State, events.Token(status.Cluster), events.Token(status.ID))
	return cloudEvent(subject, fmt.Sprintf("%s-%d", status.ID, changed), "roll."+string(status.State), status.Cluster, status.UpdatedAt, body), err
}
