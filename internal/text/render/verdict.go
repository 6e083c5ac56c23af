package render

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Elapsed returns how long a drain took, or has taken so far.
func Elapsed(verdict events.Verdict, now time.Time) time.Duration {
	if verdict.State.Ended() {
		now = verdict.EndedAt
	}
	return max(now.Sub(verdict.StartedAt), 0)
}

// Verdict writes what holds the drain, and then its summary as the last line.
func Verdict(w io.Writer, verdict events.Verdict, now time.Time) {
	for _, line := range blockerLines(withTimeLeft(verdict, now)) {
		Linef(w, "%s", line)
	}
	for i, harm := range verdict.Harm {
		if i == maxNames {
			Linef(w, "  harm: and %d more, which -o json lists", len(verdict.Harm)-i)
			break
		}
		Linef(w, "  harm: %s %s", harm.Workload, harm.Message)
	}
	for _, line := range owedLines(verdict) {
		Linef(w, "%s", line)
	}
	for _, attestation := range verdict.Attestations {
		Linef(w, "attested by %s: %s", attestation.By, attestation.Reason)
	}
	Linef(w, "%s", summary(verdict, now))
}

// tally sorts a drain's workloads by how they stand.
type tally struct {
	stopped                        map[events.Evidence]int
	killed, left, ignored, scripts []string
	// killedIsLeft is set if one that was killed has yet to be proven stopped.
	killedIsLeft bool
}

func tallyOf(workloads []events.WorkloadVerdict) tally {
	t := tally{stopped: map[events.Evidence]int{}}
	for _, workload := range workloads {
		if workload.WasKilled() && workload.Status != events.Ignored {
			t.killed = append(t.killed, label(workload))
		}
		switch workload.Status {
		case events.Stopped:
			t.stopped[workload.Evidence]++
		case events.Ignored:
			t.ignored = append(t.ignored, label(workload))
		case events.Running, events.Stopping, events.Unverified:
			t.left = append(t.left, label(workload))
			t.killedIsLeft = t.killedIsLeft || workload.WasKilled()
		}
		for _, script := range workload.Scripts {
			if script.Outcome != events.ScriptDone {
				t.scripts = append(t.scripts, fmt.Sprintf("%s %s %s", label(workload), script.Name, script.Outcome))
			}
		}
	}
	return t
}

// String always counts the confirmed, the killed and the ignored, and the others only if there are any.
func (t tally) String() string {
	parts := []string{fmt.Sprintf("%d confirmed stopped", t.stopped[events.Confirmed])}
	for _, grade := range []events.Evidence{events.Attested, events.Presumed} {
		if t.stopped[grade] > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", t.stopped[grade], grade))
		}
	}
	killed := counted("killed", t.killed)
	if len(t.killed) > 0 && !t.killedIsLeft {
		killed = "including " + killed
	}
	parts = append(parts, killed)
	if len(t.left) > 0 {
		parts = append(parts, counted("not proven stopped", t.left))
	}
	parts = append(parts, counted("ignored and left running", t.ignored))
	if len(t.scripts) > 0 {
		parts = append(parts, counted("drain scripts unfinished", t.scripts))
	}
	return strings.Join(parts, ", ")
}

func counted(what string, all []string) string {
	if len(all) == 0 {
		return "0 " + what
	}
	return fmt.Sprintf("%d %s (%s)", len(all), what, names(all))
}

// summary says what was confirmed, killed and left running.
func summary(verdict events.Verdict, now time.Time) string {
	line := fmt.Sprintf("%s %s after %s: %s", Target(verdict.Target), verdict.State, Duration(Elapsed(verdict, now)), tallyOf(verdict.Workloads))
	if verdict.Reason != "" {
		line += "; " + verdict.Reason
	}
	if verdict.State == events.TimedOut && len(verdict.Blockers) > 0 {
		line += " while it was held by " + causes(verdict.Blockers)
	}
	if verdict.State == events.Complete {
		line += caveat(verdict) + workloadCaveats(verdict)
	}
	return line
}

func causes(blockers []events.Blocker) string {
	var all []string
	for _, blocker := range blockers {
		if cause := strings.TrimSpace(string(blocker.Reason) + " " + blocker.Subject); !slices.Contains(all, cause) {
			all = append(all, cause)
		}
	}
	return names(all)
}

