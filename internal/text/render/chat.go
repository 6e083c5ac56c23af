package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/projectors"
)

// A chat message is read at a glance, and the command at its end has the rest.
const (
	chatItems   = 3
	chatLineMax = 400
)

// Chat returns what a team's channel is told of an announcement, or nothing if that is routine.
func Chat(subject string, body []byte) string {
	var lines []string
	switch family, _, _ := strings.Cut(subject, "."); family {
	case "alert":
		lines = chatOf(body, alertChat)
	case "roll":
		lines = chatOf(body, rollChat)
	default:
		lines = chatOf(body, harmChat)
	}
	for i, line := range lines {
		lines[i] = Plain(line)
		if len(lines[i]) > chatLineMax {
			lines[i] = strings.ToValidUTF8(lines[i][:chatLineMax], "") + "…"
		}
	}
	return strings.Join(lines, "\n")
}

func chatOf[T projectors.Alert | projectors.RollStatus | events.Verdict](body []byte, tell func(T) []string) []string {
	var announced T
	if json.Unmarshal(body, &announced) != nil {
		return nil
	}
	return tell(announced)
}

func alertChat(alert projectors.Alert) []string {
	what := "The drain of " + Target(alert.Target)
	more := "allclear status " + cmp.Or(alert.Drain, Target(alert.Target))
	if alert.Drain == "" {
		more = "allclear check " + Target(alert.Target)
	}
	if alert.Roll != "" {
		what = "The roll " + alert.Roll
		more = "allclear roll status " + alert.Roll
	}
	what += " in " + alert.Cluster
	var lines []string
	switch alert.State {
	case projectors.Cleared:
		return []string{what + " is no longer stuck. " + more + " says how it stands."}
	case projectors.GaveWay:
		lines = []string{what + " goes on unguarded: the guard's patience has ended."}
	case projectors.Stuck:
		lines = []string{fmt.Sprintf("%s has been stuck for %s.", what, Duration(alert.At.Sub(alert.Since)))}
	default:
		return nil
	}
	told := map[events.Reason]bool{}
	for _, blocker := range alert.Blockers[:min(len(alert.Blockers), chatItems)] {
		lines = append(lines, fmt.Sprintf("• %s: %s", strings.TrimSpace(blocker.Workload+" "+string(blocker.Reason)), blocker.Message))
		if way := alert.WaysOut[blocker.Reason]; way != "" && !told[blocker.Reason] {
			lines = append(lines, "   Way out: "+way)
		}
		told[blocker.Reason] = true
	}
	return append(lines, andMore(len(alert.Blockers))+"See: "+more)
}

func rollChat(status projectors.RollStatus) []string {
	if status.State == events.RollRunning || status.State == events.RollPaused {
		return nil
	}
	heading := fmt.Sprintf("The roll %s in %s has ended as %s, with %d of %d done.", withName(status.ID, status.Name), status.Cluster, status.State, status.Done, status.Total)
	lines := []string{strings.TrimSpace(heading + " " + status.Reason)}
	var troubled []string
	for _, target := range status.Targets {
		switch {
		case target.Error != "":
			troubled = append(troubled, "• "+Target(target.Target)+": "+target.Error)
		case target.Closed && status.State != events.RollComplete:
			troubled = append(troubled, "• "+Target(target.Target)+" is left closed")
		}
	}
	lines = append(lines, troubled[:min(len(troubled), chatItems)]...)
	return append(lines, andMore(len(troubled))+"See: allclear roll status "+status.ID)
}

func harmChat(verdict events.Verdict) []string {
	if !verdict.State.Ended() || len(verdict.Harm) == 0 {
		return nil
	}
	lines := []string{fmt.Sprintf("The drain of %s in %s has ended as %s, and did harm.", Target(verdict.Target), verdict.Cluster, verdict.State)}
	for _, harm := range verdict.Harm[:min(len(verdict.Harm), chatItems)] {
		lines = append(lines, "• "+harm.Workload+" "+harm.Message, "   Next time: "+harmRemedies[harm.Kind])
	}
	return append(lines, andMore(max(verdict.Counts.Harm, len(verdict.Harm)))+"See: allclear history "+verdict.ID)
}

var harmRemedies = map[events.HarmKind]string{
	events.HarmKilled:         "give it a longer grace period, or have it stop on SIGTERM.",
	events.HarmJobCutOff:      "drain with --gentle or under the guard, which let it finish.",
	events.HarmNoReadyReplica: "run a second replica, or drain with --gentle or under the guard.",
	events.HarmGuardGaveWay:   "mend that cause, or raise --guard-patience.",
}

func andMore(count int) string {
	if count <= chatItems {
		return ""
	}
	return fmt.Sprintf("And %d more. ", count-chatItems)
}

func withName(id, name string) string {
	if name == "" {
		return id
	}
	return id + " (" + name + ")"
}
