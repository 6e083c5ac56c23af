package fsm

import (
	"fmt"
	"strconv"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Treatment is what a drain does with a workload.
type Treatment string

// The treatments. The first three are also the values of the annotation allclear.io/drain.
const (
	Evict Treatment = "evict"
	Wait  Treatment = "wait"
	Skip  Treatment = "skip"
	// ReplaceFirst evicts it once its replacement is ready.
	ReplaceFirst Treatment = "replace-first"
)

// Preference is what a workload's marks ask of a gentle drain.
type Preference struct {
	Treatment Treatment
	// Mark is what asks, and empty for batch work that is waited for.
	Mark string
	// Until, unless zero, is when a wait ends by itself.
	Until time.Time
	// Invalid says what is wrong with one of allclear's own marks. The workload is then waited for.
	Invalid string
	Order   int
}

// PreferenceOf is the rule for "what does this pod ask for?". allclear's own marks come first. Among other
// tools' marks, one that protects comes before one that does not.
func PreferenceOf(w events.Workload) Preference {
	marks := w.Marks
	preference := Preference{Treatment: Evict, Order: marks.RuleOrder}
	says := func(treatment Treatment, key, value string) Preference {
		preference.Treatment = treatment
		preference.Mark = key + "=" + value
		return preference
	}
	if marks.Order != "" {
		var err error
		preference.Order, err = strconv.Atoi(marks.Order)
		if err != nil {
			preference.Invalid = "is not an integer"
			return says(Wait, events.MarkOrder, marks.Order)
		}
	}
	protection, _ := time.ParseDuration(marks.Karpenter)
	switch own := Treatment(marks.Drain); {
	case own == Evict || own == Wait || own == Skip:
		return says(own, events.MarkDrain, marks.Drain)
	case own != "":
		preference.Invalid = "is not evict, wait or skip"
		return says(Wait, events.MarkDrain, marks.Drain)
	case marks.RuleDrain != "":
		preference.Treatment = Treatment(marks.RuleDrain)
		preference.Mark = marks.Rule
	case marks.Karpenter == "true":
		return says(Wait, events.MarkKarpenter, marks.Karpenter)
	case marks.Autoscaler == "false" || marks.Autoscaler == "on-completion":
		return says(Wait, events.MarkAutoscaler, marks.Autoscaler)
	case marks.ClusterAPI == "wait-completed":
		return says(Wait, events.MarkClusterAPI, marks.ClusterAPI)
	case marks.ClusterAPI == "skip" && protection <= 0:
		return says(Skip, events.MarkClusterAPI, marks.ClusterAPI)
	case isBatch(w) && marks.Autoscaler != "true":
		preference.Treatment = Wait
	case protection > 0:
		if !marks.StartedAt.IsZero() {
			preference.Until = marks.StartedAt.Add(protection)
		}
		return says(Wait, events.MarkKarpenter, marks.Karpenter)
	}
	return preference
}

// waitsAt reports whether the workload is to be left running at that time.
func (p Preference) waitsAt(now time.Time) bool {
	expired := !p.Until.IsZero() && !now.Before(p.Until)
	return p.Treatment == Wait && !expired
}

// markToEvict is the way past every hold of a gentle drain's that concerns one pod.
const markToEvict = "annotate it " + events.MarkDrain + "=evict"

// asksForEviction reports whether a mark or a rule says so in as many words.
func (p Preference) asksForEviction() bool { return p.Treatment == Evict && p.Mark != "" }

// hold returns what keeps the workload from being asked to stop at that time. It has no reason if nothing does.
func (p Preference) hold(w events.Workload, now time.Time) events.Blocker {
	hold := events.Blocker{Reason: events.ReasonDoNotDisrupt, Subject: p.Mark}
	switch {
	case !p.waitsAt(now):
		return events.Blocker{}
	case p.Invalid != "":
		hold.Message = fmt.Sprintf("its mark %s %s, so it is left running; correct the mark", p.Mark, p.Invalid)
	case p.Mark == "":
		hold = events.Blocker{Reason: events.ReasonJobRunning, Subject: w.Owner, Message: explainBatch(w)}
	case !p.Until.IsZero():
		hold.Message = fmt.Sprintf("%s protects it until %s; to go sooner, remove that mark", p.Mark, p.Until.UTC().Format(time.RFC3339))
	case !isBatch(w):
		hold.Message = p.Mark + " asks to wait until it ends, which it never does by itself; have its owner stop it, remove that mark, or " + markToEvict
	default:
		hold.Message = butNote(p.Mark+" asks to wait until it ends", w.Trouble) + "; to go sooner, remove that mark or " + markToEvict
	}
	return hold
}

func explainBatch(w events.Workload) string {
	what := "is batch work"
	if w.Owner != "" {
		what = "belongs to " + w.Owner
	}
	return butNote(what+", which is left to finish", w.Trouble) + "; to cut it off, " + markToEvict
}

func butNote(message, trouble string) string {
	if trouble == "" {
		return message
	}
	return message + ", but " + trouble
}
