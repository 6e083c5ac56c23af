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

// Wish is what a workload's marks ask of a gentle drain.
type Wish struct {
	Treatment Treatment
	// Mark is what asks, and empty for batch work that is waited for.
	Mark string
	// Until, unless zero, is when a wait ends by itself.
	Until time.Time
	// Invalid says what is wrong with one of allclear's own marks. The workload is then waited for.
	Invalid string
	Order   int
}

// WishOf is the rule for "what does this pod ask for?". allclear's own marks come first. Among other
// tools' marks, one that protects comes before one that does not.
func WishOf(w events.Workload) Wish {
	marks := w.Marks
	wish := Wish{Treatment: Evict, Order: marks.RuleOrder}
	says := func(treatment Treatment, key, value string) Wish {
		wish.Treatment = treatment
		wish.Mark = key + "=" + value
		return wish
	}
	if marks.Order != "" {
		var err error
		wish.Order, err = strconv.Atoi(marks.Order)
		if err != nil {
			wish.Invalid = "is not an integer"
			return says(Wait, events.MarkOrder, marks.Order)
		}
	}
	protection, _ := time.ParseDuration(marks.Karpenter)
	switch own := Treatment(marks.Drain); {
	case own == Evict || own == Wait || own == Skip:
		return says(own, events.MarkDrain, marks.Drain)
	case own != "":
		wish.Invalid = "is not evict, wait or skip"
		return says(Wait, events.MarkDrain, marks.Drain)
	case marks.RuleDrain != "":
		wish.Treatment = Treatment(marks.RuleDrain)
		wish.Mark = marks.Rule
	case marks.Karpenter == "true":
		return says(Wait, events.MarkKarpenter, marks.Karpenter)
	case marks.Autoscaler == "false" || marks.Autoscaler == "on-completion":
		return says(Wait, events.MarkAutoscaler, marks.Autoscaler)
	case marks.ClusterAPI == "wait-completed":
		return says(Wait, events.MarkClusterAPI, marks.ClusterAPI)
	case marks.ClusterAPI == "skip" && protection <= 0:
		return says(Skip, events.MarkClusterAPI, marks.ClusterAPI)
	case isBatch(w) && marks.Autoscaler != "true":
		wish.Treatment = Wait
	case protection > 0:
		if !marks.StartedAt.IsZero() {
			wish.Until = marks.StartedAt.Add(protection)
		}
		return says(Wait, events.MarkKarpenter, marks.Karpenter)
	}
	return wish
}

// hold returns what keeps the workload from being asked to stop at that time. It has no reason if nothing does.
func (w Wish) hold(owner string, now time.Time) events.Blocker {
	hold := events.Blocker{Reason: events.ReasonDoNotDisrupt, Subject: w.Mark}
	const override = "annotate it " + events.MarkDrain + "=evict"
	switch {
	case w.Treatment != Wait, !w.Until.IsZero() && !now.Before(w.Until):
		return events.Blocker{}
	case w.Invalid != "":
		hold.Message = fmt.Sprintf("its mark %s %s, so it is left running; correct the mark", w.Mark, w.Invalid)
	case w.Mark == "" && owner == "":
		hold = events.Blocker{Reason: events.ReasonJobRunning, Message: "is batch work, which is left to finish; to cut it off, " + override}
	case w.Mark == "":
		hold = events.Blocker{Reason: events.ReasonJobRunning, Subject: owner,
			Message: "belongs to " + owner + ", which is left to finish; to cut it off, " + override}
	case !w.Until.IsZero():
		hold.Message = fmt.Sprintf("%s protects it until %s; to go sooner, remove that mark", w.Mark, w.Until.UTC().Format(time.RFC3339))
	default:
		hold.Message = w.Mark + " asks to wait until it ends; to go sooner, remove that mark or " + override
	}
	return hold
}
