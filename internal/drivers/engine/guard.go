package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

// OpenGuarded returns the open drain of a machine from which a tool asks to evict those workloads, and opens one
// if need be. It returns nil if the machine's all-clear covers them.
func (e *Engine) OpenGuarded(ctx context.Context, machine port.MachineState, uids []string) (*journal.Journal, error) {
	target := events.Opened{Cluster: e.Cluster, Target: machine.Target, UID: machine.UID}
	if j, err := e.holder(ctx, target); err != nil || isOpen(j) {
		return j, err
	}
	machine.Marked = true
	machine.Evicted = append(machine.Evicted, uids...)
	_, j, err := e.openIfNeeded(ctx, machine, target, e.Guard)
	return j, err
}

// HeldDrain returns a closed machine's open drain. If there is none, it reports whether the machine lacks an all-clear.
func (e *Engine) HeldDrain(ctx context.Context, machine port.MachineState) (j *journal.Journal, unproven bool, _ error) {
	target := events.Opened{Cluster: e.Cluster, Target: machine.Target, UID: machine.UID}
	j, err := e.holder(ctx, target)
	if err != nil || isOpen(j) {
		return j, true, err
	}
	standing, _, err := e.weigh(ctx, machine, target)
	return nil, standing != port.Drained, err
}

// Ruling is the guard's answer to one request.
type Ruling struct {
	events.Eviction
	// Refusal is what the tool's user is told, and empty for a yes.
	Refusal string
}

// ErrDrainEnded marks requests that belong to whichever drain comes next.
var ErrDrainEnded = errors.New("the drain has ended")

// Rule answers the requests by the drain as it now stands, and logs those answers that are news.
func (e *Engine) Rule(ctx context.Context, j *journal.Journal, requests []port.EvictionRequest) ([]Ruling, error) {
	rulings := make([]Ruling, len(requests))
	isOwn := func(request port.EvictionRequest) bool { return request.Drain == j.ID() && j.Drain.Opened().Policy.Act }
	onlyOwn := !slices.ContainsFunc(requests, func(request port.EvictionRequest) bool { return !isOwn(request) })
	if !onlyOwn && !j.Drain.Opened().Policy.Guard.On() {
		guarding := func() ([]events.Event, error) { return j.Drain.Guarding(e.Guard.Guard, e.Guard.PodRules), nil }
		if err := j.Decide(ctx, e.Clock, guarding); err != nil {
			return nil, err
		}
	}
	var seen int
	err := j.Decide(ctx, e.Clock, func() (answers []events.Event, _ error) {
		seen = len(j.Log)
		if !isOpen(j) {
			return nil, ErrDrainEnded
		}
		for i, request := range requests {
			if isOwn(request) {
				continue
			}
			answered, refusal := j.Drain.Answer(request.Eviction, e.Clock.Now())
			rulings[i] = Ruling{answered, refusal}
			answers = append(answers, events.Event{Type: events.TypeTick, Eviction: &answered})
		}
		return answers, nil
	})
	if err == nil {
		e.Publisher.Announce(ctx, j, seen)
	}
	return rulings, err
}
