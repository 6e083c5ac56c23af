package archive

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// BackupFile replaces the file with a backup, and only with a whole one. Unless partial is set, it also leaves
// the file as it was if the log is damaged, or if the store seems to be lost.
func BackupFile(ctx context.Context, store BackupStore, path string, partial bool) (Findings, error) {
	file, err := os.CreateTemp(filepath.Dir(path), ".allclear-backup-")
	if err != nil {
		return Findings{}, err
	}
	defer os.Remove(file.Name())
	findings, err := Backup(ctx, store, file)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return Findings{}, err
	}
	if !partial {
		if err := mayReplace(ctx, store, path, findings); err != nil {
			return findings, err
		}
	}
	return findings, os.Rename(file.Name(), path)
}

// mayReplace refuses a backup that is likely to be worse than the one at the path.
func mayReplace(ctx context.Context, store BackupStore, path string, findings Findings) error {
	if len(findings.Faults) > 0 {
		return fmt.Errorf("the log is damaged, so %s is left as it was; mend the store with allclear rebuild --from a good backup, "+
			"or save what is left to another file with --partial", path)
	}
	if old, err := os.Stat(path); err != nil || old.Size() == 0 || findings.Drains > 0 {
		return nil
	}
	if _, prunedBefore, _ := store.Generation(ctx); prunedBefore != 0 {
		return nil // pruning may have emptied it
	}
	return fmt.Errorf("the store has no drain, as if it were lost or the wrong one, so %s is left as it was; --partial replaces it", path)
}

// Backup writes every drain's log and then every roll's, one after another. A damaged one is written as far as it goes, ends with
// what it has lost, and is among the faults.
func Backup(ctx context.Context, store BackupStore, w io.Writer) (Findings, error) {
	var findings Findings
	c, err := takeCensus(ctx, store)
	if err != nil {
		return findings, err
	}
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for _, id := range c.ids {
		if err := backUpDrain(ctx, c, id, &findings, encoder); err != nil {
			return findings, err
		}
	}
	if err := backUpRolls(ctx, c, &findings, encoder); err != nil {
		return findings, err
	}
	return findings, errors.Join(findings.addUnreadable(ctx, c, port.PartLog), buffered.Flush())
}

func backUpDrain(ctx context.Context, c *census, id string, findings *Findings, encoder *json.Encoder) error {
	var writeErr error
	j, err := c.read(ctx, id, func(event *events.Event) { writeErr = cmp.Or(writeErr, encoder.Encode(event)) })
	if err != nil || j == nil {
		return errors.Join(err, writeErr)
	}
	findings.addLoss(j)
	err = sealCopy(ctx, j)
	if j.Count > 0 {
		findings.Drains++
	}
	return errors.Join(err, writeErr)
}

// sealCopy hands a brief journal's function the end that a damaged log would get. Of a drain whose target
// nothing names any more, there is nothing to hand on.
func sealCopy(ctx context.Context, j *journal.Journal) error {
	j.Detach()
	if j.Target().Kind == "" {
		return nil
	}
	return j.Seal(ctx, events.Opened{}, time.Now())
}
