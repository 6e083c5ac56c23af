package render

import (
	"fmt"
	"io"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
)

func attachment(status projectors.RollStatus) string {
	if status.Attached {
		return "attached"
	}
	return "not attached"
}

// Rolls writes a line for each.
func Rolls(w io.Writer, statuses []projectors.RollStatus) {
	if len(statuses) == 0 {
		Linef(w, "no rolls")
		return
	}
	rows := [][]string{{"ID", "STATE", "DONE", "COMMAND", "STARTED", "BY", "WHY"}}
	for _, s := range statuses {
		rows = append(rows, []string{s.ID, string(s.State), fmt.Sprintf("%d of %d", s.Done, s.Total), attachment(s), s.StartedAt.Local().Format(time.DateTime), s.By, s.Reason})
	}
	Table(w, rows)
}

// Roll writes one, with its targets.
func Roll(w io.Writer, s projectors.RollStatus) {
	Linef(w, "roll %s %s: %d of %d done; its command is %s", s.ID, s.State, s.Done, s.Total, attachment(s))
	if s.Reason != "" {
		Linef(w, "%s %s", s.State, map[bool]string{true: "because of this: "}[s.State == events.RollFailed]+s.Reason)
	}
	for _, what := range s.WaitsFor {
		Linef(w, "waiting for %s", what)
	}
	rows := [][]string{{"TARGET", "STEP", "DRAIN", "FAULT"}}
	for _, t := range s.Targets {
		rows = append(rows, []string{Target(t.Target), string(t.Step), t.Drain, t.Error})
	}
	Table(w, rows)
}
