package projectors

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	maxListed       = 250
	maxSummaryBytes = 512 << 10 // half of NATS's limit, which leaves room for headers
)

// Pointer is the latest drain of a target in one real cluster.
type Pointer struct {
	ID   string      `json:"id"`
	Name string      `json:"name"`
	Site events.Site `json:"site"`
	// Sequence is that of the drain's first record.
	Sequence uint64 `json:"sequence"`
}

// Summary returns the verdict's JSON, with its lists cut to fit one message. Workloads that are
// unproven or were killed are kept first.
func Summary(verdict events.Verdict) ([]byte, error) {
	verdict.Owed = nil // it changes after the outcome, and a summary does not
	for limit := maxListed; ; limit /= 2 {
		if len(verdict.Workloads) > limit {
			verdict.Workloads = slices.Clone(verdict.Workloads)
			slices.SortStableFunc(verdict.Workloads, func(a, b events.WorkloadVerdict) int {
				return cmp.Compare(dullness(a), dullness(b))
			})
			verdict.Workloads = verdict.Workloads[:limit]
			verdict.Truncated = true
		}
		if len(verdict.Blockers) > limit {
			verdict.Blockers = verdict.Blockers[:limit]
			verdict.Truncated = true
		}
		if len(verdict.Harm) > limit {
			verdict.Harm = verdict.Harm[:limit]
			verdict.Truncated = true
		}
		body, err := json.Marshal(verdict)
		if err != nil || len(body) <= maxSummaryBytes || limit == 0 {
			return body, err
		}
	}
}

// dullness is lowest for the workloads that a reader most needs to see.
func dullness(w events.WorkloadVerdict) int {
	unconfirmed := w.Status == events.Stopped && w.Evidence != events.Confirmed
	switch {
	case w.Status != events.Stopped && w.Status != events.Ignored:
		return 0
	case w.WasKilled() || unconfirmed:
		return 1
	}
	return 2
}

// Backlog sums up the drains that are open. The zero value has none.
type Backlog struct {
	States   map[events.State]int
	Blockers map[events.Reason]int
	// Oldest is when the oldest began.
	Oldest time.Time
}

// Add counts a drain, unless it has ended.
func (b *Backlog) Add(verdict events.Verdict) {
	if verdict.ID == "" || verdict.State.Ended() {
		return
	}
	if b.States == nil {
		b.States = map[events.State]int{}
		b.Blockers = map[events.Reason]int{}
		b.Oldest = verdict.StartedAt
	}
	b.States[verdict.State]++
	if verdict.StartedAt.Before(b.Oldest) {
		b.Oldest = verdict.StartedAt
	}
	for _, blocker := range verdict.Blockers {
		b.Blockers[blocker.Reason]++
	}
}
