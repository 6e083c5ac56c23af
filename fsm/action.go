package fsm

import (
	"cmp"

	"github.com/allclear-io/allclear/events"
)

type actionKey struct {
	kind events.ActionKind
	uid  string
}

// changesAction reports whether the action is news. Tries that repeat an intent, or a failure, are logged once.
func (d *Drain) changesAction(action *events.Action) bool {
	key := actionKey{action.Kind, action.UID}
	last := d.actions[key]
	if action.Stage == events.ActionIntended {
		return !d.intended[key] || action.Undo != "" && action.Undo != d.target.Receipt || action.Kind == events.ActionRestore && last.Stage != events.ActionIntended
	}
	return last != *action
}

func (d *Drain) observeAction(action *events.Action) {
	key := actionKey{action.Kind, action.UID}
	d.actions[key] = *action
	d.intended[key] = d.intended[key] || action.Stage == events.ActionIntended
	d.target.Receipt = cmp.Or(action.Undo, d.target.Receipt)
}

// NeedsHalt reports whether the drain ended unfinished, and leaves something going: one of the orchestrator's own
// drains, or workloads that it took from their owners. Any engine may have taken one last, so each puts them back.
func (d *Drain) NeedsHalt() bool {
	if !d.State().Ended() || d.State() == events.Complete || d.loss != nil && d.loss.Outcome != "" {
		return false
	}
	for key := range d.intended {
		if key.kind == events.ActionDetach {
			return true
		}
	}
	return d.opened.Policy.Act && d.opened.Target.Kind == events.KindNomadNode && d.actions[actionKey{kind: events.ActionHalt}].Stage != events.ActionDone
}
