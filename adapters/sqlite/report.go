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
func (a *Audit) addCosts(ctx context.Context, q wire.Query, chosen map[int64]bool, report *wire.Report) (err error) {
	type row struct {
		namespace, name, subject string
		ms                       int64
	}
	sum := func(query string, add func(row)) {
		err = cmp.Or(err, each(ctx, a.db, query, nil, func(rows *sql.Rows) error {
			var drain int64
			var r row
			err := rows.Scan(&drain, &r.namespace, &r.name, &r.subject, &r.ms)
			if chosen[drain] && (r.namespace == "" || q.Target.Namespace == "" || r.namespace == q.Target.Namespace) {
				add(r)
			}
			return err
		}))
	}
	reasons := costs{}
	budgets := costs{}
	kills := costs{}
	harms := costs{}
	groups := map[string]*wire.Group{}
	group := func(namespace string) *wire.Group {
		groups[namespace] = cmp.Or(groups[namespace], &wire.Group{Name: namespace})
		return groups[namespace]
	}
	sum("SELECT drain, '', reason, subject, ms FROM holds", func(r row) {
		reasons.add(r.name, r.ms)
		if r.name == string(events.ReasonDisruptionBudget) {
			budgets.add(r.subject, r.ms)
		}
	})
	counted := map[string]bool{} // a retry has the workloads of the try before
	sum("SELECT drain, namespace, family, uid, grace_ms FROM workloads INDEXED BY workloads_killed WHERE killed", func(r row) {
		if !counted[r.subject] {
			counted[r.subject] = true
			kills.add(r.name, r.ms)
			report.Killed++
			group(r.namespace).Killed++
		}
	})
	sum("SELECT drain, namespace, kind, iif(owner = '', namespace || '/' || workload, owner), 0 FROM harms", func(r row) {
		harms.add(r.name+": "+r.subject, 0)
		report.Harm++
		group(r.namespace).Harm++
	})
	sum("SELECT drain, '', '', '', 0 FROM details WHERE failed_hook <> ''", func(row) { report.FailedHooks++ })
	if q.GroupBy == wire.ByNamespace {
		sum("SELECT drain, namespace, '', workloads, waited_ms FROM namespaces", func(r row) {
			g := group(r.namespace)
			workloads, _ := strconv.Atoi(r.subject)
			g.Drains = g.Drains + 1
			g.Workloads = g.Workloads + workloads
			g.Waited = g.Waited + duration(r.ms)
		})
		for _, g := range groups {
			report.Groups = append(report.Groups, *g)
		}
		slices.SortFunc(report.Groups, func(a, b wire.Group) int { return cmp.Or(cmp.Compare(b.Waited, a.Waited), cmp.Compare(a.Name, b.Name)) })
	}
	report.Blockers = reasons.top()
	report.Budgets = budgets.top()
	report.Kills = kills.top()
	report.Harms = harms.top()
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
