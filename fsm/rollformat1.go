package fsm

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/looplab/fsm"

	"github.com/allclear-io/allclear/events"
)

// This file folds the rolls of format 1, which older clients still write through a service. RollMachine has today's rules.

// Roll is the fold of one roll's events.
type Roll struct {
	ID, Key, Run, By, Resumes, Reason string
	Site                              events.Site
	State                             events.RollState
	Terms                             events.RollTerms
	Targets                           []events.RollTarget
	StartedAt, UpdatedAt              time.Time
	// Count is the number of its events, and Changed that of the one which gave it its state.
	Count, Changed int
	// Damaged is set once its log has lost events. Nothing then says which hooks have run.
	Damaged bool
}

var firstRollTransitions = func() fsm.Events {
	running := string(events.RollRunning)
	paused := string(events.RollPaused)
	open := []string{running, paused}
	return fsm.Events{
		{Name: string(events.RollPause), Src: []string{running}, Dst: paused},
		{Name: string(events.RollResume), Src: []string{paused}, Dst: running},
		{Name: string(events.RollAbort), Src: open, Dst: string(events.RollAborted)},
		{Name: string(events.RollFinish), Src: open, Dst: string(events.RollComplete)},
		{Name: string(events.RollFail), Src: open, Dst: string(events.RollFailed)},
	}
}()

// next returns the state that the event leads to, or why it cannot happen.
func (r *Roll) next(e events.RollEvent) (events.RollState, error) {
	own := e.Change == events.RollProgress || e.Change == events.RollFinish || e.Change == events.RollFail
	switch {
	case own && e.Run != r.Run:
		return "", ErrSuperseded
	case e.From < 0 || e.From+len(e.Targets) > len(r.Targets):
		return "", fmt.Errorf("roll %s has only %d targets", r.ID, len(r.Targets))
	case e.Change == events.RollProgress, e.Change == events.RollAttach && !r.State.Ended() && e.Terms != nil:
		return r.State, nil // targets that have begun are carried through, also after an abort
	case e.Change == events.RollFinish && r.Tally(events.StepDone) < len(r.Targets):
		return "", fmt.Errorf("roll %s has targets left", r.ID)
	}
	machine := fsm.NewFSM(string(r.State), firstRollTransitions, nil)
	if err := machine.Event(context.Background(), string(e.Change)); err != nil {
		return "", fmt.Errorf("cannot %s roll %s: it is %s", e.Change, r.ID, r.State)
	}
	return events.RollState(machine.Current()), nil
}

// Tally counts the targets that are in the step.
func (r *Roll) Tally(step events.RollStep) (count int) {
	for i := range r.Targets {
		if r.Targets[i].Step == step {
			count++
		}
	}
	return count
}

// Rolls is the fold of all of a cluster's rolls, oldest first. They share a log, so a decision that
// weighs them all is stored only if none has changed meanwhile.
type Rolls []*Roll

// Get returns the roll, or nil.
func (all Rolls) Get(id string) *Roll {
	for _, r := range slices.Backward(all) {
		if r.ID == id {
			return r
		}
	}
	return nil
}

// Permits returns why the event cannot come next, or nil.
func (all Rolls) Permits(e events.RollEvent) error {
	r := all.Get(e.Roll)
	canOpen := r == nil && e.Terms != nil && len(e.Targets) > 0
	switch {
	case e.Change == events.RollOpen && !canOpen:
		return fmt.Errorf("the opening of roll %s is malformed, or not its first", e.Roll)
	case e.Change == events.RollOpen:
		return nil
	case r == nil:
		return fmt.Errorf("there is no roll %s; allclear roll list shows them", e.Roll)
	default:
		_, err := r.next(e)
		return err
	}
}

