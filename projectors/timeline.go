package projectors

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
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

// GuardNote is something that the guard told another tool: a refusal with a new cause, a yes after one, or the release.
type GuardNote struct {
	At   time.Time `json:"at"`
	Text string    `json:"text"`
}

// Timeline says where a drain's time went.
type Timeline struct {
	Verdict events.Verdict `json:"verdict"`
	Steps   []Step         `json:"steps"`
	// Holds has the longest first.
	Holds []Hold      `json:"holds"`
	Hooks []Note      `json:"hooks"`
	Guard []GuardNote `json:"guard,omitempty"`
	// ReportedEarly is what Early returns, and Disks tell of each disk that was copied away.
	ReportedEarly events.Duration `json:"reportedEarly,omitempty"`
	Disks         []Disk          `json:"disks,omitempty"`
}

// NewTimeline folds a log. For a drain that is still open, time runs up to now.
func NewTimeline(log []events.Event, now time.Time) (Timeline, error) {
	b := timelineBuilder{
		Timeline:   Timeline{Steps: []Step{}, Holds: []Hold{}, Hooks: []Note{}},
		holdOf:     map[fsm.Cause]int{},
		copiedTo:   map[string]string{},
		refusedFor: map[string]events.Reason{},
	}
	for i := range log {
		event := &log[i]
		if err := b.drain.Apply(event); err != nil {
			return Timeline{}, fmt.Errorf("event %d: %w", i+1, err)
		}
		if event.Type == events.TypeHook {
			b.Hooks = append(b.Hooks, Note{event.At, *event.Hook})
		}
		b.noteCopies(event)
		b.noteGuard(event)
		untilNext := Span{From: event.At, To: now}
		if i+1 < len(log) {
			untilNext.To = log[i+1].At
		}
		b.spend(untilNext)
	}
	return b.finish(), nil
}

// timelineBuilder is a timeline as far as its drain has been folded.
type timelineBuilder struct {
	Timeline
	drain fsm.Drain
	// holdOf has each cause's index in Holds, and copiedTo the machine that each workload's disk goes to.
	holdOf   map[fsm.Cause]int
	copiedTo map[string]string
	// refusedFor has the reason of the guard's latest refusal, by UID.
	refusedFor map[string]events.Reason
	unguarded  bool
}

func (b *timelineBuilder) noteGuard(event *events.Event) {
	note := func(text string) { b.Guard = append(b.Guard, GuardNote{event.At, text}) }
	if event.Release {
		note("let the tool go on")
	}
	if event.Target != nil && event.Target.Unguarded != b.unguarded {
		b.unguarded = event.Target.Unguarded
		if b.unguarded {
			note("was switched off, by the annotation " + events.MarkGuard)
		}
	}
	eviction := event.Eviction
	if eviction == nil {
		return
	}
	earlier := b.refusedFor[eviction.UID]
	delete(b.refusedFor, eviction.UID)
	cause := strings.TrimPrefix(eviction.Cause.Workload+": "+eviction.Cause.Message, ": ")
	switch eviction.Answer {
	case events.Refused:
		b.refusedFor[eviction.UID] = eviction.Cause.Reason
		if earlier == eviction.Cause.Reason {
			return
		}
		if eviction.OfGuard {
			note("held the tool: " + cause)
		} else {
			note("refused: " + cause)
		}
	case events.GaveWay:
		note("gave way: " + cause)
	case events.Allowed:
		if earlier != "" && !eviction.OfGuard {
			note("allowed: " + eviction.Workload)
		}
	}
}

func (b *timelineBuilder) noteCopies(event *events.Event) {
	if w := event.Workload; w != nil && w.Copy != nil {
		b.copiedTo[w.Namespace+"/"+w.Name] = w.Copy.To
		return
	}
	if event.Check == nil || event.Check.Gates != nil {
		return
	}
	for _, hold := range event.Check.Holds { // the first release logged holds, and no facts
		if hold.Reason == events.ReasonDataMigrating {
			b.copiedTo[hold.Workload] = hold.Subject
		}
	}
}

// spend counts the span towards the drain's state, and towards each cause that holds it.
func (b *timelineBuilder) spend(span Span) {
	state := b.drain.State()
	if state.Ended() || !span.To.After(span.From) {
		return
	}
	if last := len(b.Steps) - 1; last >= 0 && b.Steps[last].State == state {
		b.Steps[last].To = span.To
	} else {
		b.Steps = append(b.Steps, Step{state, span})
	}
	for _, cause := range b.drain.Causes() {
		if _, known := b.holdOf[cause]; !known {
			b.holdOf[cause] = len(b.Holds)
			b.Holds = append(b.Holds, Hold{Reason: cause.Reason, Subject: cause.Subject})
		}
		b.Holds[b.holdOf[cause]].extend(span)
	}
}

func (b *timelineBuilder) finish() Timeline {
	slices.SortStableFunc(b.Holds, func(x, y Hold) int { return cmp.Compare(y.Total, x.Total) })
	b.Verdict = b.drain.Verdict()
	b.ReportedEarly = events.Duration(b.Early())
	if b.Verdict.State != events.Complete || b.Verdict.Policy.SkipData {
		return b.Timeline
	}
	for _, w := range b.Verdict.Workloads {
		name := w.Namespace + "/" + w.Name
		if to := b.copiedTo[name]; to != "" {
			b.Disks = append(b.Disks, Disk{name, to})
		}
	}
	return b.Timeline
}

func (h *Hold) extend(span Span) {
	h.Total += events.Duration(span.To.Sub(span.From))
	if last := len(h.Spans) - 1; last >= 0 && h.Spans[last].To.Equal(span.From) {
		h.Spans[last].To = span.To
	} else {
		h.Spans = append(h.Spans, span)
	}
}
