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
)

// Verify checks each log for gaps, replays it, and compares it with the outcomes, the statuses and, unless
// that is nil, the audit database. It is safe beside a service.
func Verify(ctx context.Context, store VerifyStore, audit wire.Auditor) (Findings, error) {
	v := &verifier{
		store:      store,
		rebuiltAt:  sequenceIn(ctx, store.RebuiltCell()),
		checkpoint: sequenceIn(ctx, store.StatusCheckpoint()),
		ended:      map[string]events.State{},
		findings:   Findings{Faults: []Fault{}},
	}
	err := v.checkStore(ctx)
	if err != nil || audit == nil {
		return v.findings, err
	}
	v.findings.compareAudit(ctx, audit, v.ended)
	return v.findings, ctx.Err()
}

// sequenceIn returns zero for a cell that is damaged, which the count of unreadable messages then shows.
func sequenceIn(ctx context.Context, cell port.Cell) uint64 {
	value, _, _ := cell.Get(ctx)
	sequence, _ := strconv.ParseUint(string(value), 10, 64)
	return sequence
}

// verifier is one run of Verify.
type verifier struct {
	store  VerifyStore
	census *census
	// rebuiltAt is the log's sequence at the last rebuild, and checkpoint the one up to which the statuses are whole.
	rebuiltAt, checkpoint uint64
	// ended holds the outcome of each whole log that has one, by ID.
	ended    map[string]events.State
	findings Findings
}

func (v *verifier) checkStore(ctx context.Context) (err error) {
	v.census, err = takeCensus(ctx, v.store)
	if err != nil {
		return err
	}
	if v.census.partial {
		v.findings.Unchecked = []port.Part{port.PartOutcomes, port.PartClaims, port.PartCells}
	}
	for _, id := range v.census.ids {
		if err := v.checkDrain(ctx, id); err != nil {
			return err
		}
	}
	if err := verifyRolls(ctx, v.census, &v.findings); err != nil {
		return err
	}
	return v.findings.addUnreadable(ctx, v.census, port.PartLog, port.PartStatuses, port.PartClaims, port.PartCells)
}

func (v *verifier) checkDrain(ctx context.Context, id string) error {
	var replayed fsm.Drain
	var disagreement error
	j, err := v.census.read(ctx, id, func(event *events.Event) {
		if disagreement == nil {
			disagreement = replayed.Verify(event)
		}
	})
	if errors.Is(err, events.ErrNewerFormat) {
		return nil
	}
	if err != nil || j == nil {
		return err
	}
	v.findings.Drains++
	lost := v.findings.addLoss(j)
	if lost || j.Drain.Loss() != nil {
		return nil
	}
	if disagreement != nil && !errors.Is(disagreement, events.ErrNewerFormat) {
		v.findings.add(port.PartLog, j, "%v", disagreement)
	}
	verdict := j.Drain.Verdict()
	if verdict.State.Ended() {
		v.ended[id] = verdict.State
	}
	v.compareTraces(j, verdict)
	return v.checkClaim(ctx, j)
}

// compareTraces holds a whole log against its status and its stored outcome.
func (v *verifier) compareTraces(j *journal.Journal, verdict events.Verdict) {
	status := v.census.statuses[j.ID()].Verdict
	outcome := v.census.outcomes[j.ID()].Verdict
	projected := j.Last <= v.checkpoint
	outdated := status.ID == "" || status.State.Ended() != verdict.State.Ended()
	wronglyOutdated := projected && outdated
	if endsOtherwise(status, verdict) || wronglyOutdated {
		v.findings.add(port.PartStatuses, j, "its status is %s, and its log says %s", cmp.Or(status.State, "missing"), verdict.State)
	}
	if endsOtherwise(outcome, verdict) {
		v.findings.add(port.PartLog, j, "subscribers were told %s, and its log says %s", outcome.State, verdict.State)
	}
}

func endsOtherwise(seen, verdict events.Verdict) bool {
	same := seen.State == verdict.State && seen.Evidence == verdict.Evidence
	return seen.State.Ended() && !same
}

// checkClaim finds a drain that has neither a claim nor a stored outcome.
func (v *verifier) checkClaim(ctx context.Context, j *journal.Journal) error {
	ended := j.Drain.State().Ended()
	_, announced := v.census.outcomes[j.ID()]
	needsNoClaim := ended && (announced || j.First <= v.rebuiltAt)
	if v.census.partial || needsNoClaim {
		return nil
	}
	opened := j.Drain.Opened()
	holder, err := v.store.Holder(ctx, opened)
	if errors.Is(err, port.ErrUnreadable) {
		return nil
	}
	if err != nil || holder == j.ID() {
		return err
	}
	// The claim goes only once the outcome is stored, so that is read after it.
	stored, err := v.store.OutcomeTrace(ctx, opened)
	if err != nil || stored.Verdict.ID != "" {
		return err
	}
	if !v.store.HasLog(ctx, j.ID()) {
		return nil // it has just been pruned
	}
	if ended {
		v.findings.add(port.PartOutcomes, j, "its outcome is missing from the stream %s", events.OutcomeStream)
	} else {
		v.findings.add(port.PartClaims, j, "it is open, and nothing would run it, since its claim is lost")
	}
	return nil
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
