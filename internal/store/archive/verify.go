package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/internal/drivers/project"
)

// PartAudit is the audit database, which is no part of the store.
const PartAudit port.Part = "audit database"

// PartRollIndex is what lists a cluster's rolls.
const PartRollIndex port.Part = "list of rolls"

// Fault is one piece of damage. Only a backup mends one of the log or the rolls; a rebuild mends the others.
type Fault struct {
	Part    port.Part `json:"part"`
	Drain   string    `json:"drain,omitempty"`
	Roll    string    `json:"roll,omitempty"`
	Target  string    `json:"target,omitempty"`
	Message string    `json:"message"`
}

// Findings are the result of checking a store.
type Findings struct {
	Drains int     `json:"drains"`
	Rolls  int     `json:"rolls,omitempty"`
	Faults []Fault `json:"faults"`
	// Unchecked lists the parts that the credentials may not read.
	Unchecked []port.Part `json:"unchecked,omitempty"`
}

func (f *Findings) add(part port.Part, j *journal.Journal, format string, args ...any) {
	fault := Fault{Part: part, Drain: j.ID(), Message: fmt.Sprintf(format, args...)}
	if target := j.Target(); target.Kind != "" {
		fault.Target = target.String()
	}
	f.Faults = append(f.Faults, fault)
}

func (f *Findings) addLoss(j *journal.Journal) bool {
	loss := unaccepted(j)
	if loss != nil && loss.Outcome != "" {
		f.add(port.PartLog, j, "%s; it had ended as %s", loss.What, loss.Outcome)
	} else if loss != nil {
		f.add(port.PartLog, j, "%s", loss.What)
	}
	return loss != nil
}

func (f *Findings) addUnreadable(ctx context.Context, c *census, parts ...port.Part) error {
	for _, part := range parts {
		if c.partial {
			break
		}
		count, err := c.store.Unreadable(ctx, part)
		if err != nil {
			return err
		} else if count > 0 {
			f.Faults = append(f.Faults, Fault{Part: part, Message: fmt.Sprintf("stored messages that cannot be read: %d", count)})
		}
	}
	return nil
}

// Verify checks each log for gaps, replays it, and compares it with the outcomes, the statuses and, unless
// that is nil, the audit database. It is safe beside a service.
func (a Archive) Verify(ctx context.Context, audit wire.Auditor) (Findings, error) {
	findings := Findings{Faults: []Fault{}}
	value, _, _ := a.Store.RebuiltCell().Get(ctx) // if these are damaged, that is found below
	rebuiltAt, _ := strconv.ParseUint(string(value), 10, 64)
	checkpoint, _ := project.Status{Store: a.Store}.Checkpoint(ctx)
	c, err := a.count(ctx)
	if err != nil {
		return findings, err
	}
	if c.partial {
		findings.Unchecked = []port.Part{port.PartOutcomes, port.PartClaims, port.PartCells}
	}
	ended := map[string]events.State{}
	for _, id := range c.ids {
		var again fsm.Drain
		var disagreement error
		j, err := c.read(ctx, id, func(event *events.Event) {
			if disagreement == nil {
				disagreement = again.Verify(event)
			}
		})
		if errors.Is(err, events.ErrNewerFormat) || err == nil && j == nil {
			continue
		} else if err != nil {
			return findings, err
		}
		findings.Drains++
		if findings.addLoss(j) || j.Drain.Loss() != nil {
			continue
		}
		if disagreement != nil && !errors.Is(disagreement, events.ErrNewerFormat) {
			findings.add(port.PartLog, j, "%v", disagreement)
		}
		if j.Drain.State().Ended() {
			ended[id] = j.Drain.State()
		}
		if err := findings.compare(ctx, c, j, rebuiltAt, checkpoint); err != nil {
			return findings, err
		}
	}
	if err := a.verifyRolls(ctx, c, &findings); err != nil {
		return findings, err
	}
	if err := findings.addUnreadable(ctx, c, port.PartLog, port.PartStatuses, port.PartClaims, port.PartCells); err != nil || audit == nil {
		return findings, err
	}
	findings.compareAudit(ctx, audit, ended)
	return findings, ctx.Err()
}

// compare holds a whole log against what is derived from it.
func (f *Findings) compare(ctx context.Context, c *census, j *journal.Journal, rebuiltAt, checkpoint uint64) error {
	verdict := j.Drain.Verdict()
	opened := j.Drain.Opened()
	differs := func(seen events.Verdict) bool {
		return seen.State.Ended() && (seen.State != verdict.State || seen.Evidence != verdict.Evidence)
	}
	status := c.statuses[j.ID()].Verdict
	outcome := c.outcomes[j.ID()].Verdict
	if differs(status) || j.Last <= checkpoint && (status.ID == "" || status.State.Ended() != verdict.State.Ended()) {
		f.add(port.PartStatuses, j, "its status is %s, and its log says %s", cmp.Or(status.State, "missing"), verdict.State)
	}
	if differs(outcome) {
		f.add(port.PartLog, j, "subscribers were told %s, and its log says %s", outcome.State, verdict.State)
	}
	if c.partial || verdict.State.Ended() && (outcome.ID != "" || j.First <= rebuiltAt) {
		return nil
	}
	// The claim goes only once the outcome is stored, so that is read after it.
	holder, err := c.store.Holder(ctx, opened)
	if errors.Is(err, port.ErrUnreadable) || err == nil && holder == j.ID() {
		return nil
	}
	var stored port.Trace
	if err == nil {
		stored, err = c.store.OutcomeTrace(ctx, opened)
	}
	switch {
	case err != nil, stored.Verdict.ID != "", !c.store.HasLog(ctx, j.ID()):
	case verdict.State.Ended():
		f.add(port.PartOutcomes, j, "its outcome is missing from the stream %s", events.OutcomeStream)
	default:
		f.add(port.PartClaims, j, "it is open, and nothing would run it, since its claim is lost")
	}
	return err
}

func (f *Findings) compareAudit(ctx context.Context, audit wire.Auditor, ended map[string]events.State) {
	for _, state := range []events.State{events.Complete, events.TimedOut, events.Cancelled, events.Failed} {
		ids, _, err := wire.FindAll(ctx, audit, wire.Query{States: []events.State{state}})
		if err != nil {
			f.Unchecked = append(f.Unchecked, PartAudit)
			return
		}
		for _, id := range ids {
			if ended[id] == state {
				delete(ended, id)
			}
		}
	}
	if len(ended) > 0 {
		f.Faults = append(f.Faults, Fault{Part: PartAudit, Message: fmt.Sprintf("drains that it lacks, or has with another outcome: %d", len(ended))})
	}
}
