//go:build unix

package hook

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/hook/report"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) string {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o755))
	return path
}

func lone(t testing.TB) PreStop {
	dir := t.TempDir()
	must(t, Install(write(t, dir+"/source", ""), dir))
	return PreStop{Dir: dir, Name: "a", Peers: []string{"a"}, JobsDir: dir + "/jobs", Proc: dir + "/proc",
		TerminationLog: write(t, dir+"/message", ""), Log: io.Discard}
}

func reported(t *testing.T, p PreStop, want ...string) {
	t.Helper()
	message, err := os.ReadFile(p.TerminationLog)
	must(t, err)
	var got []string
	for _, s := range report.Parse(string(message)) {
		got = append(got, fmt.Sprint(s.Name, " ", s.Outcome, " ", s.Detail))
	}
	slices.Sort(got)
	if !slices.EqualFunc(got, want, strings.Contains) {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestBOSHDialogue(t *testing.T) {
	path := write(t, t.TempDir()+"/drain", `#!/bin/sh
echo "$* $BOSH_JOB_STATE ${BOSH_JOB_NEXT_STATE-unset}" >>"$0.calls"
if [ "$1" = job_shutdown ]; then echo -7; else echo " 3 "; fi`)
	var pauses []time.Duration
	must(t, drainJob(t.Context(), log.New(io.Discard, "", 0), path, func(_ context.Context, d time.Duration) error {
		pauses = append(pauses, d)
		return nil
	}))
	calls, err := os.ReadFile(path + ".calls")
	must(t, err)
	want := fmt.Sprintf("job_shutdown hash_unchanged %[1]s %[1]s\njob_check_status hash_unchanged %[1]s unset\n", noDisk)
	if string(calls) != want || !slices.Equal(pauses, []time.Duration{7 * time.Second, 3 * time.Second}) {
		t.Fatalf("%s%v", calls, pauses)
	}
}

func TestEveryJobRunsWhateverTheOthersDo(t *testing.T) {
	p := lone(t)
	for path, body := range map[string]string{
		"chatty/bin/drain": "echo bye; echo 0", "exit/bin/drain": "echo 0; exit 3", "file/bin/drain": "echo bye >&2; echo 0",
		"folder/bin/drain/one": "echo 0", "folder/bin/drain/two": "", "folder/bin/drain/.hidden": "", "none/bin/run": "", "stray": "",
	} {
		write(t, filepath.Join(p.JobsDir, path), "#!/bin/sh\n"+body)
	}
	if p.Run(t.Context()) == nil {
		t.Error("no error")
	}
	reported(t, p, "chatty failed its stdout", "exit failed exit status 3", "file done", "folder/one done", "folder/two failed")
	p.Job = "file"
	must(t, p.Run(t.Context()))
	reported(t, p, "file done")
	p.Job = "misspelt"
	_ = p.Run(t.Context())
	reported(t, p, "misspelt failed")
}

func TestTimeoutCutsOff(t *testing.T) {
	for _, body := range []string{"sleep 3600", "echo 3600", "echo -1"} {
		p := lone(t)
		p.Timeout = 50 * time.Millisecond
		write(t, p.JobsDir+"/db/bin/drain", "#!/bin/sh\n"+body)
		_ = p.Run(t.Context())
		reported(t, p, "db cut-off --timeout")
	}
}

func TestScriptRunsDespiteABrokenBarrier(t *testing.T) {
	for want, breakIt := range map[string]func(*PreStop){
		"not marked":           func(p *PreStop) { p.Dir, p.Peers, p.Arrival = t.TempDir(), []string{"a", "b"}, time.Hour },
		"not shared":           func(p *PreStop) { write(t, p.Proc+"/self/mountinfo", "1 0 0:1 / / rw\n2 1 0:2 / /other rw\n") },
		"missing from --peers": func(p *PreStop) { p.Peers = nil },
		"not a container's":    func(p *PreStop) { p.Name, p.Peers = "../a", nil },
		"never arrived":        func(p *PreStop) { p.Peers = []string{"a", "b"} },
	} {
		p := lone(t)
		p.Command = []string{"true"}
		breakIt(&p)
		_ = p.Run(t.Context())
		reported(t, p, want, "true done")
	}
}

func TestBarrier(t *testing.T) {
	// Each step is something that peer b does, or "meet" for the arrival of the hook under test.
	for _, c := range []struct {
		steps       string
		early, late bool // whether b holds it before and after the time for arrivals is up
		state       peerState
	}{
		{"meet", true, false, peerAbsent},
		{"meet arrive", true, true, peerRunning},
		{"arrive meet", true, true, peerRunning},
		{"arrive done meet", true, false, peerAbsent},
		{"meet arrive done exit", false, false, "done"},
		{"meet arrive failed", false, false, "failed"},
		{"meet arrive exit", false, false, peerDied},
		{"arrive done exit meet", true, false, peerAbsent},
		{"arrive exit meet", true, false, peerAbsent},
		{"arrive done exit meet arrive", true, true, peerRunning},
		{"arrive done exit meet arrive done exit", false, false, "done"},
	} {
		t.Run(c.steps, func(t *testing.T) {
			dir := lone(t).Dir
			var b barrier
			var peer *ownStamp
			for step := range strings.FieldsSeq(c.steps) {
				var err error
				switch step {
				case "meet":
					b = newBarrier(dir, []string{"b"}, time.Hour)
				case "arrive":
					peer, err = publish(dir, "b", nil)
					file := peer.file
					t.Cleanup(func() { file.Close() })
				case "exit":
					err = peer.file.Close()
				default:
					err = peer.write(events.ScriptOutcome(step))
				}
				must(t, err)
			}
			ignore := func(string, peerState) {}
			if early, late := b.holds(time.Now(), ignore), b.holds(b.arriveBy, ignore); early != c.early || late != c.late || b.state("b", time.Now()) != c.state {
				t.Fatal(early, late, b.state("b", time.Now()))
			}
		})
	}
}

func TestSecondRunUnderOneNameWaitsForTheFirst(t *testing.T) {
	p := lone(t)
	p.Command = []string{"true"}
	first, err := publish(p.Dir, p.Name, nil)
	must(t, err)
	defer first.close()
	ended := make(chan error, 1)
	go func() { ended <- p.Run(t.Context()) }()
	select {
	case <-ended:
		t.Fatal("released while the first run's scripts still ran")
	case <-time.After(300 * time.Millisecond):
	}
	if state := readStamp(p.Dir, p.Name).state(); state != peerRunning {
		t.Errorf("peers see %s", state)
	}
	must(t, first.write(events.ScriptDone))
	<-ended
	reported(t, p, "another hook already runs", "true done")
}

func TestContainerLogInASharedPIDNamespace(t *testing.T) {
	proc := t.TempDir()
	for pid, p := range map[string]struct{ mounts, started string }{
		"self": {"ours", "9"}, "1": {"pause", "1"}, "5000007": {"sibling", "2"}, "5000090": {"ours", "3"}, "5000012": {"ours", "4"},
	} {
		write(t, filepath.Join(proc, pid, "stat"), pid+" (a) b)"+strings.Repeat(" 0", 19)+" "+p.started)
		must(t, os.Mkdir(filepath.Join(proc, pid, "ns"), 0o755))
		must(t, os.Symlink(p.mounts, filepath.Join(proc, pid, "ns", "mnt")))
	}
	if main, err := mainProcess(proc); filepath.Base(main) != "5000090" {
		t.Fatal(main, err)
	}
}

func FuzzParseAnswer(f *testing.F) {
	for _, seed := range []string{"0\n", " -5 ", "", "1 2", "1.5", "-2147483648", "9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, stdout string) {
		pause, again, err := parseAnswer(stdout)
		if err == nil && (pause < 0 || again && pause < time.Second || len(strings.Fields(stdout)) != 1) {
			t.Fatal(pause, again)
		}
	})
}

// BenchmarkRelease times the worst case: the last peer finishes just after a poll.
func BenchmarkRelease(b *testing.B) {
	dir, finished := lone(b).Dir, make(chan struct{})
	close(finished)
	var worst time.Duration
	for b.Loop() {
		peer, err := publish(dir, "b", nil)
		must(b, err)
		var ended time.Time
		newBarrier(dir, []string{"b"}, time.Hour).await(b.Context(), finished, func(_ string, state peerState) {
			if state == peerRunning {
				time.AfterFunc(time.Millisecond, func() { _ = peer.write(events.ScriptDone) })
				ended = time.Now()
			}
		})
		worst = max(worst, time.Since(ended))
		must(b, peer.file.Close())
	}
	b.ReportMetric(worst.Seconds()*1000, "worst-ms")
}

func TestALinkThatLeadsNowhereIsAScriptThatFailed(t *testing.T) {
	p := lone(t)
	write(t, p.JobsDir+"/plain/monit", "")
	write(t, p.JobsDir+"/web/monit", "")
	must(t, os.Symlink("/nowhere", p.JobsDir+"/db"))
	must(t, os.Symlink("/nowhere", p.JobsDir+"/web/bin"))
	_ = p.Run(t.Context())
	reported(t, p, "db failed", "web failed")
}

func TestARunThatWasOverBeforeThisOneArrivedDoesNotCountAtOnce(t *testing.T) {
	dir := lone(t).Dir
	liveness, err := publish(dir, "b", nil)
	must(t, err)
	defer liveness.close()
	liveness.Arrived = liveness.Arrived.Add(-3 * time.Second)
	must(t, liveness.write("done"))

	b, see := newBarrier(dir, []string{"b"}, time.Hour), func(string, peerState) {}
	if !b.holds(time.Now().Add(time.Minute), see) || b.holds(time.Now().Add(2*time.Hour), see) {
		t.Fatal("it must hold until --arrival has passed, and no longer")
	}
	deletion, err := publish(dir, "b", nil)
	must(t, err)
	defer deletion.close()
	if must(t, deletion.write("done")); b.holds(time.Now(), see) {
		t.Fatal("the deletion's own run does not count")
	}
}
