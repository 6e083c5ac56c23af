package archive

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/testharness"
)

// damage harms one file of the folder, most often the log's block, and says how.
func damage(t *testing.T, path string, random *rand.Rand) string {
	var files, indexes []string
	must(t, filepath.WalkDir(path+"/jetstream", func(file string, entry fs.DirEntry, err error) error {
		if info, _ := os.Stat(file); err == nil && !entry.IsDir() && info.Size() > 0 {
			weight := 1
			if strings.HasSuffix(file, ".blk") {
				if weight = 4; strings.Contains(file, "ALLCLEAR_LOG") {
					weight = 30
				}
			} else if strings.HasSuffix(file, "index.db") {
				indexes = append(indexes, file)
			}
			files = append(files, slices.Repeat([]string{file}, weight)...)
		}
		return err
	}))
	file := files[random.IntN(len(files))]
	content, err := os.ReadFile(file)
	must(t, err)
	offset, how := random.IntN(len(content)), "delete"
	switch n := random.IntN(10); {
	case n < 6:
		how, content[offset] = "flip", content[offset]^1<<random.IntN(8)
		must(t, os.WriteFile(file, content, 0o600))
	case n < 9:
		how = "cut"
		must(t, os.Truncate(file, int64(offset)))
	default:
		must(t, os.Remove(file))
	}
	if random.IntN(4) == 0 { // as after a crash
		for _, index := range indexes {
			_ = os.Remove(index)
		}
		how += ", with no index,"
	}
	return fmt.Sprint(how, " ", strings.TrimPrefix(file, path), " at ", offset)
}

// ALLCLEAR_DAMAGES sets the number of seeds.
func TestDamageChangesNoVerdictSilently(t *testing.T) {
	whole := t.TempDir()
	s := open(t, whole)
	want := s.fill()
	good, _ := s.backup()
	s.close()
	seeds, _ := strconv.Atoi(os.Getenv("ALLCLEAR_DAMAGES"))
	for seed := range cmp.Or(seeds, 16) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			path := t.TempDir()
			must(t, os.CopyFS(path, os.DirFS(whole)))
			t.Log(damage(t, path, rand.New(rand.NewPCG(uint64(seed), 0))))
			s := open(t, path)
			faults := s.faults()
			left, findings := s.backup()
			if !bytes.Equal(left, good) && len(findings.Faults) == 0 {
				t.Error("a backup lacks something, and does not say so")
			}
			for _, verdict := range want {
				got, err := s.verdict(verdict.ID)
				named := slices.ContainsFunc(faults, func(f Fault) bool { return f.Drain == verdict.ID && f.Part == port.PartLog })
				if !reflect.DeepEqual(got, verdict) && (!errors.As(err, new(*journal.DamageError)) || !named) {
					t.Errorf("%s is %s, with the error %v and the faults %v", verdict.Target, got.State, err, faults)
				}
			}

			s.rebuild(good, "")
			s.close()
			s = open(t, path)
			for _, verdict := range want {
				got, err := s.verdict(verdict.ID)
				if !verdict.State.Ended() { // it may have been told to only observe
					got.Policy.Act, got.UpdatedAt, got.Blockers = true, verdict.UpdatedAt, verdict.Blockers
				}
				if !reflect.DeepEqual(got, verdict) {
					t.Errorf("after the restore %s is %s %s, with the error %v", verdict.Target, got.State, got.Reason, err)
				}
			}
			if faults := s.faults(); len(faults) > 0 {
				t.Errorf("after the restore: %v", faults)
			}
		})
	}
}

func TestADrainWhoseOutcomeIsOnRecordIsNotReopened(t *testing.T) {
	path := t.TempDir()
	s := open(t, path)
	scenario := testharness.NewScenarioWith(acting, "node/n", "shop/a").After(time.Second).Reopen()
	id := s.play(scenario).ID
	s.close()
	flipIn(t, path, "cancelled")

	s = open(t, path)
	if rebuilt := s.rebuild(nil, ""); len(rebuilt.Faults) != 1 || rebuilt.Faults[0].Drain != id {
		t.Fatalf("got %+v", rebuilt)
	}
	verdict, err := s.verdict(id)
	must(t, err)
	claimed, err := s.Store.Claimed(t.Context(), "default", events.Kubernetes)
	if must(t, err); verdict.State != events.Cancelled || verdict.Damage == "" || len(claimed) > 0 {
		t.Fatalf("%s with the damage %q, and the claims %v", verdict.State, verdict.Damage, claimed)
	}
	if _, findings := s.backup(); len(findings.Faults) != 1 || len(s.faults()) != 1 {
		t.Fatal("a rebuild has hidden the loss")
	}
	s.rebuild(nil, "someone")
	if _, findings := s.backup(); len(findings.Faults)+len(s.faults()) > 0 {
		t.Fatal("a loss that was accepted is still a fault")
	}
}

