package fsm

import (
	"strings"

	"github.com/allclear-io/allclear/events"
)

// Cause is a blocker without its workload and its prose.
type Cause struct {
	Reason  events.Reason
	Subject string
}

// blocker is one thing that keeps a condition from holding.
type blocker struct {
	Cause
	// workload is "namespace/name", where it concerns one.
	workload string
	explanation
	// member, if set, stands in for the two above. A drain may have 150,000, and most callers want only the cause.
	member *member
}

// explanation is what a person is told of a blocker.
type explanation struct {
	what string
	// byAttesting is the way out that only an open drain takes.
	byAttesting string
}

// blockedBy returns a list of one blocker that concerns no single workload.
func blockedBy(reason events.Reason, subject, what string) []blocker {
	return blockedUntilAttested(reason, subject, what, "")
}

func blockedUntilAttested(reason events.Reason, subject, what, byAttesting string) []blocker {
	return []blocker{{Cause: Cause{reason, subject}, explanation: explanation{what, byAttesting}}}
}

// concerning names the blockers' workload.
func concerning(workload string, blockers []blocker) []blocker {
	for i := range blockers {
		blockers[i].workload = workload
	}
	return blockers
}

// reported takes a blocker that has its words already.
func reported(b events.Blocker) blocker {
	return blocker{Cause: Cause{b.Reason, b.Subject}, workload: b.Workload, explanation: explanation{what: b.Message}}
}

// worded returns the blockers as a verdict shows them.
func (d *Drain) worded(blockers []blocker) []events.Blocker {
	worded := make([]events.Blocker, len(blockers))
	for i, b := range blockers {
		if b.member != nil {
			b.workload = b.member.label()
			b.explanation = d.explain(b.member, b.Reason)
		}
		wayOut := b.byAttesting
		if wayOut != "" && d.State().Ended() {
			wayOut = "this drain has ended, and a new drain or wait gives the ways out"
		}
		worded[i] = events.Blocker{Reason: b.Reason, Subject: b.Subject, Workload: b.workload, Message: withNote(b.what, wayOut)}
	}
	return worded
}

func withNote(message, note string) string {
	if note == "" {
		return message
	}
	return message + "; " + note
}

// quoted keeps a cluster's text as text in a command that someone may paste into a shell.
func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }
