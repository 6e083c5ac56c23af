package render

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
)

// Timeline writes where a drain's time went.
func Timeline(w io.Writer, timeline projectors.Timeline, now time.Time) {
	verdict := timeline.Verdict
	Linef(w, "drain %s of %s, started %s by %s", verdict.ID, Target(verdict.Target), verdict.StartedAt.Format(time.RFC3339), Who(verdict))
	section(w, stepRows(timeline))
	section(w, holdRows(timeline))
	section(w, guardRows(timeline))
	section(w, workloadRows(verdict))
	fmt.Fprintln(w)
	if done := verdict.ReportedDoneAt; !done.IsZero() {
		line := fmt.Sprintf("%s called it done at %s", verdict.Target.Kind.Orchestrator(), offset(verdict.StartedAt, done))
		if verdict.State == events.Complete && verdict.EndedAt.After(done) {
			line += ", " + Duration(verdict.EndedAt.Sub(done)) + " before the all-clear"
		}
		Linef(w, "%s", line)
	}
	Verdict(w, verdict, now)
}

func offset(start, at time.Time) string {
	switch {
	case at.IsZero():
		return "-"
	case at.Before(start):
		return "-" + Duration(start.Sub(at))
	}
	return "+" + Duration(at.Sub(start))
}

func stepRows(timeline projectors.Timeline) [][]string {
	start := timeline.Verdict.StartedAt
	rows := [][]string{{"TIME", "STEP", "FROM"}}
	for _, step := range timeline.Steps {
		rows = append(rows, []string{Duration(step.To.Sub(step.From)), string(step.State), offset(start, step.From)})
	}
	for _, hook := range timeline.Hooks {
		if hook.Took == 0 {
			continue // it only notes how far a batch has got
		}
		began := hook.At.Add(-time.Duration(hook.Took))
		rows = append(rows, []string{Duration(hook.Took), string(hook.Stage) + ": " + cmp.Or(hook.Error, "ok"), offset(start, began)})
	}
	return rows
}

func holdRows(timeline projectors.Timeline) [][]string {
	rows := [][]string{{"TIME", "BLOCKER"}}
	for _, hold := range timeline.Holds {
		rows = append(rows, []string{Duration(hold.Total), Cause(hold.Reason, hold.Subject)})
	}
	return rows
}

func guardRows(timeline projectors.Timeline) [][]string {
	rows := [][]string{{"AT", "THE GUARD"}}
	for _, note := range timeline.Guard {
		rows = append(rows, []string{offset(timeline.Verdict.StartedAt, note.At), note.Text})
	}
	return rows
}

func workloadRows(verdict events.Verdict) [][]string {
	rows := [][]string{{"WORKLOAD", "STATUS", "ASKED", "STOPPED", "GRACE", "DETAIL"}}
	for _, workload := range verdict.Workloads {
		detail := workload.Detail
		if workload.Status == events.Stopped {
			detail = ending(workload)
		}
		asked := offset(verdict.StartedAt, workload.AskedAt)
		stopped := offset(verdict.StartedAt, workload.ProvenAt)
		rows = append(rows, []string{label(workload), string(workload.Status), asked, stopped, Duration(workload.Grace), detail})
	}
	return rows
}

// Cause names a blocker's cause in a few words.
func Cause(reason events.Reason, subject string) string {
	switch {
	case subject == "":
		return string(reason)
	case reason == events.ReasonDisruptionBudget:
		return "budget " + subject + " (" + string(reason) + ")"
	}
	return string(reason) + " " + subject
}