// Apply folds a stored event, and returns its roll. That is nil if retention has removed the roll's opening.
func (all *Rolls) Apply(e events.RollEvent) *Roll {
	r := all.Get(e.Roll)
	if r == nil && e.Change == events.RollOpen && all.Permits(e) == nil {
		r = &Roll{ID: e.Roll, Key: e.Key, Site: e.Site, Run: e.Run, By: e.By, Resumes: e.Resumes, State: events.RollRunning, Terms: *e.Terms,
			Targets: slices.Clone(e.Targets), StartedAt: e.At, UpdatedAt: e.At, Count: 1, Changed: 1}
		*all = append(*all, r)
		return r
	}
	if r != nil {
		r.apply(e)
	}
	return r
}

func (r *Roll) apply(e events.RollEvent) {
	state, err := r.next(e)
	if err != nil || e.N != r.Count+1 {
		r.Damaged = true
		state = r.State
		e.Reason = "its log has lost events"
		if !state.Ended() {
			state = events.RollFailed
		}
	} else {
		r.takeProgress(e)
	}
	r.Count = e.N
	r.UpdatedAt = e.At
	if state != r.State {
		r.State = state
		r.Reason = e.Reason
		r.Changed = e.N
	}
}

func (r *Roll) takeProgress(e events.RollEvent) {
	copy(r.Targets[e.From:], e.Targets)
	if e.Change == events.RollAttach {
		r.Run = e.Run
		r.Terms = *e.Terms
	}
}

// Clone returns a copy that later events do not change.
func (r *Roll) Clone() *Roll {
	clone := *r
	clone.Targets = slices.Clone(r.Targets)
	return &clone
}

// Facts returns the log that has the roll stand as it does. That is how a roll moves to the current format.
func (r *Roll) Facts() []events.RollFact {
	identity := events.RollIdentity{ID: r.ID, Key: r.Key, Site: r.Site, Resumes: r.Resumes, OpenedAt: r.StartedAt}
	targets := make([]events.RollTarget, len(r.Targets))
	for i, target := range r.Targets {
		targets[i] = r.upgraded(target)
		if target.Target.Node != "" {
			identity.Pods = target.Target.Selector
		}
	}
	facts := []events.RollFact{{Type: events.RollOpen, Identity: &identity, Terms: new(r.Terms), Targets: targets}}
	if r.Terms.Taints && r.State != events.RollComplete {
		facts = append(facts, events.RollFact{Type: events.RollTaint})
	}
	changes := map[events.RollState][]events.RollChange{
		events.RollPaused: {events.RollPause}, events.RollAborted: {events.RollAbort},
		events.RollFailed: {events.RollFail}, events.RollComplete: {events.RollFinish, events.RollReport},
	}[r.State]
	if r.Damaged {
		changes = append(changes, events.RollLose)
	}
	for _, change := range changes {
		facts = append(facts, events.RollFact{Type: change, Reason: r.Reason})
	}
	if len(facts) == 1 { // it has to say when the roll last moved
		facts = append(facts, events.RollFact{Type: events.RollUntaint})
	}
	for i := range facts {
		fact := &facts[i]
		fact.Format = events.RollFactFormat
		fact.Roll = r.ID
		fact.N = i + 1
		fact.Run = r.Run
		fact.At = r.UpdatedAt
	}
	facts[0].At = r.StartedAt
	facts[0].By = r.By
	return facts
}

// upgraded adds what format 1 implied. Its rolls reopened every target that they had taken.
func (r *Roll) upgraded(t events.RollTarget) events.RollTarget {
	if t.Drain != "" {
		t.Drains = []string{t.Drain}
	}
	restored := r.Terms.Restore && isPast(r.Terms, t.Step, events.StepRestore)
	drained := t.Drain != "" && t.Step != events.StepSetAside
	taken := Begun(t.Step) || drained
	t.Closed = taken && !restored && closable(t.Target)
	t.Owed = t.Closed
	t.StaysAside = t.Step == events.StepSetAside
	if r.Terms.PostDrain == "" {
		return t
	}
	switch {
	case isPast(r.Terms, t.Step, events.StepPostDrain):
		t.Hook = events.HookPassed
	case t.Step == events.StepPostDrain && t.Error == "":
		t.Hook = events.HookBegun
	case t.Step == events.StepPostDrain:
		t.Hook = events.HookFailed
	}
	return t
}
