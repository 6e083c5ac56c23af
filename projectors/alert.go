package projectors

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// AlertState says whether an alert begins or ends.
type AlertState string

// The states of an alert.
const (
	Stuck   AlertState = "stuck"
	Cleared AlertState = "cleared"
	// GaveWay says that the guard's patience has ended. Nothing clears it.
	GaveWay AlertState = "gave-way"
)

// Alert tells of a drain or a roll that is stuck, or no longer is. It is never a verdict.
type Alert struct {
	State   AlertState    `json:"state"`
	Cluster string        `json:"cluster"`
	Target  events.Target `json:"target"`
	// Drain is empty for a cordoned node that no drain is open for.
	Drain string `json:"drain,omitempty"`
	// Roll is set in the alert of a roll. Target is then the first that needs a person.
	Roll     string           `json:"roll,omitempty"`
	Since    time.Time        `json:"since"`
	At       time.Time        `json:"at"`
	Blockers []events.Blocker `json:"blockers"`
	// WaysOut has what helps, for each reason among the blockers.
	WaysOut map[events.Reason]string `json:"waysOut"`
}

// Subject is the same for an alert and its clearing.
func (a Alert) Subject() string {
	if a.State == GaveWay {
		return "alert.stuck." + events.Token(a.Cluster) + ".guard." + events.Token(a.Drain)
	}
	if a.Roll != "" {
		return "alert.stuck." + events.Token(a.Cluster) + ".roll." + events.Token(a.Roll)
	}
	return "alert.stuck." + strings.SplitN(events.Subject(events.Waiting, a.Cluster, a.Target), ".", 3)[2]
}

// AnnounceAlert adds the ways out.
func AnnounceAlert(alert Alert) (Announcement, error) {
	const maxBlockers = 250
	alert.Blockers = append([]events.Blocker{}, alert.Blockers[:min(len(alert.Blockers), maxBlockers)]...)
	alert.WaysOut = map[events.Reason]string{}
	for _, blocker := range alert.Blockers {
		alert.WaysOut[blocker.Reason] = Guides[blocker.Reason].WayOut
	}
	body, err := json.Marshal(alert)
	// It becomes a webhook-id, which may hold no dot.
	sum := sha256.Sum256([]byte(alert.Subject()))
	id := fmt.Sprintf("alert-%x-%d", sum[:8], alert.At.UnixNano())
	return cloudEvent(alert.Subject(), id, "alert."+string(alert.State), alert.Cluster, alert.At, body), err
}
