package sqlite

import (
	"bytes"
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/archive"
	"github.com/allclear-io/allclear/projectors"
	"github.com/allclear-io/allclear/testharness"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, scenarios ...*testharness.Scenario) (*Audit, *testharness.Server) {
	t.Helper()
	server, err := testharness.StartServer()
	must(t, err)
	t.Cleanup(server.Close)
	conn, _, err := remote.Dial(server.URL())
	must(t, err)
	t.Cleanup(conn.Close)
	store, err := jetstream.New(conn)
	must(t, err)
	audit, err := Open(t.TempDir()+"/a file?#%.sqlite", store)
	must(t, err)
	t.Cleanup(audit.Close)
	for _, scenario := range scenarios {
		_, err := server.Play(t.Context(), scenario.Log())
		must(t, err)
	}
	return audit, server
}

func history() []*testharness.Scenario {
	return []*testharness.Scenario{
		testharness.NewScenario("node/budget", "shop/web-1").Budget("shop/web", "shop/web-1").After(38 * time.Minute).
			Asked("shop/web-1").After(2 * time.Minute).Stops("shop/web-1").Check(),
		testharness.NewScenario("node/killed", "shop/db-0").Asked("shop/db-0").After(30 * time.Second).Killed("shop/db-0").Check(),
		testharness.NewScenario("node/forced", "lab/db-0").Vanishes("lab/db-0").After(9 * time.Second).Unreachable().Attest("off").Check(),
		testharness.NewScenarioWith(events.Terms{By: "ci@runner"}, "deployment/it's", "a").Reopen(),
		testharness.NewScenario("node/open", "a"),
	}
}

func names(t *testing.T, audit *Audit, filters string) string {
	t.Helper()
	values, err := url.ParseQuery(filters)
	must(t, err)
	query, err := wire.ParseQuery(values, time.Now())
	must(t, err)
	ids, _, err := wire.FindAll(t.Context(), audit, query)
	must(t, err)
	verdicts, err := project.Status{Store: audit.store}.Verdicts(t.Context(), ids)
	must(t, err)
	var found []string
	for _, verdict := range verdicts {
		found = append(found, verdict.Target.Name)
	}
	return strings.Join(found, " ")
}

func TestFilters(t *testing.T) {
	audit, _ := open(t, history()...)
	later := url.QueryEscape(time.Now().Add(10 * time.Minute).Format(time.RFC3339))
	for filters, want := range map[string]string{
		"": "open it's forced killed budget", "limit=2": "open it's", "state=open,cancelled": "open it's",
		"since=" + later: "open budget", "until=1h": "", "cluster=other": "",
		"target=no/killed": "killed", "target=it's": "it's", "target=node/it's": "", "namespace=lab": "forced",
		"search=NODE/Kill":  "killed",
		"workload=*B-0":     "forced killed",
		"harmed=1":          "killed",
		"namespace=default": "open it's", "search=orc": "forced",
		"workload=db-0": "forced killed", "workload=lab/db-0": "forced", "workload=shop/web*": "budget", "workload=%25": "",
		"blocker=disruptionbudget": "budget", "blocker=shop/web": "budget", "killed=true": "killed",
		"evidence=attested": "forced", "by=ci": "it's", "by=' OR ''='": "", "killed=true&evidence=attested": "",
	} {
		if got := names(t, audit, filters); got != want {
			t.Errorf("%s: got %q, want %q", filters, got, want)
		}
	}
	ids, more, err := wire.FindAll(t.Context(), audit, wire.Query{Limit: 2})
	if must(t, err); !more || names(t, audit, "limit=2&before="+ids[1]) != "forced killed" {
		t.Error("the second page is wrong")
	}
}

func TestAWorkloadIsFoundByItsOwner(t *testing.T) {
	owned := func(node, namespace, name, owner string) *testharness.Scenario {
		return testharness.NewScenario("node/" + node).Observe(port.Workload(events.Workload{
			UID: name, Namespace: namespace, Name: name, Owner: owner, Host: node, Phase: events.PhaseRunning, Rev: 1,
		}))
	}
	audit, _ := open(t,
		owned("a", "default", "web-7d9f8-x2x4z", "ReplicaSet default/web-7d9f8"),
		owned("b", "shop", "web-0", "StatefulSet shop/web"),
		owned("c", "default", "web-cache-0", "StatefulSet default/web-cache"),
		owned("d", "default", "api.http[0]", "job default/api"))
	for pattern, want := range map[string]string{
		"default/web": "a", "Deployment default/web": "a", "web": "b a", "default/web*": "c a", "web-0": "b",
		"default/api": "d", "job default/api.http": "d",
		"default/we": "", "lab/web": "", "x' OR ''='": "",
	} {
		if got := names(t, audit, "workload="+url.QueryEscape(pattern)); got != want {
			t.Errorf("%s: got %q, want %q", pattern, got, want)
		}
	}
}

