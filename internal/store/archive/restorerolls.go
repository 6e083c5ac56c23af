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

	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// rollsFile holds the rolls while their logs are written anew. A rebuild that finds one carries on from it.
const rollsFile = "rebuild-rolls.jsonl"

// restoreRolls gives each roll the best of its copies, and writes what it has lost into its log.
func (r *rebuilder) restoreRolls(ctx context.Context) error {
	kept := filepath.Join(r.how.Folder, rollsFile)
	if err := r.rolls.load(kept); err != nil {
		return fmt.Errorf("%s: %w", kept, err)
	}
	stale, damaged, err := r.joinRolls(ctx)
	if err != nil {
		return err
	}
	for _, id := range r.rolls.acceptLosses(r.how.AcceptedBy) {
		stale[id] = true
	}
	unreadable, err := r.store.Unreadable(ctx, port.PartRolls)
	if err != nil {
		return err
	}
	empties := damaged || unreadable > 0
	var rewritten []rollCopy
	clusters := map[string]*journal.Rolls{}
	for _, id := range slices.Sorted(maps.Keys(r.rolls.copies)) {
		roll := r.rolls.copies[id]
		r.rebuilt.addRoll(roll.facts)
		if stale[id] && roll.resumes() {
			r.rebuilt.Unfinished = append(r.rebuilt.Unfinished, id)
		}
		clusters[roll.cluster] = journal.NewRolls(r.store, roll.cluster)
		if stale[id] || empties {
			rewritten = append(rewritten, roll)
		}
	}
	if len(rewritten) > 0 || empties {
		if err := r.rewriteRolls(ctx, clusters, rewritten, empties, kept); err != nil {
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

// joinRolls adds the store's rolls to the saved ones, and returns the IDs of those that the store must be given anew,
// and whether any has a loss that its log does not tell of.
func (r *rebuilder) joinRolls(ctx context.Context) (stale map[string]bool, damaged bool, _ error) {
	stale = map[string]bool{}
	for id := range r.rolls.copies {
		stale[id] = true
	}
	err := eachRoll(ctx, r.store, func(roll storedRoll) error {
		facts := roll.Whole()
		stale[facts[0].Roll] = r.rolls.keep(rollCopy{roll.cluster, facts})
		if roll.Unsealed() {
			damaged = true
			return nil
		}
		return roll.rolls.Retrace(ctx, roll.Roll)
	})
	return stale, damaged, err
}

// rewriteRolls saves the rolls to a file before it removes any. NATS can neither replace a damaged message nor
// remove one, and loses what follows it, so a damaged stream is emptied.
func (r *rebuilder) rewriteRolls(ctx context.Context, clusters map[string]*journal.Rolls, rewritten []rollCopy, empties bool, kept string) error {
	if err := refuseRunning(ctx, clusters, rewritten, empties); err != nil {
		return err
	}
	if err := saveRolls(kept, rewritten); err != nil {
		return err
	}
	if empties {
		if err := r.store.Clear(ctx, port.PartRolls); err != nil {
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

// refuseRunning fails if a command runs a roll whose log would be written anew.
func refuseRunning(ctx context.Context, clusters map[string]*journal.Rolls, rewritten []rollCopy, empties bool) error {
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
