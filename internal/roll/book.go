package roll

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/pace"
	"github.com/allclear-io/allclear/internal/port"
	"github.com/allclear-io/allclear/internal/wire"
	"github.com/allclear-io/allclear/projectors"
)

// Book is the fold of a cluster's rolls, kept up with their log. It is itself a log, which takes only what the rules permit.
type Book struct {
	wire.RollLog
	Cluster string

	mu     pace.Mutex
	rolls  fsm.Rolls
	last   uint64
	leases map[string]wire.RollLease
	// openedAt holds the sequence of each roll's opening, and announced the event that it was last announced at.
	openedAt  map[string]uint64
	announced map[string]int
}

func (b *Book) sync(ctx context.Context) error {
	if b.openedAt == nil {
		b.openedAt, b.announced = map[string]uint64{}, map[string]int{}
	}
	for {
		page, err := b.ReadRolls(ctx, b.last)
		if err != nil {
			return err
		}
		for _, record := range page.Records {
			if r := b.rolls.Apply(record.Event); r != nil && r.Count == 1 {
				b.openedAt[r.ID] = record.Sequence
			}
			b.last = record.Sequence
		}
		if page.More {
			continue
		}
		b.leases = map[string]wire.RollLease{}
		for _, lease := range page.Leases {
			if r := b.rolls.Get(lease.Roll); r == nil || r.Run == lease.Run {
				b.leases[lease.Roll] = lease
			}
		}
		return nil
	}
}

func (b *Book) attached() map[string]bool {
	attached := map[string]bool{}
	for id := range b.leases {
		attached[id] = true
	}
	return attached
}

// decide stores the event that a choice returns, if any. It chooses again if another writer came first, so a choice must
// return none once its event is in the fold. It may be called many times.
func (b *Book) decide(ctx context.Context, choose func() (*events.RollEvent, error)) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for conflicts := 0; ; conflicts++ {
		if err := b.sync(ctx); err != nil {
			return err
		}
		event, err := choose()
		if event == nil || err != nil {
			return err
		}
		if err = b.append(ctx, *event); !errors.Is(err, wire.ErrConflict) {
			return err
		}
		if conflicts > 2 && !pace.Pause(ctx, pace.BackOff(0, time.Second)) {
			return ctx.Err()
		}
	}
}

func (b *Book) append(ctx context.Context, event events.RollEvent) error {
	if err := b.rolls.Permits(event); err != nil {
		return port.Permanent(err)
	}
	event.Format, event.N, event.At = events.RollFormat, 1, time.Now().UTC()
	if r := b.rolls.Get(event.Roll); r != nil {
		event.N = r.Count + 1
	}
	if event.Change == events.RollPause || event.Change == events.RollAbort {
		event.Reason = "by " + event.By
	}
	before := b.last
	err := b.RollLog.AppendRoll(ctx, before, event)
	for err == nil && b.last == before { // a replica that lags may answer
		if err = b.sync(ctx); err == nil && b.last == before {
			pace.Pause(ctx, 10*time.Millisecond)
		}
	}
	if err == nil {
		_ = b.announce(ctx, b.rolls.Get(event.Roll)) // CatchUp makes up for a failure
	}
	return err
}

// AppendRoll implements wire.RollLog.
func (b *Book) AppendRoll(ctx context.Context, after uint64, event events.RollEvent) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.sync(ctx); err != nil {
		return err
	} else if b.last != after {
		return wire.ErrConflict
	}
	return b.append(ctx, event)
}

func (b *Book) announce(ctx context.Context, r *fsm.Roll) error {
	store, kept := b.RollLog.(port.RollStore)
	if !kept || r == nil || b.announced[r.ID] == r.Changed {
		return nil
	}
	announcement, err := projectors.AnnounceRoll(b.status(r), r.Changed)
	if err == nil {
		err = store.Announce(ctx, announcement)
	}
	if err == nil {
		b.announced[r.ID] = r.Changed
	}
	return err
}

// CatchUp announces what a writer that died has not.
func (b *Book) CatchUp(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.sync(ctx)
	for _, r := range b.rolls {
		if err == nil && time.Since(r.UpdatedAt) < resumeWindow {
			err = b.announce(ctx, r)
		}
	}
	return err
}

// Prune removes the oldest rolls, as far as they were last changed before the cutoff and cannot be resumed.
func (b *Book) Prune(ctx context.Context, cutoff time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	store, kept := b.RollLog.(port.RollStore)
	if err := b.sync(ctx); err != nil || !kept {
		return err
	}
	first := slices.IndexFunc(b.rolls, func(r *fsm.Roll) bool {
		return r.UpdatedAt.After(cutoff) || time.Since(r.UpdatedAt) < resumeWindow || b.attached()[r.ID]
	})
	if first < 0 {
		first = len(b.rolls) - 1 // the log's last event guards the next
	}
	if first <= 0 {
		return nil
	}
	err := store.RemoveBefore(ctx, b.openedAt[b.rolls[first].ID])
	if err == nil {
		b.rolls = b.rolls[first:]
	}
	return err
}

func (b *Book) status(r *fsm.Roll) projectors.RollStatus {
	status := projectors.NewRollStatus(b.Cluster, r)
	lease, attached := b.leases[r.ID]
	status.Attached, status.WaitsFor = attached, append(status.WaitsFor, lease.WaitsFor...)
	if !attached && !r.State.Ended() {
		status.WaitsFor = []string{"its command, which is not attached: run it again, or end the roll with allclear roll abort " + r.ID}
	}
	return status
}

// List returns the rolls, newest first.
func (b *Book) List(ctx context.Context) ([]projectors.RollStatus, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	statuses := []projectors.RollStatus{}
	err := b.sync(ctx)
	for _, r := range slices.Backward(b.rolls) {
		statuses = append(statuses, b.status(r))
	}
	return statuses, err
}

// Status returns one roll.
func (b *Book) Status(ctx context.Context, id string) (status projectors.RollStatus, err error) {
	err = b.decide(ctx, func() (*events.RollEvent, error) {
		r := b.rolls.Get(id)
		if r == nil {
			return nil, b.rolls.Permits(events.RollEvent{Roll: id})
		}
		status = b.status(r)
		return nil, nil
	})
	return status, err
}

// Order pauses, resumes or aborts a roll. Giving an order twice is no error.
func (b *Book) Order(ctx context.Context, id string, change events.RollChange, by string) error {
	wanted := map[events.RollChange]events.RollState{events.RollPause: events.RollPaused, events.RollResume: events.RollRunning, events.RollAbort: events.RollAborted}
	return b.decide(ctx, func() (*events.RollEvent, error) {
		if r := b.rolls.Get(id); r != nil && r.State == wanted[change] {
			return nil, nil
		}
		return &events.RollEvent{Roll: id, Change: change, By: by}, nil
	})
}

// Lives reports whether a command runs the roll. It waits until a lease is renewed or runs out, since one outlasts a kill.
func (b *Book) Lives(ctx context.Context, id string) (bool, error) {
	for firstBeat := 0; ; pace.Pause(ctx, pollInterval/5) {
		var lease wire.RollLease
		err := b.decide(ctx, func() (*events.RollEvent, error) {
			lease = b.leases[id]
			return nil, ctx.Err()
		})
		if firstBeat = cmp.Or(firstBeat, lease.Beat); err != nil || lease.Run == "" || lease.Beat != firstBeat {
			return lease.Run != "", err
		}
	}
}
