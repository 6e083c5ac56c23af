// Package projectors folds a drain's log into read models: announcements, status and timelines.
// It does no I/O, so each model can be rebuilt from the log.
package projectors

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

const (
	maxListed       = 250
	maxSummaryBytes = 512 << 10 // half of NATS's limit, which leaves room for headers
)

// Announcement is the message that tells subscribers of a change of state.
type Announcement struct {
	Subject string
	// ID is the same whenever one change is announced again.
	ID string
	// Headers are the CloudEvents attributes.
	Headers map[string]string
	Body    []byte
}

// Announce returns the announcement of the decision that is event n of the drain's log.
func Announce(verdict events.Verdict, n int) (Announcement, error) {
	body, err := Summary(verdict)
	id := fmt.Sprintf("%s-%d", verdict.ID, n)
	return Announcement{Subject: verdict.Subject, ID: id, Body: body, Headers: map[string]string{
		"ce-specversion": "1.0",
		"ce-id":          id,
		"ce-type":        "io.allclear.drain." + string(verdict.State),
		"ce-source":      "/allclear/" + events.Token(verdict.Cluster),
		"ce-subject":     verdict.Subject,
		"ce-time":        verdict.UpdatedAt.Format(time.RFC3339Nano),
		"content-type":   "application/json",
	}}, err
}

// Summary returns the verdict's JSON, with its lists cut to fit one message. Workloads that are
// unproven or were killed are kept first.
func Summary(verdict events.Verdict) ([]byte, error) {
	for limit := maxListed; ; limit /= 2 {
		if len(verdict.Workloads) > limit {
			verdict.Workloads = slices.Clone(verdict.Workloads)
			slices.SortStableFunc(verdict.Workloads, func(a, b events.WorkloadVerdict) int {
				return cmp.Compare(dullness(a), dullness(b))
			})
			verdict.Workloads, verdict.Truncated = verdict.Workloads[:limit], true
		}
		if len(verdict.Blockers) > limit {
			verdict.Blockers, verdict.Truncated = verdict.Blockers[:limit], true
		}
		body, err := json.Marshal(verdict)
		if err != nil || len(body) <= maxSummaryBytes || limit == 0 {
			return body, err
		}
	}
}

func dullness(w events.WorkloadVerdict) int {
	switch {
	case w.Status != events.Stopped && w.Status != events.Ignored:
		return 0
	case w.WasKilled() || w.Status == events.Stopped && w.Evidence != events.Confirmed:
		return 1
	}
	return 2
}
