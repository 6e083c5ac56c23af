package roll

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// beginning is how a command has come to its roll.
type beginning struct {
	how  fsm.RollStart
	roll *fsm.RollMachine
	// debts are what other rolls owe that no command runs.
	debts []fsm.RollDebt
}

// begin opens the roll, or takes up the one that the command means. Every refusal comes before any change.
func (r *Roll) begin(ctx context.Context) (b beginning, _ error) {
	earlier, err := r.earlier(ctx)
	if err != nil {
		return b, err
	}
	live, err := journal.CommandLives(ctx, r.Rolls.Log, earlier)
	if err != nil {
		return b, err
	}
	if earlier != nil && !live { // its command may have written more until its lease ran out
		earlier, err = r.Rolls.Load(ctx, earlier.ID)
		if err != nil {
			return b, err
		}
	}
	b.how, err = r.Start(earlier, live, r.Rolls.Clock.Now())
	if err != nil {
		return b, err
	}
	switch b.how {
	case fsm.StartDone:
		b.roll = earlier
		return b, r.confirm(ctx, earlier)
	case fsm.StartAfresh:
		return r.beginAfresh(ctx, earlier, live)
	}
	return r.resume(ctx, earlier, b.how)
}

// earlier returns the latest roll that the command means, or nil.
func (r *Roll) earlier(ctx context.Context) (*fsm.RollMachine, error) {
	found, err := r.Rolls.All(ctx, wire.RollQuery{Like: &r.Identity, Limit: 1})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 && journal.IsID(r.Identity.Name) {
		return nil, wire.Usagef("--name %s: there is no such roll in this cluster; allclear roll list shows them", r.Identity.Name)
	}
	if len(found) == 0 {
		return nil, nil
	}
	roll := found[0]
	for err == nil && roll.CarriedOnAs != "" {
		roll, err = r.Rolls.Load(ctx, roll.CarriedOnAs)
	}
	return roll, err
}

// confirm fails unless all that exit 0 says of a complete roll is still true.
func (r *Roll) confirm(ctx context.Context, complete *fsm.RollMachine) error {
	asked := complete.Clone()
	asked.Terms = r.Terms
	if err := r.requireStillClear(ctx, asked); err != nil || !r.BySelector {
		return err
	}
	members, err := r.members(ctx)
	if err != nil {
		return err
	}
	notice, err := r.Confirm(complete, members)
	if notice != "" {
		r.Operator.Say(notice)
	}
	return err
}

func (r *Roll) requireStillClear(ctx context.Context, roll *fsm.RollMachine) error {
	for _, target := range roll.Targets {
		if !roll.SpeaksFor(target) {
			continue
		}
		why, err := r.BackAtWork(ctx, target)
		if err != nil {
			return err
		}
		if why != "" {
			return fmt.Errorf("%s has been reopened, or has workloads again since roll %s drained it: it %s; "+
				"drain it by itself and run this again, or give --restart", r.Describe(target.Target), roll.ID, why)
		}
	}
	return nil
}

// BackAtWork reads a target whose drain was complete, and says what speaks against that verdict now.
func (r *Roll) BackAtWork(ctx context.Context, target events.RollTarget) (string, error) {
	sight, err := r.look(ctx, target, fsm.RollNeeds{Target: true, Workloads: true})
	return fsm.BackAtWork(target, sight), err
}

func (r *Roll) beginAfresh(ctx context.Context, earlier *fsm.RollMachine, live bool) (b beginning, _ error) {
	targets, err := r.findTargets(ctx)
	if err != nil {
		return b, err
	}
	recalls := earlier == nil && r.Identity.Name == "" && fsm.FollowsUp(r.Terms)
	if recalls {
		targets, err = r.recall(ctx, targets)
		if err != nil {
			return b, err
		}
	}
	opening, err := r.opening(ctx, earlier, targets)
	if err != nil {
		return b, err
	}
	draft := &fsm.RollMachine{}
	if err := draft.Apply(opening); err != nil {
		return b, err
	}
	facts, err := r.rehearse(ctx, draft)
	if err != nil {
		return b, err
	}
	if earlier != nil && !live {
		if err := r.replace(ctx, earlier, opening); err != nil {
			return b, err
		}
	}
	b.debts, err = r.unfinished(ctx, draft, r.sayOverlap)
	if err != nil {
		return b, err
	}
	b.roll, err = r.store(ctx, &fsm.RollMachine{}, slices.Concat([]events.RollFact{opening}, facts))
	return b, err
}

