package roll

import (
	"context"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/wire"
)

// Each step is also noted in its drain's log, for that drain's history. The first release kept nothing else.

var stageOf = map[events.RollStep]events.HookStage{
	events.StepPostDrain: events.PostDrain, events.StepReboot: events.Reboot, events.StepRestore: events.Restore,
	events.StepDaemons: events.HookStage(events.StepDaemons), events.StepVerify: events.HookStage(events.StepVerify),
}

func (r *Roll) note(ctx context.Context, drain string, hook events.Hook) error {
	if hook.By = r.Request.By; hook.Stage != events.PreDrain {
		hook.Batch = r.Key
	}
	_, err := r.Service.Tell(ctx, wire.Word{ID: drain, Hook: &hook})
	return err
}

// closeNotes says in each drain's log that the same command starts afresh.
func (r *Roll) closeNotes(ctx context.Context, targets []events.RollTarget) error {
	for _, target := range targets {
		if target.Drain != "" && fsm.FollowsUp(r.Terms) {
			if err := r.note(ctx, target.Drain, events.Hook{Stage: events.BatchClosed}); err != nil {
				return err
			}
		}
	}
	return nil
}

// recall finds in the notes what a batch that has no log of its own did. It goes by UID, so that a namesake in
// another cluster, or a replaced node, is not taken for finished.
func (r *Roll) recall(ctx context.Context, targets []events.RollTarget) error {
	auditor, err := r.Auditor()
	if err != nil {
		return err
	}
	ids, _, err := wire.FindAll(ctx, auditor, wire.Query{Batch: r.Key, Since: time.Now().Add(-resumeWindow)})
	if err != nil {
		return err
	}
	for _, id := range slices.Backward(ids) {
		j, err := r.Load(ctx, id)
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(targets, func(t events.RollTarget) bool { return t.UID == j.Drain.Opened().UID }); i >= 0 {
			targets[i].Drain = id
			r.takeNotes(j.Log, &targets[i])
		}
	}
	for i := 0; i < len(targets) && !r.Restart && err == nil; i++ {
		err = (&targetRun{roll: r, index: i, RollTarget: targets[i]}).requireStillEmpty(ctx, "an interrupted run")
	}
	if !r.Restart {
		return err
	}
	err = r.closeNotes(ctx, targets)
	for i := range targets {
		targets[i].Step, targets[i].Drain, targets[i].LeftEmpty = events.StepPending, "", false
	}
	return err
}

// takeNotes brings a target to where its drain's notes lead.
func (r *Roll) takeNotes(log []events.Event, target *events.RollTarget) {
	step, boot, empty := events.StepPending, "", false
	for _, event := range log {
		switch hook := event.Hook; {
		case hook == nil || hook.Batch != r.Key || hook.Error != "":
		case hook.Stage == events.Cleared:
			step, boot = fsm.StepAfter(r.Terms, events.StepDrain), hook.Boot
		case hook.Stage == events.Finished:
			step, empty = events.StepDone, hook.LeftEmpty
		case hook.Stage == events.BatchClosed:
			step, empty = events.StepPending, false
		case hook.Stage == stageOf[step]:
			step = fsm.StepAfter(r.Terms, step)
		}
	}
	target.Step, target.Boot, target.LeftEmpty = fsm.ResumeAt(r.Terms, step, true), boot, empty
}
