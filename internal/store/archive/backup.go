package archive

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// BackupFile replaces the file with a backup, and only with a whole one. Unless partial is set, it also leaves
// the file as it was if the log is damaged, or if the store seems to be lost. A link to the file, and its mode, stay.
func BackupFile(ctx context.Context, store BackupStore, path string, partial bool) (Findings, error) {
	path = FollowLinks(path)
	file, err := os.CreateTemp(filepath.Dir(path), ".allclear-backup-")
	if err != nil {
		return Findings{}, fmt.Errorf("cannot write %s: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer os.Remove(file.Name())
	findings, saved, err := backUp(ctx, store, file)
	if old, absent := os.Stat(path); absent == nil {
		err = errors.Join(err, file.Chmod(old.Mode().Perm()))
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return Findings{}, err
	}
	if !partial {
		if err := mayReplace(ctx, store, path, findings, saved); err != nil {
			return findings, err
		}
	}
	return findings, os.Rename(file.Name(), path)
}

// FollowLinks returns the file that a path leads to, also if that does not exist yet.
func FollowLinks(path string) string {
	const maxLinks = 40
	for range maxLinks {
		next, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(next) {
			next = filepath.Dir(path) + string(filepath.Separator) + next
		}
		path = next
	}
	return path
}

// BackupStream writes a backup that cannot be taken back. Unless partial is set, it then fails if the log is damaged.
func BackupStream(ctx context.Context, store BackupStore, w io.Writer, partial bool) (Findings, error) {
	findings, err := Backup(ctx, store, w)
	if err == nil && len(findings.Faults) > 0 && !partial {
		err = errors.New("the log is damaged, so this backup is not whole; --partial accepts that")
	}
	return findings, err
}

// mayReplace refuses a backup that is likely to be worse than the one at the path.
func mayReplace(ctx context.Context, store BackupStore, path string, findings Findings, saved []string) error {
	if len(findings.Faults) > 0 {
		return fmt.Errorf("the log is damaged, so %s is left as it was; mend the store with allclear rebuild --from a good backup, "+
			"or save what is left to another file with --partial", path)
	}
	old, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer old.Close()
	_, prunedBefore, _ := store.Generation(ctx) // if that is unknown, nothing is excused
	earlier := readEarlier(old)
	if earlier.hasRolls && len(findings.Unchecked) > 0 {
		return fmt.Errorf("%s holds rolls, which these credentials may not read, so it is left as it was; --partial replaces it all the same", path)
	}
	if lost := earlier.countLost(saved, time.UnixMilli(prunedBefore)); lost > 0 {
		return fmt.Errorf("the store lacks %d of the drains in %[2]s, as if it were lost or the wrong one, so that file is left as it was; "+
			"allclear rebuild --from %[2]s brings them back, and --partial replaces it all the same", lost, path)
	}
	return nil
}

// earlierBackup is what a file holds that is about to be replaced.
type earlierBackup struct {
	// decidedAt has each drain's last change of state, by which it is pruned.
	decidedAt map[string]time.Time
	hasRolls  bool
}

// readEarlier skips damaged lines, since the rest may still be the only copy.
func readEarlier(file io.Reader) earlierBackup {
	earlier := earlierBackup{decidedAt: map[string]time.Time{}}
	var id string
	lines := bufio.NewScanner(file)
	lines.Buffer(nil, 2<<20)
	for lines.Scan() {
		event, err := events.ParseEvent(lines.Bytes())
		if err != nil {
			for range events.ScanBackup(bytes.NewReader(lines.Bytes()), func(events.SavedRollFact) { earlier.hasRolls = true }) {
				break
			}
			continue
		}
		if event.Opened != nil {
			id = event.Opened.ID
		}
		if event.Decision != nil || event.Opened != nil {
			earlier.decidedAt[id] = event.At
		}
	}
	return earlier
}

// countLost counts the drains that are neither saved now, nor old enough to have been pruned.
func (b earlierBackup) countLost(saved []string, prunedBefore time.Time) int {
	lost := maps.Clone(b.decidedAt)
	for _, id := range saved {
		delete(lost, id)
	}
	maps.DeleteFunc(lost, func(_ string, at time.Time) bool { return at.Before(prunedBefore) })
	return len(lost)
}

// Backup writes every drain's log and then every roll's, one after another. A damaged one is written as far as it goes, ends with
// what it has lost, and is among the faults.
func Backup(ctx context.Context, store BackupStore, w io.Writer) (Findings, error) {
	findings, _, err := backUp(ctx, store, w)
	return findings, err
}

// backUp also returns the IDs of the drains.
func backUp(ctx context.Context, store BackupStore, w io.Writer) (findings Findings, ids []string, _ error) {
	c, err := takeCensus(ctx, store)
	if err != nil {
		return findings, nil, err
	}
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for _, id := range c.ids {
		if err := backUpDrain(ctx, c, id, &findings, encoder); err != nil {
			return findings, nil, err
		}
	}
	if err := backUpRolls(ctx, c, &findings, encoder); err != nil {
		return findings, nil, err
	}
	err = errors.Join(findings.addUnreadable(ctx, c, port.PartLog), buffered.Flush())
	return findings, c.ids, err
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
