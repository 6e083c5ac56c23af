package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// firstFormat is the fold of the log that all of a cluster's rolls shared in format 1. Older clients still write
// to it through a service. One of its rolls moves to a log of its own when this release first changes it.
type firstFormat struct {
	rolls fsm.Rolls
	last  uint64
	// leases are those of all commands, in either format.
	leases []wire.RollLease
	// fencedAt is the sequence of the last fence.
	fencedAt uint64
	// openedAt holds the sequence of each roll's opening, and announced the event that it was last announced at.
	openedAt  map[string]uint64
	announced map[string]int
}

func (f *firstFormat) sync(ctx context.Context, store port.RollStore) error {
	if f.openedAt == nil {
		f.openedAt = map[string]uint64{}
		f.announced = map[string]int{}
	}
	for more := true; more; {
		page, err := store.ReadRolls(ctx, f.last)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			f.last = record.Sequence
			if record.Event.Format > events.RollFormat {
				f.fencedAt = record.Sequence
				continue
			}
			roll := f.rolls.Apply(record.Event)
			if roll != nil && roll.Count == 1 {
				f.openedAt[roll.ID] = record.Sequence
			}
		}
		f.leases = page.Leases
		more = page.More
	}
	return nil
}

// write appends to the log as it was last read. After a conflict it is read from its start, since a rebuild or a
// pruning may have cut it.
func (f *firstFormat) write(ctx context.Context, store port.RollStore, event events.RollEvent) error {
	err := store.AppendRoll(ctx, f.last, event)
	if errors.Is(err, port.ErrConflict) {
		*f = firstFormat{}
	}
	return errors.Join(err, f.sync(ctx, store))
}

// fence makes an older binary that opens the store itself refuse its rolls, as being of a newer format. It would
// not see those of this one, and would run their hooks again.
func (f *firstFormat) fence(ctx context.Context, store port.RollStore) error {
	if err := f.sync(ctx, store); err != nil {
		return err
	}
	if f.last > 0 && f.fencedAt == f.last {
		return nil
	}
	return f.write(ctx, store, events.RollEvent{Format: events.RollFactFormat})
}

func (f *firstFormat) append(ctx context.Context, store port.RollStore, event events.RollEvent) error {
	if err := f.rolls.Permits(event); err != nil {
		return port.Permanent(err)
	}
	event.Format = events.RollFormat
	event.N = 1
	event.At = time.Now().UTC()
	if roll := f.rolls.Get(event.Roll); roll != nil {
		event.N = roll.Count + 1
	}
	return f.write(ctx, store, event)
}

// runs reports whether any command has a lease on the roll.
func (f *firstFormat) runs(id string) bool {
	return slices.ContainsFunc(f.leases, func(lease wire.RollLease) bool { return lease.Roll == id })
}

func (f *firstFormat) leaseOf(roll *fsm.Roll) (wire.RollLease, bool) {
	for _, lease := range f.leases {
		if lease.Roll == roll.ID && lease.Run == roll.Run {
			return lease, true
		}
	}
	return wire.RollLease{}, false
}

// holds returns the targets that older commands have in hand.
func (f *firstFormat) holds() (holds []fsm.RollHold) {
	for _, lease := range f.leases {
		roll := f.rolls.Get(lease.Roll)
		if roll == nil || roll.Run != lease.Run {
			continue
		}
		for _, t := range roll.Targets {
			if fsm.Begun(t.Step) {
				holds = append(holds, fsm.RollHold{
					Roll: roll.ID, Run: roll.Run, UID: t.UID, Name: t.Target.String(), Hook: roll.Terms.PostDrain, Sole: fsm.FollowsUp(roll.Terms),
				})
			}
		}
	}
	return holds
}

func (f *firstFormat) gave(hold fsm.RollHold) bool {
	roll := f.rolls.Get(hold.Roll)
	return roll != nil && roll.Run == hold.Run
}

// prune removes the oldest rolls, as far as they have expired, and returns their IDs.
func (f *firstFormat) prune(ctx context.Context, store port.RollStore, expired map[string]bool) (gone []string, _ error) {
	for _, roll := range f.rolls {
		if !expired[roll.ID] {
			break
		}
		gone = append(gone, roll.ID)
	}
	if len(gone) == 0 {
		return nil, nil
	}
	if err := f.fence(ctx, store); err != nil { // it is the log's last event then, which guards the next
		return nil, err
	}
	before := f.last
	if kept := slices.IndexFunc(f.rolls, func(roll *fsm.Roll) bool { return !expired[roll.ID] }); kept >= 0 {
		before = f.openedAt[f.rolls[kept].ID]
	}
	err := store.RemoveBefore(ctx, before)
	*f = firstFormat{}
	return gone, errors.Join(err, f.sync(ctx, store))
}

