package render

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// List writes a row for each drain.
func List(w io.Writer, verdicts []events.Verdict, now time.Time) {
	rows := [][]string{{"ID", "CLUSTER", "TARGET", "STATE", "EVIDENCE", "TOOK", "KILLED", "HARM", "BY"}}
	for _, v := range verdicts {
		rows = append(rows, []string{v.ID, v.Cluster, Target(v.Target), outcome(v), cmp.Or(string(v.Evidence), "-"),
			Duration(Elapsed(v, now)), strconv.Itoa(v.Counts.Killed), strconv.Itoa(v.Counts.Harm), Who(v)})
	}
	Table(w, rows)
}

func outcome(v events.Verdict) string {
	if v.FailedHook != "" {
		return fmt.Sprintf("%s, then %s failed", v.State, v.FailedHook)
	}
	return string(v.State)
}

// Who names who drained, apart from who only watched.
func Who(v events.Verdict) string {
	switch {
	case v.Policy.Act && v.Actor != "":
		return v.By + " as " + v.Actor
	case v.Policy.Act || v.By == "":
		return cmp.Or(v.By, v.Tool, "unknown")
	}
	return cmp.Or(v.Tool, "another tool") + ", watched by " + v.By
}

// CSV writes a record for each drain.
func CSV(w io.Writer, verdicts []events.Verdict, now time.Time) error {
	records := [][]string{{"id", "cluster", "kind", "namespace", "name", "state", "evidence", "started_at", "ended_at",
		"seconds", "stopped", "killed", "by", "tool", "reason", "harm", "actor", "failed_hook"}}
	for _, v := range verdicts {
		var endedAt string
		if v.State.Ended() {
			endedAt = v.EndedAt.Format(time.RFC3339)
		}
		records = append(records, []string{cell(v.ID), cell(v.Cluster), cell(string(v.Target.Kind)), cell(v.Target.Namespace), cell(v.Target.Name),
			string(v.State), string(v.Evidence), v.StartedAt.Format(time.RFC3339), endedAt, fmt.Sprintf("%.3f", Elapsed(v, now).Seconds()),
			strconv.Itoa(v.Counts.Stopped), strconv.Itoa(v.Counts.Killed), cell(v.By), cell(v.Tool), cell(v.Reason),
			strconv.Itoa(v.Counts.Harm), cell(v.Actor), cell(string(v.FailedHook))})
	}
	return csv.NewWriter(w).WriteAll(records)
}

// cell keeps a spreadsheet from taking text for a formula or a number.
func cell(text string) string {
	text = Plain(text)
	trimmed := strings.TrimSpace(text)
	if _, err := strconv.ParseFloat(trimmed, 64); err == nil || strings.IndexAny(trimmed, "=+-@") == 0 {
		return "'" + text
	}
	return text
}

// Report writes a report's figures as tables.
func Report(w io.Writer, report wire.Report) {
	outcomes := report.Outcomes
	Linef(w, "%s ended: %d complete, %d timed out, %d cancelled, %d failed", plural(report.Drains, "drain"),
		outcomes[events.Complete], outcomes[events.TimedOut], outcomes[events.Cancelled], outcomes[events.Failed])
	if report.Drains == 0 {
		return
	}
	if report.FailedHooks > 0 {
		Linef(w, "a hook or later step failed after %d of the complete drains", report.FailedHooks)
	}
	if report.Killed == 1 {
		Linef(w, "1 workload was killed at the end of its grace period")
	} else {
		Linef(w, "%d workloads were killed at the end of their grace period", report.Killed)
	}
	line := fmt.Sprintf("the orchestrator's own \"done\" was early in %d of %s", report.Early.Count, plural(outcomes[events.Complete], "complete drain"))
	if early := report.Early; early.Count > 0 {
		line += fmt.Sprintf(", by %s at the median, %s at p95 and %s at most", Duration(early.Median), Duration(early.P95), Duration(early.Max))
	}
	Linef(w, "%s", line)
	reportTables(w, report)
}

func reportTables(w io.Writer, report wire.Report) {
	rows := [][]string{{"STEP", "MEDIAN", "P95", "MAX"}}
	for _, step := range report.Steps {
		rows = append(rows, []string{step.Name, Duration(step.Median), Duration(step.P95), Duration(step.Max)})
	}
	section(w, rows)
	costSection(w, report.Workloads, "TOTAL WAIT", "DRAINS", "SLOWEST WORKLOAD")
	costSection(w, report.Budgets, "TOTAL WAIT", "DRAINS HELD", "BUDGET")
	costSection(w, slices.DeleteFunc(slices.Clone(report.Blockers), isRoutine), "TOTAL WAIT", "TIMES", "BLOCKER")
	costSection(w, report.Kills, "GRACE USED UP", "KILLS", "KILLED WORKLOAD")
	rows = [][]string{{"TIMES", "HARM"}}
	for _, harm := range report.Harms {
		rows = append(rows, []string{strconv.Itoa(harm.Count), harm.Name})
	}
	section(w, rows)
	rows = [][]string{{"NAMESPACE", "DRAINS", "WORKLOADS", "TOTAL WAIT", "KILLED", "HARM"}}
	for _, g := range report.Groups {
		rows = append(rows, []string{g.Name, strconv.Itoa(g.Drains), strconv.Itoa(g.Workloads), Duration(g.Waited), strconv.Itoa(g.Killed), strconv.Itoa(g.Harm)})
	}
	section(w, rows)
}

// isRoutine reports whether a blocker is one that every drain passes through, and that took no longer than it always does.
func isRoutine(blocker wire.Cost) bool {
	ofEveryDrain := []events.Reason{events.ReasonStaleView, events.ReasonTargetOpen, events.ReasonRunning, events.ReasonFinalCheck}
	// The bound on the total keeps an outage from vanishing in the mean of many drains.
	brief := time.Duration(blocker.Total) < min(time.Duration(blocker.Count)*time.Second, time.Minute)
	return brief && slices.Contains(ofEveryDrain, events.Reason(blocker.Name))
}

func costSection(w io.Writer, costs []wire.Cost, headings ...string) {
	rows := [][]string{headings}
	for _, cost := range costs {
		rows = append(rows, []string{Duration(cost.Total), strconv.Itoa(cost.Count), cost.Name})
	}
	section(w, rows)
}

// section writes a table after a blank line, unless it has only its heading.
func section(w io.Writer, rows [][]string) {
	if len(rows) > 1 {
		fmt.Fprintln(w)
		Table(w, rows)
	}
}