// withTimeLeft returns the blockers, with what is left of each grace period beside its workload.
func withTimeLeft(verdict events.Verdict, now time.Time) []events.Blocker {
	left := map[string]time.Duration{}
	for _, w := range verdict.Workloads {
		if w.Status == events.Stopping && !verdict.State.Ended() {
			left[label(w)] = w.AskedAt.Add(time.Duration(w.Grace)).Sub(now).Round(time.Second)
		}
	}
	blockers := slices.Clone(verdict.Blockers)
	for i, blocker := range blockers {
		if blocker.Reason == events.ReasonStopping && left[blocker.Workload] > 0 {
			blockers[i].Workload += " (" + left[blocker.Workload].String() + " left)"
		}
	}
	return blockers
}

// caveat says what a complete drain could not learn from its machine.
func caveat(verdict events.Verdict) string {
	switch {
	case verdict.Heard == events.SignReadiness:
		return "; these credentials cannot hear from the node, so this goes by its readiness alone"
	case verdict.Heard == "" && verdict.Evidence == events.Attested && verdict.Target.Kind.IsMachine():
		return "; the machine was not heard from, and is attested off"
	case verdict.Target.Kind == events.KindNode && !verdict.NodeChecked:
		return "; the kubelet's own list was not read, so a pod force-deleted earlier would not show"
	case verdict.Uncounted:
		return "; the kubelet's metrics were not read, so a pod force-deleted before it started would not show"
	case !verdict.ReturnedAt.IsZero():
		return "; the node was cut off until " + verdict.ReturnedAt.Format(time.RFC3339) + ", so a task collected meanwhile with a long shutdown_delay would not show"
	case verdict.HistoryCut:
		return "; the node's last ten events are all recent, so a task collected while it was cut off before them would not show"
	case !verdict.Target.Kind.IsMachine() && len(verdict.Workloads) == 0 && !verdict.Truncated:
		return "; none was found, and one whose record was removed by force earlier would not show"
	}
	return ""
}

// workloadCaveats says what a complete drain could not learn about how its workloads ended.
func workloadCaveats(verdict events.Verdict) (text string) {
	var cut, unjudged []string
	for _, w := range verdict.Workloads {
		if w.HistoryCut {
			cut = append(cut, label(w))
		}
		askedOnNode := w.Host != "" && !w.AskedAt.IsZero()
		lacksExitStatus := w.Status == events.Stopped && w.Killed == nil
		if verdict.Policy.FailOnKilled && askedOnNode && lacksExitStatus {
			unjudged = append(unjudged, label(w))
		}
	}
	if len(cut) > 0 {
		text += "; " + whyHistoryIsCut(verdict.Target.Kind.Orchestrator(), cut) + ", so a process that it lost earlier would not show"
	}
	if len(unjudged) > 0 {
		text += "; --fail-on-killed cannot judge " + names(unjudged) + ", for lack of an exit status"
	}
	return text
}

func whyHistoryIsCut(orchestrator events.Orchestrator, workloads []string) string {
	if orchestrator == events.Kubernetes {
		return "the runtime once lost a container of " + names(workloads) + ", which is taken for a reboot"
	}
	return "Nomad has dropped the first events of " + names(workloads)
}

// blockerLines groups blockers by cause.
func blockerLines(blockers []events.Blocker) []string {
	const maxGroups = 12
	var order []events.Blocker
	groups := map[events.Blocker][]string{}
	for _, blocker := range blockers {
		workload := blocker.Workload
		blocker.Workload = ""
		if _, known := groups[blocker]; !known {
			order = append(order, blocker)
			groups[blocker] = nil
		}
		if workload != "" {
			groups[blocker] = append(groups[blocker], workload)
		}
	}
	var lines []string
	for i, cause := range order {
		if i == maxGroups {
			return append(lines, fmt.Sprintf("  and %d more causes, which -o json lists", len(order)-i))
		}
		lines = append(lines, fmt.Sprintf("  %s: %s", cause.Reason, cause.Message))
		if len(groups[cause]) > 0 {
			lines = append(lines, "    "+names(groups[cause]))
		}
	}
	return lines
}

// ending says how a workload that has stopped ended.
func ending(workload events.WorkloadVerdict) string {
	parts := []string{string(workload.Evidence)}
	if workload.WasKilled() {
		parts = append(parts, "killed at the end of its grace period")
	}
	if workload.ExitCode != nil {
		parts = append(parts, fmt.Sprintf("exit code %d", *workload.ExitCode))
	}
	for _, script := range workload.Scripts {
		text := fmt.Sprintf("script %s %s after %s", script.Name, script.Outcome, Duration(script.Took))
		if script.Detail != "" {
			text += ": " + script.Detail
		}
		parts = append(parts, text)
	}
	return strings.Join(parts, ", ")
}
