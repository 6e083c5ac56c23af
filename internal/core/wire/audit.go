package wire

import (
	"context"
	"time"

	"github.com/allclear-io/allclear/events"
)

// MaxPage is the most drains that one query returns.
const MaxPage = 1000

// Auditor answers questions about past drains.
type Auditor interface {
	// Find returns the IDs of matching drains, newest first.
	Find(ctx context.Context, query Query) ([]string, error)
	// Report sums up the matching drains that have ended.
	Report(ctx context.Context, query Query) (Report, error)
}

// Query selects drains. Each field that is set must match.
type Query struct {
	// Since and Until bound the time at which a drain was open.
	Since   time.Time      `json:"since,omitzero"`
	Until   time.Time      `json:"until,omitzero"`
	Cluster string         `json:"cluster,omitempty"`
	States  []events.State `json:"states,omitempty"`
	Target  events.Target  `json:"target,omitzero"`
	// Search is part of a target's name or a drain's ID.
	Search string `json:"search,omitempty"`
	// Workload is NAME or NAMESPACE/NAME of a workload or its owner, and may end in *. With a * at its start it is any part of that.
	Workload string          `json:"workload,omitempty"`
	Blocker  string          `json:"blocker,omitempty"`
	Killed   bool            `json:"killed,omitempty"`
	Harmed   bool            `json:"harmed,omitempty"`
	Evidence events.Evidence `json:"evidence,omitempty"`
	// GroupBy adds groups to a report.
	GroupBy Grouping `json:"groupBy,omitempty"`
	// By is part of the name of who asked, or the tool.
	By    string `json:"by,omitempty"`
	Batch string `json:"batch,omitempty"`
	// Before is the last ID of the previous page.
	Before string `json:"before,omitempty"`
	Limit  int    `json:"limit,omitempty"`
}

// Grouping is what a report is grouped by.
type Grouping string

// ByNamespace answers "which team".
const ByNamespace Grouping = "namespace"

// Report sums up drains that have ended.
type Report struct {
	Drains   int                  `json:"drains"`
	Outcomes map[events.State]int `json:"outcomes"`
	// Steps has draining, waiting and the total.
	Steps []Spread `json:"steps"`
	// Workloads charges each drain to the workload that it waited for longest.
	Workloads []Cost `json:"workloads"`
	Budgets   []Cost `json:"budgets"`
	Blockers  []Cost `json:"blockers"`
	Killed    int    `json:"killed"`
	// Kills has the grace periods that ran out as its time.
	Kills []Cost `json:"kills"`
	// Early is over the complete drains that the orchestrator called done too soon.
	Early Spread `json:"early"`
	// Harm counts all of it, and Harms has the commonest, by kind and owner.
	Harm  int    `json:"harm"`
	Harms []Cost `json:"harms"`
	// FailedHooks counts the complete drains after which a step failed.
	FailedHooks int     `json:"failedHooks"`
	Groups      []Group `json:"groups,omitempty"`
}

// Group is one namespace's part in the drains.
type Group struct {
	Name      string `json:"name"`
	Drains    int    `json:"drains"`
	Workloads int    `json:"workloads"`
	Killed    int    `json:"killed"`
	Harm      int    `json:"harm"`
	// Waited sums, over the drains, the wait for its slowest workload.
	Waited events.Duration `json:"waited"`
}

// Spread describes a set of durations.
type Spread struct {
	Name   string          `json:"name"`
	Count  int             `json:"count"`
	Median events.Duration `json:"median"`
	P95    events.Duration `json:"p95"`
	Max    events.Duration `json:"max"`
}

// Cost is the time that something took, and how often.
type Cost struct {
	Name  string          `json:"name"`
	Count int             `json:"count"`
	Total events.Duration `json:"total"`
}

// FindAll pages up to the query's limit, or with none to the end, and reports whether there are more.
func FindAll(ctx context.Context, auditor Auditor, query Query) (ids []string, more bool, err error) {
	wanted := query.Limit
	for {
		query.Limit = MaxPage
		if wanted > 0 {
			query.Limit = min(wanted-len(ids)+1, MaxPage) // the extra one shows that there are more
		}
		page, err := auditor.Find(ctx, query)
		ids = append(ids, page...)
		if wanted > 0 && len(ids) > wanted {
			return ids[:wanted], true, nil
		}
		if err != nil || len(page) < query.Limit {
			return ids, false, err
		}
		query.Before = ids[len(ids)-1]
	}
}
