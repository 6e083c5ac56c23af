package roll

import (
	"context"
	"slices"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

// Each step's outcome is also noted in its drain's log, for that drain's history. Nothing resumes from those notes,
// unless they have the command's key. They do where a roll has no log: in the first release, and through an older service.

var stageOf = map[events.RollStep]events.HookStage{
	events.StepPostDrain: events.PostDrain, events.StepReboot: events.Reboot, events.StepRestore: events.Restore,
	events.StepNewNode: events.HookStage(events.StepNewNode),
	events.StepDaemons: events.HookStage(events.StepDaemons), events.StepVerify: events.HookStage(events.StepVerify),
}

func (r *Roll) tell(ctx context.Context, drain string, note events.Hook) error {
	note.By = r.By
	_, err := r.Service.Tell(ctx, wire.Instruction{ID: drain, Hook: &note})
	return err
}

// note copies a fact that has been logged into the history of its target's drain.
func (r *Roll) note(ctx context.Context, roll *fsm.RollMachine, fact events.RollFact) {
	ofStep := fact.Type == events.TargetBegin || fact.Type == events.TargetPass || fact.Type == events.TargetFail
	if !ofStep || !fsm.FollowsUp(r.Terms) || roll.Targets[fact.Target].Drain == "" {
		return
	}
	target := roll.Targets[fact.Target]
	notes := []events.Hook{{Stage: stageOf[fact.Step], Took: fact.Took, Error: fact.Reason}}
	if fact.Type == events.TargetBegin { // it also keeps an older command that shares the drain from following it up
		notes = []events.Hook{{Stage: events.Cleared, Run: r.Run, Boot: fact.Boot}}
	}
	if r.Unrecorded && target.Step == events.StepDone {
		notes = append(notes, events.Hook{Stage: events.Finished, LeftEmpty: target.LeftEmpty})
	}
	for _, note := range notes {
		if note.Stage == "" {
			continue
		}
		if r.Unrecorded {
			note.Batch = r.Identity.Key
		}
		if err := r.tell(ctx, target.Drain, note); err != nil {
			r.sayf("the history of drain %s lacks the step %s: %v", target.Drain, note.Stage, err)
		}
	}
}

// closeNotes says in each drain's log that its notes are no longer to be resumed from.
func (r *Roll) closeNotes(ctx context.Context, targets []events.RollTarget) error {
	for _, target := range targets {
		if target.Drain == "" || !fsm.FollowsUp(r.Terms) {
			continue
		}
		if err := r.tell(ctx, target.Drain, events.Hook{Stage: events.BatchClosed, Batch: r.Identity.Key}); err != nil {
			return err
		}
	}
	return nil
}

// recall finds in the notes what a roll that has no log did. It goes by UID, so that a namesake in
// another cluster, or a replaced node, is not taken for finished.
func (r *Roll) recall(ctx context.Context, fresh []events.RollTarget) ([]events.RollTarget, error) {
	auditor, err := r.Drains.Auditor()
	if err != nil {
		return nil, err
	}
	ids, _, err := wire.FindAll(ctx, auditor, wire.Query{Batch: r.Identity.Key, Since: r.Rolls.Clock.Now().Add(-fsm.RollResumeWindow)})
	if err != nil || len(ids) == 0 {
		return fresh, err
	}
	recalled := fsm.Roll{Terms: r.Terms, State: events.RollRunning, Targets: slices.Clone(fresh)}
	for _, id := range slices.Backward(ids) {
		j, err := r.Drains.Load(ctx, id)
		if err != nil {
			return nil, err
		}
		opened := j.Drain.Opened()
		isIts := func(t events.RollTarget) bool {
			return t.UID == opened.UID && t.Target.Selector == opened.Target.Selector
		}
		if i := slices.IndexFunc(fresh, isIts); i >= 0 {
			recalled.Targets[i] = r.noted(fresh[i], id, j.Log)
		}
	}
	if r.Restart {
		return fresh, r.closeNotes(ctx, recalled.Targets)
	}
	return recalled.Facts()[0].Targets, nil
}

// noted returns a target where its drain's notes lead.
func (r *Roll) noted(fresh events.RollTarget, drain string, log []events.Event) events.RollTarget {
	target := fresh
	for _, event := range log {
		note := event.Hook
		if note == nil || note.Batch != r.Identity.Key {
			continue
		}
		switch {
		case note.Stage == events.BatchClosed:
			target = fresh
		case note.Error != "":
			target.Error = note.Error
		case note.Stage == events.Cleared:
			target.Drain = drain
			target.Boot = note.Boot
			target.Step = fsm.StepAfter(r.Terms, events.StepDrain)
		case note.Stage == events.Finished:
			target.Drain = drain
			target.LeftEmpty = note.LeftEmpty
			target.Step = events.StepDone
		case note.Stage == stageOf[target.Step]:
			target.Step = fsm.StepAfter(r.Terms, target.Step)
			target.Error = ""
		}
	}
	return target
}