func TestReport(t *testing.T) {
	audit, _ := open(t, history()...)
	report, err := audit.Report(t.Context(), wire.Query{})
	must(t, err)
	got := fmt.Sprint(report.Drains, report.Steps[2], report.Workloads[0], report.Budgets, report.Kills, report.Early)
	if want := "4 {total 4 9s 40m0s 40m0s} {shop/web-1 1 40m0s} [{shop/web 1 38m0s}] [{shop/db-0 1 30s}] {early 1 9s 9s 9s}"; got != want {
		t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func TestItFollowsPruningAndRebuilding(t *testing.T) {
	audit, _ := open(t, history()...)
	count := func() int {
		ids, err := audit.Find(t.Context(), wire.Query{})
		must(t, err)
		return len(ids)
	}
	counts := []int{count()}
	_, err := archive.Prune(t.Context(), audit.store, archive.Pruning{Cluster: "default", Cutoff: time.Now().Add(10 * time.Minute)})
	must(t, err)
	counts = append(counts, count())
	_, err = audit.db.Exec("DELETE FROM drains")
	must(t, err)
	_, err = archive.Rebuild(t.Context(), audit.store, archive.Rebuilding{Folder: t.TempDir()})
	if must(t, err); !slices.Equal(append(counts, count()), []int{5, 2, 2}) {
		t.Fatalf("got %v and then %d", counts, count())
	}
}

// BenchmarkAudit queries 100,000 drains of 30 workloads each. The rows are written by the projector's
// own writer. A list is timed with reading its page of verdicts, beside a plain scan as its peer.
func BenchmarkAudit(b *testing.B) {
	const drains, page = 100_000, 100
	var workloads []string
	for i := range 30 {
		workloads = append(workloads, fmt.Sprint("shop/pod-", i))
	}
	scenario := func() *testharness.Scenario {
		return testharness.NewScenario("node/n", workloads...).After(time.Second).Budget("shop/web", workloads[0]).After(time.Minute).
			Asked(workloads...).After(time.Second).Stops(workloads...).After(time.Millisecond).Check()
	}
	audit, server := open(b)
	var stored []string
	for range page {
		verdict, err := server.Play(b.Context(), scenario().Log())
		must(b, err)
		stored = append(stored, verdict.ID)
	}
	must(b, audit.CatchUp(b.Context()))
	timeline, err := projectors.NewTimeline(scenario().Log(), time.Now())
	must(b, err)
	must(b, audit.transact(b.Context(), func(tx *sql.Tx) error {
		w, err := newWriter(tx)
		for i := 0; i < drains && err == nil; i++ {
			v := &timeline.Verdict
			v.Target.Name, v.Counts.Killed, v.Workloads[0].Killed = fmt.Sprint("node-", i%5000), 0, new(i%50 == 0)
			if v.Workloads[0].WasKilled() {
				v.Counts.Killed = 1
			}
			for k := range v.Workloads {
				v.Workloads[k].Name, v.Workloads[k].Owner = fmt.Sprintf("app%d-%d", (i+k)%500, i), fmt.Sprintf("StatefulSet shop/app%d", (i+k)%500)
			}
			err = w.replace(fmt.Sprint("d", i), uint64(1_000_000+i), 1, &projectors.AuditRow{Timeline: timeline, WaitedFor: v.Workloads[0].Owner})
		}
		return err
	}))
	for _, filters := range []string{"target=node-7", "workload=app7-*", "workload=shop/app7", "blocker=DisruptionBudget&since=7d", "blocker=shop/web", "killed=true&state=complete", "by=nobody"} {
		values, _ := url.ParseQuery(filters)
		query, err := wire.ParseQuery(values, time.Now())
		must(b, err)
		b.Run("list "+filters, func(b *testing.B) {
			for b.Loop() {
				ids, _, err := wire.FindAll(b.Context(), audit, query)
				must(b, err)
				_, err = project.Status{Store: audit.store}.Verdicts(b.Context(), stored[:len(ids)])
				must(b, err)
			}
		})
	}
	b.Run("report", func(b *testing.B) {
		for b.Loop() {
			_, err := audit.Report(b.Context(), wire.Query{})
			must(b, err)
		}
	})
	b.Run("peer: one scan of all workloads", func(b *testing.B) {
		for b.Loop() {
			_, err := column[int64](b.Context(), audit.db, "SELECT sum(grace_ms) FROM workloads")
			must(b, err)
		}
	})
}

func TestADamagedFileIsMadeAgain(t *testing.T) {
	audit, _ := open(t, history()...)
	want := names(t, audit, "workload=db-0")
	for _, offset := range []int{0, 100, 4096, 3 * 4096} {
		audit.Close()
		content, err := os.ReadFile(audit.path)
		must(t, err)
		copy(content[offset:], bytes.Repeat([]byte{0xff}, len(content)))
		must(t, os.WriteFile(audit.path, content, 0o600))

		audit, err = Open(audit.path, audit.store)
		must(t, err)
		var said bytes.Buffer
		must(t, audit.CatchUp(zerolog.New(&said).WithContext(t.Context())))
		if got := names(t, audit, "workload=db-0"); got != want || want == "" || !strings.Contains(said.String(), audit.path) {
			t.Fatalf("at %d: got %q, want %q; it said %q", offset, got, want, &said)
		}
	}
	audit.Close()
}