func TestAnOlderBackupIsJoinedToWhatFollowsTheGap(t *testing.T) {
	path, earlier := t.TempDir(), open(t, t.TempDir())
	scenario := testharness.NewScenario("node/n", "shop/a").Asked("shop/a")
	earlier.play(scenario)
	backup, _ := earlier.backup()
	s := open(t, path)
	want := s.play(scenario.After(time.Second).Stops("shop/a").Check())
	s.close()
	flipIn(t, path, `"running"`)

	s = open(t, path)
	s.rebuild(backup, "")
	if got, err := s.verdict(want.ID); !reflect.DeepEqual(got, want) || want.State != events.Complete {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestAnOpenDrainFromABackupOnlyObserves(t *testing.T) {
	before, after := open(t, t.TempDir()), open(t, t.TempDir())
	id := before.play(testharness.NewScenarioWith(acting, "node/n", "shop/a")).ID
	backup, _ := before.backup()
	if rebuilt := before.rebuild(backup, ""); len(rebuilt.Disarmed) > 0 {
		t.Fatal("a drain that the store has whole lost its orders")
	}
	rebuilt := after.rebuild(backup, "")
	if got, err := after.verdict(id); err != nil || got.Policy.Act || got.State.Ended() || !slices.Equal(rebuilt.Disarmed, []string{id}) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestLargeEventsAreRestored(t *testing.T) {
	log := testharness.NewScenario("node/n").Log()
	for range 300 {
		last := log[len(log)-1]
		log = append(log, events.Event{Format: 1, N: last.N + 1, At: last.At, Type: events.TypeHook, Hook: &events.Hook{Error: strings.Repeat("x", 6000)}})
	}
	var backup bytes.Buffer
	must(t, events.WriteLog(&backup, log))
	s := open(t, t.TempDir())
	s.rebuild(backup.Bytes(), "")
	if again, _ := s.backup(); !bytes.HasPrefix(again, backup.Bytes()) {
		t.Fatalf("%d bytes of %d", len(again), backup.Len())
	}
}

func TestARestoredDrainDoesNotBecomeItsTargetsLatest(t *testing.T) {
	before, after := open(t, t.TempDir()), open(t, t.TempDir())
	older := before.play(testharness.NewScenario("node/n").Check())
	backup, _ := before.backup()
	backup = bytes.ReplaceAll(backup, []byte(older.StartedAt.Format(time.DateOnly)), []byte("2001-01-01"))
	newer := after.play(testharness.NewScenario("node/n", "shop/a").Reopen())
	after.rebuild(backup, "")
	if pointers, err := after.Store.Pointers(t.Context(), "default", newer.Target); err != nil || pointers[0].ID != newer.ID {
		t.Fatalf("got %+v, %v", pointers, err)
	}
}

func TestAFlippedSequenceDoesNotTakeAllMemory(t *testing.T) {
	path := t.TempDir()
	s := open(t, path)
	id := s.play(testharness.NewScenario("node/n", "shop/a").Reopen()).ID
	s.close()
	blocks, err := filepath.Glob(path + "/jetstream/*/streams/ALLCLEAR_LOG/msgs/*.blk")
	must(t, err)
	block, err := os.ReadFile(blocks[0])
	must(t, err)
	const highByteBeforeSubject = 13
	block[bytes.LastIndex(block, []byte("allclear.log."))-highByteBeforeSubject] ^= 1
	must(t, os.WriteFile(blocks[0], block, 0o600))
	if _, err := open(t, path).verdict(id); !errors.As(err, new(*journal.DamageError)) {
		t.Fatal(err)
	}
}

func TestACutIsFoundWithoutTheStatuses(t *testing.T) {
	path := t.TempDir()
	s := open(t, path)
	id := s.play(testharness.NewScenario("node/n", "shop/a").Vanishes("shop/a")).ID
	s.close()
	streams := path + "/jetstream/ALLCLEAR/streams/"
	must(t, errors.Join(os.RemoveAll(streams+"KV_ALLCLEAR_STATUS"), os.Truncate(streams+"ALLCLEAR_LOG/msgs/1.blk", 900)))
	if faults := open(t, path).faults(); len(faults) != 1 || faults[0].Drain != id {
		t.Fatalf("got %v", faults)
	}
}

func TestPruneKeepsADoubt(t *testing.T) {
	s := open(t, t.TempDir())
	s.play(testharness.NewScenario("node/n").Observe(events.Event{Type: events.TypeTick, Loss: &events.Loss{MayHideWork: true}}))
	if removed, err := Prune(t.Context(), s.Store, Pruning{Cluster: "default", Cutoff: time.Now().Add(time.Hour)}); removed != 0 || err != nil {
		t.Fatalf("removed %d: %v", removed, err)
	}
}