// findTargets reads each target's UID and zone.
func (r *Roll) findTargets(ctx context.Context) ([]events.RollTarget, error) {
	if len(r.Targets) == 0 {
		return nil, r.NoTargets()
	}
	var members []events.RollTarget
	var err error
	if r.BySelector || r.Terms.ByZone {
		members, err = r.members(ctx)
		if err != nil {
			return nil, err
		}
	}
	targets := members
	if !r.BySelector {
		targets, err = r.resolve(ctx, members)
	}
	if r.Terms.ByZone {
		fsm.InZoneOrder(targets)
	}
	return targets, err
}

// resolve finds the targets that were named. A Nomad node goes by its ID from here on, since names need not be unique.
func (r *Roll) resolve(ctx context.Context, zoned []events.RollTarget) (targets []events.RollTarget, _ error) {
	r.vetted = map[events.Target]bool{}
	forecasts, errs := r.predictAll(ctx, r.Targets)
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	for i, named := range r.Targets {
		forecast := forecasts[i]
		target := events.RollTarget{Target: named, UID: forecast.UID, Step: events.StepPending}
		if named.Kind == events.KindNomadNode && forecast.Target.Name != "" {
			target.Target = forecast.Target
		}
		r.vetted[target.Target] = forecast.Refusal() == nil
		if at := slices.IndexFunc(zoned, func(node events.RollTarget) bool { return node.UID == target.UID }); at >= 0 {
			target.Zone = zoned[at].Zone
		}
		if !slices.ContainsFunc(targets, func(other events.RollTarget) bool { return other.Target == target.Target }) {
			targets = append(targets, target)
		}
	}
	return targets, nil
}

// opening returns the first fact of a new roll. One that restarts a roll by its ID keeps that roll's name.
func (r *Roll) opening(ctx context.Context, earlier *fsm.RollMachine, targets []events.RollTarget) (events.RollFact, error) {
	identity := r.Identity
	identity.ID = journal.NewID(r.Rolls.Clock.Now())
	fact := events.RollFact{N: 1, Roll: identity.ID, Type: events.RollOpen, Run: r.Run, By: r.By, Identity: &identity, Terms: &r.Terms, Targets: targets}
	if earlier == nil {
		return fact, nil
	}
	fact.Other = earlier.ID
	if !journal.IsID(identity.Name) {
		return fact, nil
	}
	identity.Name = earlier.Name
	fact.Other = ""
	latest, err := r.Rolls.Log.FindRolls(ctx, wire.RollQuery{Like: &identity, Limit: 1})
	if len(latest) > 0 {
		fact.Other = latest[0].ID
	}
	return fact, err
}

