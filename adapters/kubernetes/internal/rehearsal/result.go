package rehearsal

import (
	"context"
	"slices"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Result is how a drain would go.
type Result struct {
	// Blockers would hold it for good, and Awaited for a while.
	Blockers, Awaited []events.Blocker
	Harm              []events.Harm
	Placements        []wire.Placement
}

// Drain rehearses the drain of a node's pods that are in scope, and leaves the world as that would.
func (w *World) Drain(ctx context.Context, node string, rules pods.Rules, inScope func(*pods.Peer) bool) (Result, error) {
	r := &run{World: w, ctx: ctx, node: node, rules: rules, inScope: inScope}
	r.play()
	r.startReplacements()
	result := r.result()
	if len(result.Blockers) == 0 && rules.Reopens {
		result.Blockers = r.blockersOnceReopened()
	}
	return result, r.fault
}

// Reopen uncordons a node that a rehearsal has closed, and lets the pods that waited for it start.
func (w *World) Reopen(ctx context.Context, node string) {
	w.setCordoned(node, false)
	w.schedule(ctx)
}

func (r *run) result() Result {
	verdict := r.drain.Verdict()
	result := Result{Blockers: causes(verdict.Blockers), Awaited: r.awaited}
	for _, harm := range verdict.Harm {
		result.Harm = append(result.Harm, r.foreseen(harm, verdict))
	}
	for _, uid := range r.made {
		placement := r.newcomers[uid].placement
		isLatest := func(p wire.Placement) bool { return p.Workload == placement.Workload }
		if placement.Fits != "" {
			result.Placements = append(slices.DeleteFunc(result.Placements, isLatest), placement)
		}
	}
	return result
}

// causes leaves out the blockers that only follow from others.
func causes(blockers []events.Blocker) []events.Blocker {
	follows := func(b events.Blocker) bool {
		return b.Reason == events.ReasonDrainOrder || b.Reason == events.ReasonRunning
	}
	if own := slices.DeleteFunc(slices.Clone(blockers), follows); len(own) > 0 {
		return own
	}
	return blockers
}

// foreseen words a harm as one that has yet to happen.
func (r *run) foreseen(harm events.Harm, verdict events.Verdict) events.Harm {
	if harm.Kind == events.HarmJobCutOff {
		harm.Message = "would be cut off before it has finished"
		return harm
	}
	harm.Message = "would leave " + harm.Owner + " with no ready replica"
	for _, w := range verdict.Workloads {
		if w.Namespace+"/"+w.Name == harm.Workload && w.Detail != "" {
			harm.Message += "; " + w.Detail
		}
	}
	return harm
}

// blockersOnceReopened names the replacements that a roll waits for once the node is back, and that have no place even then.
func (r *run) blockersOnceReopened() (blockers []events.Blocker) {
	r.try(func() {
		r.Reopen(r.ctx, r.node)
		for _, owner := range r.owners() {
			if fsm.AwaitsReopening(owner) {
				blockers = append(blockers, events.Blocker{
					Reason: events.ReasonReplacementNotReady, Workload: owner.Workload, Subject: owner.Name,
					Message: "would not be replaced even once the node is back: " + owner.Trouble,
				})
			}
		}
	})
	return blockers
}

// Plan returns a drain's steps, as it would find the node's pods that are in scope.
func (w *World) Plan(ctx context.Context, node string, rules pods.Rules, inScope func(*pods.Peer) bool) (steps []fsm.Step, err error) {
	w.try(func() {
		r := &run{World: w, ctx: ctx, node: node, rules: rules, inScope: inScope}
		steps, err = r.plan()
	})
	return steps, err
}

func (r *run) plan() ([]fsm.Step, error) {
	r.setCordoned(r.node, true)
	var running []events.Workload
	var facts []events.Replicas
	for _, pod := range r.byNode[r.node] {
		tracked := r.describe(pod)
		if !r.inScope(pod) || tracked.Ignored != "" {
			continue
		}
		running = append(running, tracked.Workload)
		if !r.rules.Gentle {
			continue
		}
		fact, err := r.reading().Of(r.ctx, tracked)
		if err != nil {
			return nil, err
		}
		facts = append(facts, fact)
	}
	steps, _ := fsm.Rehearse(r.rules.Policy, running, facts, r.now)
	return steps, nil
}
