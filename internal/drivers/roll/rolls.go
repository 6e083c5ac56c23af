package roll

import (
	"context"
	"errors"
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
	"github.com/allclear-io/allclear/projectors"
)

// Rolls reads and steers one cluster's rolls, from any process.
type Rolls struct {
	Log     wire.Rolls
	Cluster string
	Clock   port.Clock
}

// Load folds a roll's log.
func (r Rolls) Load(ctx context.Context, id string) (*fsm.RollMachine, error) {
	roll := &fsm.RollMachine{}
	return roll, r.readOn(ctx, id, roll, roll.Apply)
}

// readOn hands on the facts that the roll has yet to fold.
func (r Rolls) readOn(ctx context.Context, id string, roll *fsm.RollMachine, apply func(events.RollFact) error) error {
	for more := true; more; {
		page, err := r.Log.RollFacts(ctx, id, roll.Count)
		if err != nil {
			return err
		}
		for _, fact := range page.Facts {
			if err := errors.Join(fact.Validate(), apply(fact)); err != nil {
				return port.Permanent(err)
			}
		}
		more = page.More
	}
	return nil
}

// Find returns the roll with that ID, or the latest with that name, or with neither the newest.
func (r Rolls) Find(ctx context.Context, name string) (*fsm.RollMachine, error) {
	if journal.IsID(name) {
		return r.Load(ctx, name)
	}
	query := wire.RollQuery{Limit: 1}
	if name != "" {
		query.Like = &events.RollIdentity{Name: name}
	}
	found, err := r.Log.FindRolls(ctx, query)
	switch {
	case err != nil:
		return nil, err
	case len(found) > 0:
		return r.Load(ctx, found[0].ID)
	case name == "":
		return nil, errors.New("there is no roll yet")
	}
	return nil, fmt.Errorf("%w %s; allclear roll list shows them", wire.ErrUnknownRoll, name)
}

// All loads the rolls that match.
func (r Rolls) All(ctx context.Context, query wire.RollQuery) ([]*fsm.RollMachine, error) {
	found, err := r.Log.FindRolls(ctx, query)
	if err != nil {
		return nil, err
	}
	return r.loadEach(ctx, found)
}

// loadEach leaves out a roll that is pruned meanwhile.
func (r Rolls) loadEach(ctx context.Context, found []events.RollIdentity) (rolls []*fsm.RollMachine, _ error) {
	for _, identity := range found {
		roll, err := r.Load(ctx, identity.ID)
		if errors.Is(err, wire.ErrUnknownRoll) {
			continue
		}
		if err != nil {
			return nil, err
		}
		rolls = append(rolls, roll)
	}
	return rolls, nil
}

// List returns a page of rolls, newest first, and whether there are more. A limit of zero is none.
func (r Rolls) List(ctx context.Context, before string, limit int) (_ []projectors.RollStatus, more bool, _ error) {
	query := wire.RollQuery{Before: before}
	if limit > 0 {
		query.Limit = limit + 1
	}
	rolls, err := r.All(ctx, query)
	if err != nil {
		return nil, false, err
	}
	more = limit > 0 && len(rolls) > limit
	if more {
		rolls = rolls[:limit]
	}
	statuses, err := r.Statuses(ctx, rolls...)
	return statuses, more, err
}

// Statuses adds to each roll what its command's lease says.
func (r Rolls) Statuses(ctx context.Context, rolls ...*fsm.RollMachine) ([]projectors.RollStatus, error) {
	admissions, err := r.Log.Admissions(ctx)
	statuses := []projectors.RollStatus{}
	for _, roll := range rolls {
		status := projectors.StatusOfRoll(r.Cluster, roll)
		lease, attached := admissions.LeaseOf(roll)
		status.Attached = attached
		status.WaitsFor = append(status.WaitsFor, lease.WaitsFor...)
		if !attached && !roll.State.Ended() {
			status.WaitsFor = []string{"its command, which is not attached: run it again, or end the roll with allclear roll abort " + roll.ID}
		}
		statuses = append(statuses, status)
	}
	return statuses, err
}

// Amend logs what the function makes of a roll's latest state, and asks again if another writer came first.
func (r Rolls) Amend(ctx context.Context, id string, choose func(*fsm.RollMachine) (fact events.RollFact, needed bool)) error {
	return journal.Decide(ctx, func() error {
		roll, err := r.Load(ctx, id)
		if err != nil {
			return err
		}
		fact, needed := choose(roll)
		if !needed {
			return nil
		}
		return r.append(ctx, roll, fact)
	})
}

// append stores a fact as the roll's next, and folds it.
func (r Rolls) append(ctx context.Context, roll *fsm.RollMachine, fact events.RollFact) error {
	fact.Format = events.RollFactFormat
	fact.N = roll.Count + 1
	fact.At = r.Clock.Now().UTC()
	if roll.Count > 0 {
		fact.Roll = roll.ID
	}
	if err := roll.Permits(fact); err != nil {
		return err
	}
	if err := r.Log.AppendFact(ctx, fact); err != nil {
		return err
	}
	return roll.Apply(fact)
}

// Order pauses, resumes or aborts a roll, or skips a target. Giving an order twice is no error.
func (r Rolls) Order(ctx context.Context, id string, order events.RollFact) error {
	return r.Amend(ctx, id, func(roll *fsm.RollMachine) (events.RollFact, bool) { return order, !roll.Obeys(order) })
}
