package sqlite

import (
	"cmp"
	"context"
	"strings"

	"github.com/allclear-io/allclear/internal/core/wire"
)

// filter is a condition on the table drains. Users' text reaches SQL only as its arguments.
type filter struct {
	clauses []string
	args    []any
}

func (f *filter) add(applies bool, clause string, args ...any) {
	if applies {
		f.clauses = append(f.clauses, clause)
		f.args = append(f.args, args...)
	}
}

func (f *filter) String() string {
	return strings.Join(append([]string{"true"}, f.clauses...), " AND ")
}

func filterFor(q wire.Query) *filter {
	f := &filter{}
	target := q.Target
	f.add(!q.Since.IsZero(), "(ended_at IS NULL OR ended_at >= ?)", q.Since.UnixMilli())
	f.add(!q.Until.IsZero(), "started_at <= ?", q.Until.UnixMilli())
	f.add(q.Cluster != "", "cluster = ?", q.Cluster)
	f.add(target.Kind != "", "kind = ?", string(target.Kind))
	f.add(target.Namespace != "", "(drains.namespace = ? OR seq IN (SELECT drain FROM namespaces WHERE namespace = ?))", target.Namespace, target.Namespace)
	f.add(target.Name != "", "(drains.name = ? OR alias = ?)", target.Name, target.Name)
	// A target is also found as it is printed.
	search := strings.ToLower(strings.TrimSpace(q.Search))
	search, _, _ = strings.Cut(search, " -")
	f.add(search != "", "instr(lower(kind || '/' || drains.name || ' ' || replace(kind, 'pods', 'node') || '/' || alias || ' ' || id), ?)", search)
	f.add(q.Killed, "drains.killed > 0")
	f.add(q.Harmed, "seq IN (SELECT drain FROM details WHERE harm > 0)")
	f.add(q.Evidence != "", "drains.evidence = ?", string(q.Evidence))
	f.add(q.By != "", "(instr(lower(requested_by || ' ' || tool), ?) OR seq IN (SELECT drain FROM details WHERE instr(lower(actor), ?)))", strings.ToLower(q.By), strings.ToLower(q.By))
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
		f.addWorkload(q.Workload)
	}
	return f
}

// addWorkload matches a workload's name or its owner's. Each way has a query of its own, so that it has an index.
func (f *filter) addWorkload(pattern string) {
	owner := withoutKind(pattern)
	ways := []*filter{workloadFilter("name", pattern), workloadFilter(ownerName, owner)}
	if !strings.Contains(owner, "*") { // the allocations of a Nomad group are named JOB.GROUP[INDEX]
		ways = append(ways, workloadFilter("name", owner+"[*"))
	}
	var queries []string
	var args []any
	for _, way := range ways {
		queries = append(queries, "SELECT drain FROM workloads WHERE "+way.String())
		args = append(args, way.args...)
	}
	f.add(true, "seq IN ("+strings.Join(queries, " UNION ALL ")+")", args...)
}

// ownerName is a workload's family without its namespace. The index workloads_owner has the same expression.
const ownerName = "substr(family, length(namespace) + 2)"

// withoutKind lets an owner be pasted as harm names it, as in "Deployment shop/web".
func withoutKind(owner string) string {
	if _, name, hasKind := strings.Cut(owner, " "); hasKind {
		return name
	}
	return owner
}

// workloadFilter is a condition on a column of the table workloads. The pattern may have a namespace, and a star at either end.
func workloadFilter(column, pattern string) *filter {
	f := &filter{}
	namespace, name, qualified := strings.Cut(pattern, "/")
	qualified = qualified && !strings.HasPrefix(pattern, "*")
	if !qualified {
		name = pattern
	}
	prefix, open := strings.CutSuffix(name, "*")
	part, anywhere := strings.CutPrefix(prefix, "*")
	f.add(qualified, "namespace = ?", namespace)
	f.add(!open && !anywhere, column+" = ?", name)
	f.add(open && !anywhere, column+" >= ? AND "+column+" < ?", prefix, prefix+"\U0010FFFF")
	f.add(anywhere, "instr(lower(namespace || '/' || "+column+"), ?)", strings.ToLower(part))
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
