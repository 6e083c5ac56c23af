package archive

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/rs/zerolog"

	"github.com/allclear-io/allclear/adapters/jetstream"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/drivers/project"
	"github.com/allclear-io/allclear/internal/service/remote"
	"github.com/allclear-io/allclear/internal/store/embedded"
	"github.com/allclear-io/allclear/testharness"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// stored is a data folder that is open.
type stored struct {
	Store *jetstream.Store
	t     *testing.T
	close func()
}

func tryOpen(t *testing.T, path string) (stored, error) {
	folder, err := embedded.Open(path, zerolog.Nop())
	must(t, err)
	t.Cleanup(folder.Close)
	conn, err := folder.Connect(remote.Options()...)
	if err != nil {
		return stored{}, err
	}
	t.Cleanup(conn.Close)
	store, err := jetstream.New(conn)
	must(t, err)
	return stored{store, t, func() { conn.Close(); folder.Close() }}, store.Prepare(t.Context(), 1)
}

func open(t *testing.T, path string) stored {
	t.Helper()
	s, err := tryOpen(t, path)
	must(t, err)
	return s
}

// play stores a drain as an engine would, and returns its verdict.
func (s stored) play(scenario *testharness.Scenario) events.Verdict {
	s.t.Helper()
	ctx, log := s.t.Context(), scenario.Log()
	verdict, err := project.Publisher{Store: s.Store}.Play(ctx, log, func(*journal.Journal, events.Event) {})
	if must(s.t, err); verdict.State.Ended() {
		must(s.t, s.Store.Retire(ctx, *log[0].Opened, 1))
	} else {
		must(s.t, s.Store.Claim(ctx, *log[0].Opened))
	}
	return verdict
}

var acting = events.Terms{Policy: events.Policy{Act: true}}

// fill stores drains of each ending, and one that is open.
func (s stored) fill() (verdicts []events.Verdict) {
	for i := range 3 {
		verdicts = append(verdicts,
			s.play(testharness.NewScenario(fmt.Sprint("node/done-", i), "shop/a", "shop/b").Asked("shop/a", "shop/b").After(time.Second).Stops("shop/a", "shop/b").Check()),
			s.play(testharness.NewScenarioWith(acting, fmt.Sprint("node/off-", i), "shop/c").After(time.Second).Reopen()))
	}
	return append(verdicts, s.play(testharness.NewScenarioWith(acting, "node/open", "shop/d", "shop/e").After(time.Second).Vanishes("shop/d")))
}

func (s stored) backup() ([]byte, Findings) {
	s.t.Helper()
	var backup bytes.Buffer
	findings, err := Backup(s.t.Context(), s.Store, &backup)
	must(s.t, err)
	return backup.Bytes(), findings
}

func (s stored) rebuild(backup []byte, acceptedBy string) Rebuilt {
	s.t.Helper()
	rebuilt, err := Rebuild(s.t.Context(), s.Store, Rebuilding{Backup: bytes.NewReader(backup), Folder: s.t.TempDir(), AcceptedBy: acceptedBy})
	must(s.t, err)
	return rebuilt
}

func (s stored) faults() []Fault {
	s.t.Helper()
	findings, err := Verify(s.t.Context(), s.Store, nil)
	must(s.t, err)
	return findings.Faults
}

func (s stored) verdict(id string) (events.Verdict, error) {
	j, err := journal.Load(s.t.Context(), s.Store, id)
	if err != nil {
		return events.Verdict{}, err
	}
	return j.Drain.Verdict(), nil
}

// flipIn changes one bit of the log's block, in the last place that has the text.
func flipIn(t *testing.T, path, text string) {
	t.Helper()
	blocks, err := filepath.Glob(path + "/jetstream/*/streams/ALLCLEAR_LOG/msgs/*.blk")
	must(t, err)
	block, err := os.ReadFile(blocks[0])
	must(t, err)
	block[bytes.LastIndex(block, []byte(text))] ^= 1
	must(t, os.WriteFile(blocks[0], block, 0o600))
}
