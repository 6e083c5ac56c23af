package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/wire"
)

// filter is a condition on the table drains. Users' text reaches SQL only as its arguments.
type filter struct {
	clauses []string
	args    []any
}

func (f *filter) add(applies bool, clause string, args ...any) {
	if applies {
		f.clauses, f.args = append(f.clauses, clause), append(f.args, args...)
	}
}

func (f *filter) String() string {
	return strings.Join(append([]string{"true"}, f.clauses...), " AND ")
}

func filterFor(q wire.Query) *filter {
	f, target := &filter{}, q.Target
	f.add(!q.Since.IsZero(), "(ended_at IS NULL OR ended_at >= ?)", q.Since.UnixMilli())
	f.add(!q.Until.IsZero(), "started_at <= ?", q.Until.UnixMilli())
	f.add(q.Cluster != "", "cluster = ?", q.Cluster)
	f.add(target.Kind != "", "kind = ?", string(target.Kind))
	f.add(target.Namespace != "", "drains.namespace = ?", target.Namespace)
	f.add(target.Name != "", "(drains.name = ? OR alias = ?)", target.Name, target.Name)
	f.add(q.Search != "", "(instr(drains.name, ?) OR instr(alias, ?) OR instr(id, ?))", q.Search, q.Search, q.Search)
	f.add(q.Killed, "drains.killed > 0")
	f.add(q.Evidence != "", "drains.evidence = ?", string(q.Evidence))
	f.add(q.By != "", "(instr(requested_by, ?) OR tool = ?)", q.By, q.By)
	f.add(q.Batch != "", "batch = ?", q.Batch)
	f.add(q.Before != "", "seq < (SELECT seq FROM drains WHERE id = ?)", q.Before)
	var states []any
	for _, state := range q.States {
		states = append(states, string(state))
	}
	f.add(len(states) > 0, "state IN (?"+strings.Repeat(",?", max(len(states)-1, 0))+")", states...)
	if strings.ContainsAny(q.Blocker, "/-.") { // no reason has these, so it is a budget, a volume or a node
		f.add(true, "seq IN (SELECT drain FROM holds WHERE subject = ? AND subject <> '')", q.Blocker)
	} else {
		f.add(q.Blocker != "", "seq IN (SELECT drain FROM holds WHERE reason = ?)", q.Blocker)
	}
	if q.Workload != "" {
		inner := &filter{}
		namespace, name, qualified := strings.Cut(q.Workload, "/")
		if !qualified {
			name = namespace
		}
		prefix, open := strings.CutSuffix(name, "*")
		inner.add(qualified, "namespace = ?", namespace)
		inner.add(!open, "name = ?", name)
		inner.add(open, "name >= ? AND name < ?", prefix, prefix+"\U0010FFFF")
		f.add(true, "seq IN (SELECT drain FROM workloads WHERE "+inner.String()+")", inner.args...)
	}
	return f
}

// Find implements wire.Auditor.
func (a *Audit) Find(ctx context.Context, q wire.Query) (ids []string, err error) {
	f := filterFor(q)
	limit := min(cmp.Or(max(q.Limit, 0), wire.MaxPage), wire.MaxPage)
	err = a.use(ctx, func() (err error) {
		ids, err = column[string](ctx, a.db, "SELECT id FROM drains WHERE "+f.String()+" ORDER BY seq DESC LIMIT ?", append(f.args, limit)...)
		return err
	})
	return ids, err
}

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
	err := each(ctx, a.db, "SELECT seq, state, draining_ms, waiting_ms, early_ms, killed, slowest, slowest_ms FROM drains WHERE "+f.String(), f.args,
		func(rows *sql.Rows) error {
			var seq, inDraining, inWaiting, tooEarly, waited int64
			var state, family string
			var killed int
			err := rows.Scan(&seq, &state, &inDraining, &inWaiting, &tooEarly, &killed, &family, &waited)
			chosen[seq], report.Killed = true, report.Killed+killed
			report.Outcomes[events.State(state)]++
			draining, waiting, total = append(draining, inDraining), append(waiting, inWaiting), append(total, inDraining+inWaiting)
			if slowest.add(family, waited); tooEarly > 0 {
				early = append(early, tooEarly)
			}
			return err
		})
	if err != nil {
		return report, err
	}
	report.Drains, report.Early, report.Workloads = len(total), spread("early", early), slowest.top()
	report.Steps = []wire.Spread{spread(string(events.Draining), draining), spread(string(events.Waiting), waiting), spread("total", total)}

	// Summed here, which takes a fraction of the time of a join and a sort in SQL.
	reasons, budgets, kills := costs{}, costs{}, costs{}
	sum := func(query string, add func(name, subject string, ms int64)) error {
		return each(ctx, a.db, query, nil, func(rows *sql.Rows) error {
			var drain, ms int64
			var name, subject string
			err := rows.Scan(&drain, &name, &subject, &ms)
			if chosen[drain] {
				add(name, subject, ms)
			}
			return err
		})
	}
	err = sum("SELECT drain, reason, subject, ms FROM holds", func(reason, subject string, ms int64) {
		if reasons.add(reason, ms); reason == string(events.ReasonDisruptionBudget) {
			budgets.add(subject, ms)
		}
	})
	if err == nil {
		err = sum("SELECT drain, family, '', grace_ms FROM workloads INDEXED BY workloads_killed WHERE killed", func(family, _ string, ms int64) { kills.add(family, ms) })
	}
	report.Blockers, report.Budgets, report.Kills = reasons.top(), budgets.top(), kills.top()
	return report, err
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
	slices.SortFunc(all, func(a, b wire.Cost) int { return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(a.Name, b.Name)) })
	return all[:min(len(all), 10)]
}
