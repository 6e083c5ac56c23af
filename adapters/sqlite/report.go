package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Report implements wire.Auditor.
func (a *Audit) Report(ctx context.Context, q wire.Query) (report wire.Report, err error) {
	err = a.use(ctx, func() (err error) {
		report, err = a.report(ctx, q)
		return err
	})
	return report, err
}

func (a *Audit) report(ctx context.Context, q wire.Query) (wire.Report, error) {
	report := wire.Report{Outcomes: map[events.State]int{}}
	f := filterFor(q)
	f.add(true, "ended_at IS NOT NULL")
	var draining, waiting, total, early []int64
	slowest := costs{}
	chosen := map[int64]bool{}
	err := each(ctx, a.db, "SELECT seq, state, draining_ms, waiting_ms, early_ms, slowest, slowest_ms FROM drains WHERE "+f.String(), f.args,
		func(rows *sql.Rows) error {
			var seq, inDraining, inWaiting, tooEarly, waited int64
			var state, family string
			err := rows.Scan(&seq, &state, &inDraining, &inWaiting, &tooEarly, &family, &waited)
			chosen[seq] = true
			report.Outcomes[events.State(state)]++
			draining = append(draining, inDraining)
			waiting = append(waiting, inWaiting)
			total = append(total, inDraining+inWaiting)
			if namespace := q.Target.Namespace; namespace == "" || strings.HasPrefix(family, namespace+"/") {
				slowest.add(family, waited)
			}
			if tooEarly > 0 {
				early = append(early, tooEarly)
			}
			return err
		})
	if err != nil {
		return report, err
	}
	report.Drains = len(total)
	report.Early = spread("early", early)
	report.Workloads = slowest.top()
	report.Steps = []wire.Spread{spread(string(events.Draining), draining), spread(string(events.Waiting), waiting), spread("total", total)}

	err = a.addCosts(ctx, q, chosen, &report)
	return report, err
}

// addCosts sums in Go, which takes a fraction of the time of a join and a sort in SQL.
func (a *Audit) addCosts(ctx context.Context, q wire.Query, chosen map[int64]bool, report *wire.Report) error {
	t := &tally{db: a.db, chosen: chosen, namespace: q.Target.Namespace, groups: map[string]*wire.Group{}, report: report}
	err := cmp.Or(t.holds(ctx), t.kills(ctx), t.harms(ctx), t.failedHooks(ctx))
	if err == nil && q.GroupBy == wire.ByNamespace {
		return t.namespaces(ctx)
	}
	return err
}

// tally adds to a report what the chosen drains have cost.
type tally struct {
	db     *sql.DB
	chosen map[int64]bool
	// namespace, unless empty, leaves out the rows of the others.
	namespace string
	groups    map[string]*wire.Group
	report    *wire.Report
}

type costRow struct {
	namespace, name, subject string
	ms                       int64
}

// sum takes a query that selects a drain, and then the fields of a costRow.
func (t *tally) sum(ctx context.Context, query string, add func(costRow)) error {
	return each(ctx, t.db, query, nil, func(rows *sql.Rows) error {
		var drain int64
		var r costRow
		err := rows.Scan(&drain, &r.namespace, &r.name, &r.subject, &r.ms)
		inScope := r.namespace == "" || t.namespace == "" || r.namespace == t.namespace
		if t.chosen[drain] && inScope {
			add(r)
		}
		return err
	})
}

func (t *tally) group(namespace string) *wire.Group {
	if t.groups[namespace] == nil {
		t.groups[namespace] = &wire.Group{Name: namespace}
	}
	return t.groups[namespace]
}

func (t *tally) holds(ctx context.Context) error {
	reasons := costs{}
	budgets := costs{}
	err := t.sum(ctx, "SELECT drain, '', reason, subject, ms FROM holds", func(r costRow) {
		reasons.add(r.name, r.ms)
		if r.name == string(events.ReasonDisruptionBudget) {
			budgets.add(r.subject, r.ms)
		}
	})
	t.report.Blockers = reasons.top()
	t.report.Budgets = budgets.top()
	return err
}

func (t *tally) kills(ctx context.Context) error {
	kills := costs{}
	counted := map[string]bool{} // a retry has the workloads of the try before
	err := t.sum(ctx, "SELECT drain, namespace, family, uid, grace_ms FROM workloads INDEXED BY workloads_killed WHERE killed", func(r costRow) {
		if !counted[r.subject] {
			counted[r.subject] = true
			kills.add(r.name, r.ms)
			t.report.Killed++
			t.group(r.namespace).Killed++
		}
	})
	t.report.Kills = kills.top()
	return err
}

func (t *tally) harms(ctx context.Context) error {
	harms := costs{}
	err := t.sum(ctx, "SELECT drain, namespace, kind, iif(owner = '', namespace || '/' || workload, owner), 0 FROM harms", func(r costRow) {
		harms.add(r.name+": "+r.subject, 0)
		t.report.Harm++
		t.group(r.namespace).Harm++
	})
	t.report.Harms = harms.top()
	return err
}

func (t *tally) failedHooks(ctx context.Context) error {
	return t.sum(ctx, "SELECT drain, '', '', '', 0 FROM details WHERE failed_hook <> ''", func(costRow) { t.report.FailedHooks++ })
}

// namespaces comes last, since the groups also have the kills and the harm.
func (t *tally) namespaces(ctx context.Context) error {
	err := t.sum(ctx, "SELECT drain, namespace, '', workloads, waited_ms FROM namespaces", func(r costRow) {
		workloads, _ := strconv.Atoi(r.subject)
		g := t.group(r.namespace)
		g.Drains++
		g.Workloads += workloads
		g.Waited += duration(r.ms)
	})
	for _, g := range t.groups {
		t.report.Groups = append(t.report.Groups, *g)
	}
	slices.SortFunc(t.report.Groups, func(a, b wire.Group) int { return cmp.Or(cmp.Compare(b.Waited, a.Waited), cmp.Compare(a.Name, b.Name)) })
	return err
}

func duration(ms int64) events.Duration { return events.Duration(time.Duration(ms) * time.Millisecond) }

// spread uses the nearest rank, so that each figure is one that was measured.
func spread(name string, ms []int64) wire.Spread {
	if len(ms) == 0 {
		return wire.Spread{Name: name}
	}
	slices.Sort(ms)
	rank := func(percent int) events.Duration { return duration(ms[(len(ms)*percent+99)/100-1]) }
	return wire.Spread{Name: name, Count: len(ms), Median: rank(50), P95: rank(95), Max: rank(100)}
}

type costs map[string]wire.Cost

func (c costs) add(name string, ms int64) {
	if cost := c[name]; name != "" {
		c[name] = wire.Cost{Name: name, Count: cost.Count + 1, Total: cost.Total + duration(ms)}
	}
}

func (c costs) top() []wire.Cost {
	all := make([]wire.Cost, 0, len(c))
	for _, cost := range c {
		all = append(all, cost)
	}
	slices.SortFunc(all, func(a, b wire.Cost) int {
		return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(b.Count, a.Count), cmp.Compare(a.Name, b.Name))
	})
	return all[:min(len(all), 10)]
}
