package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/pace"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// rollsKept bounds the logs that are held in memory between requests.
const rollsKept = 64

// Rolls implements wire.Rolls on a store. It takes only the facts that the rules permit.
type Rolls struct {
	store   port.RollStore
	cluster string

	mu    pace.Mutex
	kept  map[string]*Roll
	first firstFormat
}

// RollStores has each cluster's.
type RollStores interface {
	Rolls(cluster string) port.RollStore
}

// NewRolls reads nothing yet.
func NewRolls(stores RollStores, cluster string) *Rolls {
	return &Rolls{store: stores.Rolls(cluster), cluster: cluster, kept: map[string]*Roll{}}
}

// locked tries a step until it is through, as when the data folder passes from one process to another.
func (r *Rolls) locked(ctx context.Context, step func() error) error {
	return Retry(ctx, func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		return step()
	})
}

// Load reads a roll afresh.
func (r *Rolls) Load(ctx context.Context, id string) (j *Roll, _ error) {
	err := r.locked(ctx, func() (err error) {
		delete(r.kept, id)
		j, err = r.load(ctx, id)
		delete(r.kept, id)
		return err
	})
	return j, err
}

// load returns a roll as it stands now. One that is only in format 1 is converted.
func (r *Rolls) load(ctx context.Context, id string) (*Roll, error) {
	if kept := r.kept[id]; kept != nil {
		if err := kept.inspect(ctx); err == nil && kept.matchesTrace() {
			return kept, nil
		}
		delete(r.kept, id)
	}
	j := newRoll(r.store, id)
	if err := j.inspect(ctx); err != nil {
		return nil, err
	}
	if j.Reached() > 0 {
		r.keep(j)
		return j, nil
	}
	if err := r.first.sync(ctx, r.store); err != nil {
		return nil, err
	}
	old := r.first.rolls.Get(id)
	if old == nil {
		return nil, port.Permanent(fmt.Errorf("%w %s; allclear roll list shows them", wire.ErrUnknownRoll, id))
	}
	j.firstFormat = true
	return j, j.apply(old.Facts()...)
}

// keep spares the next request a read of the whole log, for as long as that matches its trace. A rebuild or a
// pruning ends that.
func (r *Rolls) keep(j *Roll) {
	if len(r.kept) >= rollsKept {
		clear(r.kept)
	}
	if j.matchesTrace() {
		r.kept[j.id] = j
	}
}

func (j *Roll) matchesTrace() bool {
	return j.Machine.Damage == "" && j.Reached() == j.Machine.Count && j.trace.Count == j.Machine.Count
}

// RollFacts implements wire.Rolls.
func (r *Rolls) RollFacts(ctx context.Context, id string, after int) (page wire.RollFacts, _ error) {
	const pageFacts = 200
	err := r.locked(ctx, func() error {
		j, err := r.load(ctx, id)
		if err != nil {
			return err
		}
		facts := j.Whole()
		last := facts[len(facts)-1]
		readerHasWhatIsLost := last.Type == events.RollLose && last.N <= after && after <= last.Reached
		if readerHasWhatIsLost {
			last.N = after + 1
			page.Facts = []events.RollFact{last}
			return nil
		}
		facts = facts[min(max(after, 0), len(facts)):]
		page.More = len(facts) > pageFacts
		page.Facts = slices.Clone(facts[:min(len(facts), pageFacts)])
		return nil
	})
	return page, err
}

// AppendFact implements wire.Rolls.
func (r *Rolls) AppendFact(ctx context.Context, fact events.RollFact) error {
	if err := fact.Validate(); err != nil || !IsID(fact.Roll) {
		return wire.Usagef("the request holds no fact of a roll")
	}
	if fact.Type == events.RollOpen {
		return r.open(ctx, fact)
	}
	return r.locked(ctx, func() error {
		j, err := r.load(ctx, fact.Roll)
		if err != nil {
			return err
		}
		delete(r.kept, j.id)
		if !j.has(fact) {
			err = r.append(ctx, j, fact)
		}
		if err != nil || j.firstFormat {
			return err
		}
		if err := r.publish(ctx, j, j.Machine.Changed == fact.N); err != nil {
			return err
		}
		r.keep(j)
		return nil
	})
}

// has reports whether an earlier try was stored, though its answer was lost.
func (j *Roll) has(fact events.RollFact) bool {
	if fact.N > len(j.Facts) {
		return false
	}
	stored := j.Facts[fact.N-1]
	return stored.Type == fact.Type && stored.Run == fact.Run && stored.At.Equal(fact.At)
}

func (r *Rolls) append(ctx context.Context, j *Roll, fact events.RollFact) error {
	if j.Unsealed() || fact.N != j.Machine.Count+1 {
		return port.Permanent(wire.ErrConflict)
	}
	if err := j.apply(fact); err != nil {
		return port.Permanent(err)
	}
	if j.firstFormat {
		return r.appendToFirstFormat(ctx, j, fact)
	}
	return j.write(ctx, j.Facts[fact.N-1:])
}

// publish announces the roll's state if asked, and leaves its trace. A failed announcement keeps the roll
// unsettled, so that CatchUp makes up for it.
func (r *Rolls) publish(ctx context.Context, j *Roll, announce bool) error {
	settled := j.Machine.Settled()
	newlySettled := settled && !j.trace.Settled
	if announce || newlySettled {
		status := projectors.StatusOfRoll(r.cluster, j.Machine)
		status.Attached = r.first.runs(j.id)
		announcement, err := projectors.AnnounceRoll(status, j.Machine.Changed)
		if err == nil {
			err = r.store.Announce(ctx, announcement)
		}
		settled = settled && err == nil
	}
	return r.leaveTrace(ctx, j, settled)
}

func (r *Rolls) leaveTrace(ctx context.Context, j *Roll, settled bool) error {
	trace := port.RollTrace{RollIdentity: j.Machine.RollIdentity, Cluster: r.cluster, Count: j.Machine.Count, Settled: settled}
	if trace.Count == j.trace.Count && trace.Settled == j.trace.Settled {
		return nil
	}
	if err := r.store.PutTrace(ctx, j.id, trace); err != nil {
		return err
	}
	j.trace = trace
	return nil
}

// CatchUp announces what a writer that died has not.
func (r *Rolls) CatchUp(ctx context.Context) error {
	return r.locked(ctx, func() error {
		entries, _, err := r.catalog(ctx)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			switch {
			case entry.firstFormat:
				err = errors.Join(err, r.announceFirstFormat(ctx, r.first.rolls.Get(entry.ID)))
			case !entry.Settled:
				err = errors.Join(err, r.republish(ctx, entry.ID))
			}
		}
		return err
	})
}

func (r *Rolls) republish(ctx context.Context, id string) error {
	j, err := r.load(ctx, id)
	if err != nil || j.Unsealed() || j.Machine.Damage != "" {
		return err
	}
	return r.publish(ctx, j, time.Since(j.Machine.UpdatedAt) < fsm.RollResumeWindow)
}
