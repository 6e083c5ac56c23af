package projectors

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Span is a stretch of a drain's time.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// Step is a stretch that a drain spent in one state.
type Step struct {
	State events.State `json:"state"`
	Span
}

// Hold is the time that one cause held a drain. Holds overlap, and together cover the whole drain.
type Hold struct {
	Reason  events.Reason   `json:"reason"`
	Subject string          `json:"subject,omitempty"`
	Total   events.Duration `json:"total"`
	Spans   []Span          `json:"spans"`
}

// Note is a hook's outcome, with its time.
type Note struct {
	At time.Time `json:"at"`
	events.Hook
}

// Disk is a workload's disk that was copied to its replacement's machine.
type Disk struct {
	Workload string `json:"workload"`
	To       string `json:"to"`
}

// Timeline says where a drain's time went.
type Timeline struct {
	Verdict events.Verdict `json:"verdict"`
	Steps   []Step         `json:"steps"`
	// Holds has the longest first.
	Holds []Hold `json:"holds"`
	Hooks []Note `json:"hooks"`
	// ReportedEarly is what Early returns, and Disks tell of each disk that was copied away.
	ReportedEarly events.Duration `json:"reportedEarly,omitempty"`
	Disks         []Disk          `json:"disks,omitempty"`
}

// NewTimeline folds a log. For a drain that is still open, time runs up to now.
func NewTimeline(log []events.Event, now time.Time) (Timeline, error) {
	timeline := Timeline{Steps: []Step{}, Holds: []Hold{}, Hooks: []Note{}}
	var drain fsm.Drain
	copiedTo := map[string]string{} // by workload
	holds := map[fsm.Cause]int{}    // index in timeline.Holds
	for i := range log {
		event := &log[i]
		if err := drain.Apply(event); err != nil {
			return Timeline{}, fmt.Errorf("event %d: %w", i+1, err)
		}
		if event.Type == events.TypeHook {
			timeline.Hooks = append(timeline.Hooks, Note{event.At, *event.Hook})
		}
		if w := event.Workload; w != nil && w.Copy != nil {
			copiedTo[w.Namespace+"/"+w.Name] = w.Copy.To
		} else if event.Check != nil && event.Check.Gates == nil { // the first release logged holds, and no facts
			for _, hold := range event.Check.Holds {
				if hold.Reason == events.ReasonDataMigrating {
					copiedTo[hold.Workload] = hold.Subject
				}
			}
		}
		span := Span{From: event.At, To: now}
		if i+1 < len(log) {
			span.To = log[i+1].At
		}
		if drain.State().Ended() || !span.To.After(span.From) {
			continue
		}
		if last := len(timeline.Steps) - 1; last >= 0 && timeline.Steps[last].State == drain.State() {
			timeline.Steps[last].To = span.To
		} else {
			timeline.Steps = append(timeline.Steps, Step{drain.State(), span})
		}
		for _, cause := range drain.Causes() {
			if _, known := holds[cause]; !known {
				holds[cause] = len(timeline.Holds)
				timeline.Holds = append(timeline.Holds, Hold{Reason: cause.Reason, Subject: cause.Subject})
			}
			timeline.Holds[holds[cause]].extend(span)
		}
	}
	slices.SortStableFunc(timeline.Holds, func(a, b Hold) int { return cmp.Compare(b.Total, a.Total) })
	timeline.Verdict = drain.Verdict()
	timeline.ReportedEarly = events.Duration(timeline.Early())
	for _, w := range timeline.Verdict.Workloads {
		if to := copiedTo[w.Namespace+"/"+w.Name]; to != "" && drain.State() == events.Complete && !timeline.Verdict.Policy.SkipData {
			timeline.Disks = append(timeline.Disks, Disk{w.Namespace + "/" + w.Name, to})
		}
	}
	return timeline, nil
}

func (h *Hold) extend(span Span) {
	h.Total += events.Duration(span.To.Sub(span.From))
	if last := len(h.Spans) - 1; last >= 0 && h.Spans[last].To.Equal(span.From) {
		h.Spans[last].To = span.To
	} else {
		h.Spans = append(h.Spans, span)
	}
}
