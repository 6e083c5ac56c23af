package archive

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rollsFile holds the rolls while their logs are written anew. A rebuild that finds one carries on from it.
const rollsFile = "rebuild-rolls.jsonl"

// restoreRolls gives each roll the best of its copies, and writes what it has lost into its log.
func (a Archive) restoreRolls(ctx context.Context, saved *savedRolls, how Rebuilding, rebuilt *Rebuilt) error {
	kept := filepath.Join(how.Folder, rollsFile)
	if err := saved.load(kept); err != nil {
		return fmt.Errorf("%s: %w", kept, err)
	}
	stale, damaged, err := a.joinRolls(ctx, saved, how.AcceptedBy)
	if err != nil {
		return err
	}
	unreadable, err := a.Store.Unreadable(ctx, port.PartRolls)
	if err != nil {
		return err
	}
	empties := damaged || unreadable > 0
	var rewritten []rollCopy
	clusters := map[string]*journal.Rolls{}
	for _, id := range slices.Sorted(maps.Keys(saved.copies)) {
		roll := saved.copies[id]
		rebuilt.addRoll(roll.facts)
		if stale[id] && roll.resumes() {
			rebuilt.Unfinished = append(rebuilt.Unfinished, id)
		}
		clusters[roll.cluster] = journal.NewRolls(a.Store, roll.cluster)
		if stale[id] || empties {
			rewritten = append(rewritten, roll)
		}
	}
	if len(rewritten) > 0 || empties {
		if err := a.rewriteRolls(ctx, clusters, rewritten, empties, kept); err != nil {
			return err
		}
	}
	for _, rolls := range clusters {
		if err := rolls.Relist(ctx); err != nil {
			return err
		}
	}
	if err := os.Remove(kept); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (s *savedRolls) load(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	for _, err := range events.ScanBackup(file, s.add) {
		if err != nil {
			return err
		}
	}
	return s.finish()
}

// joinRolls adds the store's rolls to the saved ones, and returns the IDs of those that the store must be given anew,
// and whether any has a loss that its log does not tell of.
func (a Archive) joinRolls(ctx context.Context, saved *savedRolls, acceptedBy string) (stale map[string]bool, damaged bool, _ error) {
	stale = map[string]bool{}
	for id := range saved.copies {
		stale[id] = true
	}
	err := a.eachRoll(ctx, func(roll storedRoll) error {
		facts := roll.Whole()
		unsealed := len(facts) > len(roll.Facts)
		stale[facts[0].Roll] = saved.keep(rollCopy{roll.cluster, facts})
		if unsealed {
			damaged = true
			return nil
		}
		return roll.rolls.Retrace(ctx, roll.Roll)
	})
	for id, roll := range saved.copies {
		accepted := roll.facts[len(roll.facts)-1]
		if acceptedBy == "" || accepted.Type != events.RollLose || accepted.By != "" {
			continue
		}
		accepted.N = accepted.N + 1
		accepted.By = acceptedBy
		saved.copies[id] = rollCopy{roll.cluster, append(slices.Clip(roll.facts), accepted)}
		stale[id] = true
	}
	return stale, damaged, err
}

// rewriteRolls saves the rolls to a file before it removes any. NATS can neither replace a damaged message nor
// remove one, and loses what follows it, so a damaged stream is emptied.
func (a Archive) rewriteRolls(ctx context.Context, clusters map[string]*journal.Rolls, rewritten []rollCopy, empties bool, kept string) error {
	for cluster, rolls := range clusters {
		admissions, err := rolls.Admissions(ctx)
		if err != nil {
			return err
		}
		for _, lease := range admissions.Leases {
			isRewritten := func(roll rollCopy) bool { return roll.facts[0].Roll == lease.Roll }
			if empties || slices.ContainsFunc(rewritten, isRewritten) {
				return fmt.Errorf("the log of roll %s in the cluster %q must be written anew, which is not safe while its command runs: "+
					"stop that, wait %s, and run this again", lease.Roll, cluster, port.RollLeaseTerm)
			}
		}
	}
	if err := saveRolls(kept, rewritten); err != nil {
		return err
	}
	if empties {
		if err := a.Store.Clear(ctx, port.PartRolls); err != nil {
			return err
		}
	}
	openedAt := func(roll rollCopy) time.Time { return roll.facts[0].Identity.OpenedAt }
	slices.SortFunc(rewritten, func(a, b rollCopy) int { return openedAt(a).Compare(openedAt(b)) })
	for _, roll := range rewritten {
		if err := clusters[roll.cluster].Rewrite(ctx, roll.facts); err != nil {
			return fmt.Errorf("roll %s: %w", roll.facts[0].Roll, err)
		}
	}
	return nil
}

// saveRolls gives the file its name only once it is whole.
func saveRolls(path string, rolls []rollCopy) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".rebuild-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	encoder := json.NewEncoder(file)
	for _, roll := range rolls {
		err = cmp.Or(err, saveRoll(encoder, roll.cluster, roll.facts))
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