// rehearse returns the facts by which the command takes a roll up. It folds them into the draft, and fails if any
// target that is still to do would be refused.
func (r *Roll) rehearse(ctx context.Context, draft *fsm.RollMachine) (facts []events.RollFact, _ error) {
	fold := func(more ...events.RollFact) error {
		for _, fact := range more {
			fact.N = draft.Count + 1
			fact.Run = r.Run
			if err := draft.Apply(fact); err != nil {
				return err
			}
			facts = append(facts, fact)
		}
		return nil
	}
	if err := fold(events.RollFact{Type: events.RollAttach, By: r.By, Terms: &r.Terms}); err != nil {
		return nil, err
	}
	if r.BySelector {
		members, err := r.members(ctx)
		if err == nil {
			err = fold(draft.Membership(members)...)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := r.requireNoRefusal(ctx, draft); err != nil || r.Terms.PostDrain == "" {
		return facts, err
	}
	admissions, err := r.Rolls.Log.Admissions(ctx)
	if err == nil {
		err = draft.Clash(admissions.RollAdmissions)
	}
	if err != nil {
		return nil, err
	}
	return facts, r.requireStillClear(ctx, draft)
}

// requireNoRefusal leaves a target that has been deleted to the rules of its admission.
func (r *Roll) requireNoRefusal(ctx context.Context, roll *fsm.RollMachine) error {
	var unvetted []events.Target
	for _, t := range roll.Targets {
		if t.Step == events.StepPending && !r.vetted[t.Target] {
			unvetted = append(unvetted, t.Target)
		}
	}
	forecasts, errs := r.predictAll(ctx, unvetted)
	for i, err := range errs {
		if err := cmp.Or(err, forecasts[i].Refusal()); err != nil && !errors.Is(err, port.ErrNotFound) {
			return err
		}
	}
	return nil
}

// store logs the facts, after the lease, so that no one sees the roll without that. It returns the roll as stored.
func (r *Roll) store(ctx context.Context, roll *fsm.RollMachine, facts []events.RollFact) (*fsm.RollMachine, error) {
	lease := wire.RollLease{Format: events.RollFactFormat, Roll: roll.ID, Run: r.Run}
	if roll.Count == 0 {
		lease.Roll = facts[0].Roll
	}
	if err := r.Rolls.Log.Renew(ctx, lease); err != nil {
		return nil, err
	}
	for _, fact := range facts {
		if err := r.Rolls.append(ctx, roll, fact); err != nil {
			r.leave(ctx, lease.Roll)
			return nil, err
		}
		r.sayMembership(roll, fact)
	}
	return r.Rolls.Load(ctx, roll.ID)
}

func (r *Roll) sayMembership(roll *fsm.RollMachine, fact events.RollFact) {
	for _, line := range roll.Tell(fact, r.Describe) {
		r.Operator.Say(line)
	}
}

// replace aborts the earlier roll, in favour of the one with that opening.
func (r *Roll) replace(ctx context.Context, earlier *fsm.RollMachine, opening events.RollFact) error {
	if !earlier.Resumable() {
		return nil
	}
	const why = "a fresh roll replaces it"
	if earlier.Damage == "" {
		if err := r.Rolls.Order(ctx, earlier.ID, events.RollFact{Type: events.RollAbort, By: r.By, Reason: why}); err != nil {
			return err
		}
	}
	return r.Rolls.abandon(ctx, earlier, opening, r.Service, r.Drains)
}

// unfinished returns what the rolls owe that share targets with this one, and that no command runs.
func (r *Roll) unfinished(ctx context.Context, own *fsm.RollMachine, each func(own, other *fsm.RollMachine)) (debts []fsm.RollDebt, _ error) {
	others, err := r.Rolls.All(ctx, wire.RollQuery{Unsettled: true})
	if err != nil {
		return nil, err
	}
	for _, other := range others {
		if other.ID == own.ID || other.ID == own.Resumes || len(own.Shared(other)) == 0 {
			continue
		}
		live, err := journal.CommandLives(ctx, r.Rolls.Log, other)
		if err != nil {
			return nil, err
		}
		if !live {
			each(own, other)
			debts = append(debts, other.Debts()...)
		}
	}
	return debts, nil
}

func (r *Roll) sayOverlap(own, other *fsm.RollMachine) {
	if notice := r.Overlap(own, other, r.Rolls.Clock.Now()); notice != "" {
		r.Operator.Say(notice)
	}
}

// resume takes the earlier roll over, or copies it under a new ID.
func (r *Roll) resume(ctx context.Context, earlier *fsm.RollMachine, how fsm.RollStart) (b beginning, err error) {
	b.how = how
	roll := earlier
	var facts []events.RollFact
	if how == fsm.StartCarriedOn {
		roll = &fsm.RollMachine{}
		facts, err = r.copyOf(ctx, earlier)
		if err != nil {
			return b, err
		}
	}
	draft := roll.Clone()
	for _, fact := range facts {
		if err := draft.Apply(fact); err != nil {
			return b, err
		}
	}
	more, err := r.rehearse(ctx, draft)
	if err != nil {
		return b, err
	}
	b.debts, err = r.unfinished(ctx, draft, func(_, _ *fsm.RollMachine) {})
	if err != nil {
		return b, err
	}
	b.roll, err = r.store(ctx, roll, append(facts, more...))
	if err != nil {
		return b, err
	}
	r.handOn(ctx, b.roll)
	return b, nil
}

// copyOf returns the first facts of a roll that stands as the earlier one does.
func (r *Roll) copyOf(ctx context.Context, earlier *fsm.RollMachine) ([]events.RollFact, error) {
	opening, err := r.opening(ctx, earlier, earlier.Targets)
	if err != nil {
		return nil, err
	}
	opening.Identity.Resumes = earlier.ID
	opening.Terms = &earlier.Terms
	facts := []events.RollFact{opening}
	if earlier.Pause != "" {
		facts = append(facts, events.RollFact{N: 2, Type: events.RollPause, Run: r.Run, Reason: earlier.Pause})
	}
	return facts, nil
}

// handOn tells the failed roll who carries it on, and takes its taints off. The next command makes up for a failure.
func (r *Roll) handOn(ctx context.Context, roll *fsm.RollMachine) {
	if roll.Resumes == "" {
		return
	}
	var failed *fsm.RollMachine
	fact := events.RollFact{Type: events.RollHandOn, Other: roll.ID}
	err := r.Rolls.Amend(ctx, roll.Resumes, func(latest *fsm.RollMachine) (events.RollFact, bool) {
		failed = latest
		return fact, latest.CarriedOnAs == ""
	})
	if err == nil && failed.Tainted {
		err = r.Rolls.abandon(ctx, failed, fact, r.Service, r.Drains)
	}
	if err != nil && !errors.Is(err, wire.ErrUnknownRoll) {
		r.sayf("roll %s, which this one carries on, was not tidied: %v", roll.Resumes, err)
	}
}
