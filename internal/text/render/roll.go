package render

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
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
	rows := [][]string{{"ID", "STATE", "DONE", "NAME", "STARTED", "BY", "NOTE"}}
	for _, s := range statuses {
		done := fmt.Sprintf("%d of %d", s.Done, s.Total)
		started := s.StartedAt.Local().Format(time.DateTime)
		rows = append(rows, []string{s.ID, string(s.State), done, cmp.Or(s.Name, "-"), started, cmp.Or(s.By, "-"), rollNote(s)})
	}
	Table(w, rows)
}

// rollNote mentions the command only where a roll needs one and has none.
func rollNote(s projectors.RollStatus) string {
	var notes []string
	if !s.Attached && !s.State.Ended() {
		notes = append(notes, "its command is not attached")
	}
	if s.Reason != "" {
		notes = append(notes, s.Reason)
	}
	return strings.Join(notes, "; ")
}

// Roll writes the report of one: how it stands, each target's times and harm, and what is left closed.
func Roll(w io.Writer, s projectors.RollStatus) {
	rollStanding(w, s)
	rows := [][]string{{"TARGET", "STEP", "BEGAN", "DRAINED IN", "TOOK", "HARM", "DRAIN", "NOTE"}}
	for _, t := range s.Targets {
		rows = append(rows, targetRow(t))
	}
	Table(w, rows)
	for _, t := range s.Targets {
		for _, harm := range t.Harm {
			Linef(w, "harm on %s: %s %s", Target(t.Target), harm.Workload, harm.Message)
		}
	}
	closed := leftClosed(s)
	if closed != nil {
		Linef(w, "left closed: %s", strings.Join(closed, ", "))
	}
	if closed == nil && s.State.Ended() && s.Damage == "" {
		Linef(w, "nothing is left closed")
	}
	if s.CarriedOnAs != "" {
		Linef(w, "this is how it stood then; roll %s carries it on", s.CarriedOnAs)
	}
}

// rollStanding writes the roll's state, and why it is in that.
func rollStanding(w io.Writer, s projectors.RollStatus) {
	headline := rollHeadline(s)
	if s.Attached || !s.State.Ended() {
		headline += "; its command is " + attachment(s)
	}
	Linef(w, "%s", headline)
	if s.Reason != "" {
		lead := string(s.State)
		if s.State == events.RollFailed {
			lead = "failed because of this:"
		}
		Linef(w, "%s %s", lead, s.Reason)
	}
	if s.Damage != "" {
		Linef(w, "its log is damaged, so it may have got further than this says; allclear verify says how to recover")
	}
	for _, what := range s.WaitsFor {
		Linef(w, "waiting for %s", what)
	}
}

func rollHeadline(s projectors.RollStatus) string {
	name := s.ID
	if s.Name != "" {
		name += " (" + s.Name + ")"
	}
	return fmt.Sprintf("roll %s %s: %d of %d done", name, s.State, s.Done, s.Total)
}

func targetRow(t events.RollTarget) []string {
	began := "-"
	if !t.StartedAt.IsZero() {
		began = t.StartedAt.Local().Format("Mon 15:04:05")
	}
	note := cmp.Or(t.Reason, t.Error)
	if t.Replacement != nil && note == "" {
		note = "replaced by " + Target(t.Replacement.Target)
	}
	return []string{
		Target(t.Target), string(t.Step), began, between(t.StartedAt, t.ClearedAt), between(t.StartedAt, t.EndedAt),
		strconv.Itoa(len(t.Harm)), cmp.Or(t.Drain, "-"), note,
	}
}

func between(from, to time.Time) string {
	if from.IsZero() || to.IsZero() {
		return "-"
	}
	return Duration(to.Sub(from))
}

// leftClosed names the whole node of a target that is some of its pods, since that is what is cordoned.
func leftClosed(s projectors.RollStatus) (names []string) {
	for _, t := range s.Targets {
		if !t.Closed {
			continue
		}
		if t.Target.Node != "" {
			t.Target = events.Target{Kind: events.KindNode, Name: t.Target.Node}
		}
		name := Target(t.Target)
		if t.Step == events.StepPending || t.Step == events.StepDrain {
			name += " (not drained)"
		}
		names = append(names, name)
	}
	return names
}

// RollSummary writes the report in short, as a roll's command ends.
func RollSummary(w io.Writer, s projectors.RollStatus) {
	var harms, out []string
	for _, t := range s.Targets {
		if t.Step == events.StepLeftOut {
			out = append(out, Target(t.Target))
		}
		for _, harm := range t.Harm {
			harms = append(harms, harm.Workload+" on "+Target(t.Target))
		}
	}
	if harms != nil {
		Linef(w, "harmed: %s", names(slices.Compact(slices.Sorted(slices.Values(harms)))))
	}
	if out != nil {
		Linef(w, "left out, and not done: %s", names(out))
	}
	if closed := leftClosed(s); closed != nil {
		Linef(w, "left closed: %s", names(closed))
	}
	switch {
	case !s.State.Ended():
		Linef(w, "detached from roll %s at %d of %d done; the same command resumes it, and allclear roll abort ends it", s.ID, s.Done, s.Total)
	case s.State == events.RollFailed && s.Damage == "" && s.Name != "":
		Linef(w, "%s; the same --name resumes it, also with a corrected hook", rollHeadline(s))
	case s.State == events.RollFailed && s.Damage == "":
		Linef(w, "%s; the same command resumes it, and so does a corrected one with --name %s", rollHeadline(s), s.ID)
	case harms != nil:
		Linef(w, "%s, with %s; allclear roll status %s has the report", rollHeadline(s), plural(len(harms), "harm"), s.ID)
	default:
		Linef(w, "%s", rollHeadline(s))
	}
}
