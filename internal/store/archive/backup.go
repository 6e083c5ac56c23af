package archive

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Backup writes every drain's log and then every roll's, one after another. A damaged one is written as far as it goes, ends with
// what it has lost, and is among the faults.
func (a Archive) Backup(ctx context.Context, w io.Writer) (Findings, error) {
	var findings Findings
	c, err := a.count(ctx)
	if err != nil {
		return findings, err
	}
	buffered := bufio.NewWriter(w)
	encoder := json.NewEncoder(buffered)
	for _, id := range c.ids {
		var refused error
		j, err := c.read(ctx, id, func(event *events.Event) { refused = cmp.Or(refused, encoder.Encode(event)) })
		if err == nil && j != nil {
			findings.addLoss(j)
			err = sealCopy(ctx, j)
			if j.Count > 0 {
				findings.Drains++
			}
		}
		if err := errors.Join(err, refused); err != nil {
			return findings, err
		}
	}
	if err := a.backUpRolls(ctx, c, &findings, encoder); err != nil {
		return findings, err
	}
	return findings, errors.Join(findings.addUnreadable(ctx, c, port.PartLog), buffered.Flush())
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
