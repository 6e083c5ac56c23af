package fsm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/looplab/fsm"

	"github.com/allclear-io/allclear/events"
)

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

// ErrSuperseded marks a change by a command that no longer runs the roll.
var ErrSuperseded = errors.New("another command has taken the roll over")

var rollTransitions = func() fsm.Events {
	running, paused := string(events.RollRunning), string(events.RollPaused)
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
	machine := fsm.NewFSM(string(r.State), rollTransitions, nil)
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
	switch r := all.Get(e.Roll); {
	case e.Change == events.RollOpen && (r != nil || e.Terms == nil || len(e.Targets) == 0):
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
	} else if r == nil {
		return nil
	}
	state, err := r.next(e)
	if err != nil || e.N != r.Count+1 {
		r.Damaged, state, e.Reason = true, r.State, "its log has lost events"
		if !state.Ended() {
			state = events.RollFailed
		}
	} else if copy(r.Targets[e.From:], e.Targets); e.Change == events.RollAttach {
		r.Run, r.Terms = e.Run, *e.Terms
	}
	if r.Count, r.UpdatedAt = e.N, e.At; state != r.State {
		r.State, r.Reason, r.Changed = state, e.Reason, e.N
	}
	return r
}

// Clone returns a copy that later events do not change.
func (r *Roll) Clone() *Roll {
	clone := *r
	clone.Targets = slices.Clone(r.Targets)
	return &clone
}