func entryOf(old *fsm.Roll) entry {
	trace := port.RollTrace{RollIdentity: *old.Facts()[0].Identity, Settled: old.State == events.RollComplete}
	return entry{RollTrace: trace, firstFormat: true}
}

// appendToFirstFormat takes a fact that the converted roll has applied. An order goes where an older command looks for it.
func (r *Rolls) appendToFirstFormat(ctx context.Context, j *Roll, fact events.RollFact) error {
	old := r.first.rolls.Get(j.id)
	isOrder := fact.Type == events.RollPause || fact.Type == events.RollResume || fact.Type == events.RollAbort
	if isOrder && !old.State.Ended() {
		err := r.first.append(ctx, r.store, events.RollEvent{Roll: j.id, Change: fact.Type, By: fact.By, Reason: j.Machine.Reason})
		_ = r.announceFirstFormat(ctx, r.first.rolls.Get(j.id)) // CatchUp makes up for a failure
		return err
	}
	if _, runs := r.first.leaseOf(old); runs {
		return port.Permanent(fmt.Errorf("an older release of allclear is running roll %s, and takes no such order", j.id))
	}
	// The guard of the shared log comes first, so that no older command has moved the roll meanwhile.
	if err := r.first.write(ctx, r.store, events.RollEvent{Format: events.RollFactFormat}); err != nil {
		return err
	}
	if err := j.write(ctx, j.Facts); err != nil {
		return err
	}
	j.firstFormat = false
	_, last, err := r.catalog(ctx)
	if err == nil {
		_, _ = r.index(ctx, j.Machine.RollIdentity, last) // its trace makes it known too
	}
	return errors.Join(err, r.retire(ctx, old))
}

// retire ends a roll in format 1 that has moved, so that its command stops if it wakes, and no older one counts it.
func (r *Rolls) retire(ctx context.Context, old *fsm.Roll) error {
	if old.State.Ended() {
		return nil
	}
	if err := r.first.append(ctx, r.store, events.RollEvent{Roll: old.ID, Change: events.RollAttach, Run: "moved", Terms: new(old.Terms)}); err != nil {
		return err
	}
	return r.first.append(ctx, r.store, events.RollEvent{Roll: old.ID, Change: events.RollAbort, Reason: "here, since a newer release has taken it over"})
}

func (r *Rolls) announceFirstFormat(ctx context.Context, old *fsm.Roll) error {
	if old == nil || r.first.announced[old.ID] == old.Changed || time.Since(old.UpdatedAt) >= fsm.RollResumeWindow {
		return nil
	}
	status := projectors.NewRollStatus(r.cluster, old)
	_, status.Attached = r.first.leaseOf(old)
	announcement, err := projectors.AnnounceRoll(status, old.Changed)
	if err == nil {
		err = r.store.Announce(ctx, announcement)
	}
	if err == nil {
		r.first.announced[old.ID] = old.Changed
	}
	return err
}

// ReadRolls implements wire.RollLog.
func (r *Rolls) ReadRolls(ctx context.Context, after uint64) (wire.RollPage, error) {
	return r.store.ReadRolls(ctx, after)
}

// AppendRoll implements wire.RollLog. It keeps an older client off the rolls whose rules it lacks.
func (r *Rolls) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.first.sync(ctx, r.store); err != nil {
		return err
	}
	if r.first.last != after {
		return wire.ErrConflict
	}
	if err := r.refuseOlderClient(ctx, event); err != nil {
		return err
	}
	if event.Change == events.RollPause || event.Change == events.RollAbort {
		event.Reason = "by " + event.By
	}
	if err := r.first.append(ctx, r.store, event); err != nil {
		return err
	}
	_ = r.announceFirstFormat(ctx, r.first.rolls.Get(event.Roll)) // CatchUp makes up for a failure
	return nil
}

// refuseOlderClient answers with a usage error, which is the only kind that such a client does not retry.
func (r *Rolls) refuseOlderClient(ctx context.Context, event events.RollEvent) error {
	refuse := func(id string) error {
		return wire.Usagef("roll %s is kept by the rules of a newer release; upgrade allclear to carry it on", id)
	}
	moved, err := r.hasLog(ctx, event.Roll)
	if moved {
		return refuse(event.Roll)
	}
	if err != nil || event.Change != events.RollOpen {
		return err
	}
	entries, _, err := r.catalog(ctx)
	for _, e := range entries {
		if e.firstFormat || e.Settled || e.Key != event.Key {
			continue
		}
		j, err := r.load(ctx, e.ID)
		if err != nil {
			return err
		}
		if j.Machine.Resumable() {
			return refuse(e.ID)
		}
	}
	return err
}
