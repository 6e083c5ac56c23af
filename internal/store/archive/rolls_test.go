package archive

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/wire"
)

const cluster = "default"

// playRoll stores a roll of three nodes in which so many hooks have passed. With all three it is complete.
func (s stored) playRoll(name string, hooks int, at time.Time) {
	s.t.Helper()
	identity := events.RollIdentity{ID: journal.NewID(at), Name: name, Scope: "all"}
	facts := []events.RollFact{{Type: events.RollOpen, Identity: &identity, Terms: &events.RollTerms{AtOnce: 1, PostDrain: "hook"}}}
	for i := range 3 {
		node := events.Target{Kind: events.KindNode, Name: fmt.Sprint("n", i)}
		facts[0].Targets = append(facts[0].Targets, events.RollTarget{Target: node, UID: node.Name, Step: events.StepPending})
	}
	for i := range hooks {
		facts = append(facts,
			events.RollFact{Type: events.TargetAdmit, Target: i},
			events.RollFact{Type: events.TargetPass, Target: i, Step: events.StepDrain},
			events.RollFact{Type: events.TargetPass, Target: i, Step: events.StepPostDrain})
	}
	if hooks == 3 {
		facts = append(facts, events.RollFact{Type: events.RollFinish})
	}
	rolls := journal.NewRolls(s.Store, cluster)
	for i, fact := range facts {
		fact.Format, fact.Roll, fact.N = events.RollFactFormat, identity.ID, i+1
		fact.Run, fact.At = "run", at
		must(s.t, rolls.AppendFact(s.t.Context(), fact))
	}
}

// roll returns what a command of that name would find, or nil.
func (s stored) roll(name string) *fsm.RollMachine {
	s.t.Helper()
	rolls := journal.NewRolls(s.Store, cluster)
	found, err := rolls.FindRolls(s.t.Context(), wire.RollQuery{Like: &events.RollIdentity{Name: name}})
	must(s.t, err)
	if len(found) == 0 {
		return nil
	}
	page, err := rolls.RollFacts(s.t.Context(), found[0].ID, 0)
	must(s.t, err)
	roll, err := journal.FoldRoll(page.Facts)
	must(s.t, err)
	return roll
}

var hooksOf = map[string]int{"last week": 3, "tonight": 2}

func folderWithRolls(t *testing.T) (path string, backup []byte) {
	path = t.TempDir()
	s := open(t, path)
	s.playRoll("last week", hooksOf["last week"], time.Now().Add(-8*24*time.Hour))
	s.playRoll("tonight", hooksOf["tonight"], time.Now().Add(-time.Hour))
	backup, findings := s.backup()
	if findings.Rolls != 2 || len(findings.Faults) > 0 {
		t.Fatalf("the backup found %+v", findings)
	}
	s.close()
	return path, backup
}

// requireRolls fails if a roll has lost a hook and does not say so. It returns how many do say so.
func (s stored) requireRolls() (damaged int) {
	s.t.Helper()
	for name, hooks := range hooksOf {
		switch roll := s.roll(name); {
		case roll == nil:
			s.t.Fatalf("a command would not find the roll %q, and would start afresh", name)
		case roll.Damage != "":
			damaged++
		case roll.Tally(events.StepDone) != hooks:
			s.t.Fatalf("the roll %q has %d of its %d hooks, and no damage", name, roll.Tally(events.StepDone), hooks)
		}
	}
	return damaged
}

func (s stored) requireWholeRolls() {
	s.t.Helper()
	if faults := s.faults(); s.requireRolls() > 0 || len(faults) > 0 {
		s.t.Fatalf("the rolls are damaged: %+v", faults)
	}
}

func damageRolls(t *testing.T, path string, random *rand.Rand) string {
	blocks, err := filepath.Glob(path + "/jetstream/*/streams/ALLCLEAR_ROLLS/msgs/*.blk")
	must(t, err)
	content, err := os.ReadFile(blocks[0])
	must(t, err)
	offset, how := random.IntN(len(content)), "cut"
	if random.IntN(2) == 0 {
		how = "flip"
		content[offset] ^= 1 << random.IntN(8)
	} else {
		content = content[:offset]
	}
	must(t, os.WriteFile(blocks[0], content, 0o600))
	if random.IntN(3) == 0 { // as after a crash
		must(t, os.Remove(filepath.Join(filepath.Dir(blocks[0]), "index.db")))
		how += ", with no index,"
	}
	return fmt.Sprint(how, " at ", offset)
}

// ALLCLEAR_DAMAGES sets the number of seeds.
func TestDamageRepeatsNoHookSilently(t *testing.T) {
	whole, good := folderWithRolls(t)
	seeds, _ := strconv.Atoi(os.Getenv("ALLCLEAR_DAMAGES"))
	for seed := range cmp.Or(seeds, 10) {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			path := t.TempDir()
			must(t, os.CopyFS(path, os.DirFS(whole)))
			t.Log(damageRolls(t, path, rand.New(rand.NewPCG(uint64(seed), 1))))
			s := open(t, path)
			damaged := s.requireRolls()
			if faults := s.faults(); len(faults) < damaged {
				t.Fatalf("%d rolls are damaged, and verify finds %+v", damaged, faults)
			}
			if seed%2 == 0 { // a rebuild with no backup must not hide the loss
				s.rebuild(nil, "")
				if again := s.requireRolls(); again != damaged {
					t.Fatalf("%d rolls were damaged, and after a rebuild %d are", damaged, again)
				}
			}
			s.rebuild(good, "")
			s.requireWholeRolls()
			s.playRoll("tomorrow", 1, time.Now())
		})
	}
}

func TestALossThatNoBackupMendsIsAcceptedAndStillBarsAResume(t *testing.T) {
	path, good := folderWithRolls(t)
	older := good[:bytes.LastIndex(good[:len(good)-1], []byte("\n"))+1]
	must(t, os.RemoveAll(filepath.Join(path, "jetstream/ALLCLEAR/streams/ALLCLEAR_ROLLS")))
	s := open(t, path)
	if rebuilt := s.rebuild(older, ""); len(rebuilt.Faults) != 1 || s.requireRolls() != 1 {
		t.Fatalf("an older backup leaves %+v", rebuilt.Faults)
	}
	s.rebuild(nil, "an operator")
	if faults := s.faults(); len(faults) > 0 || s.roll("tonight").Damaged() == nil {
		t.Fatalf("an accepted loss leaves %+v", faults)
	}
}

func TestABackupBringsRollsIntoAnEmptyStore(t *testing.T) {
	_, good := folderWithRolls(t)
	s := open(t, t.TempDir())
	rebuilt := s.rebuild(good, "")
	s.requireWholeRolls()
	if len(rebuilt.Unfinished) != 1 || rebuilt.Unfinished[0] != s.roll("tonight").ID {
		t.Errorf("it warns of %v", rebuilt.Unfinished)
	}
	if again, _ := s.backup(); !bytes.Equal(again, good) {
		t.Errorf("a second backup differs:\n%s", again)
	}
}

func TestPruningSparesARollThatWouldBeResumed(t *testing.T) {
	path, _ := folderWithRolls(t)
	s := open(t, path)
	removed, err := journal.NewRolls(s.Store, cluster).Prune(t.Context(), time.Now())
	must(t, err)
	if removed != 1 || s.roll("last week") != nil || s.roll("tonight").Tally(events.StepDone) != 2 || len(s.faults()) > 0 {
		t.Errorf("it removed %d, and left the faults %+v", removed, s.faults())
	}
}
