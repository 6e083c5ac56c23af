package fsm

import "github.com/allclear-io/allclear/events"

// hooks is how the steps went that ran where the command was typed. Only the pre-drain hook bears on the outcome.
type hooks struct {
	preDrainPassed bool
	// failed is the step after the outcome that failed, and has not succeeded since.
	failed events.HookStage
}

func preDrainHookHasPassed(d *Drain) []blocker {
	if d.AwaitsHook() {
		return blockedBy(events.ReasonPreDrainHook, "", "the pre-drain hook has not finished; if its command was interrupted, run that again")
	}
	return nil
}

// AwaitsHook reports whether the drain may not touch the cluster until its pre-drain hook succeeds.
func (d *Drain) AwaitsHook() bool { return d.opened.Policy.PreDrain && !d.hooks.preDrainPassed }

type hookRan struct{ *events.Hook }

func (hookRan) isNews(*Drain) bool { return true }

func (f hookRan) apply(d *Drain) {
	passed := f.Error == ""
	switch ended := d.State().Ended(); {
	case ended && !passed:
		d.hooks.failed = f.Stage
	case ended && f.Stage == d.hooks.failed:
		d.hooks.failed = ""
	case !ended && f.Stage == events.PreDrain:
		d.hooks.preDrainPassed = passed
		if !passed {
			d.outcome.failure = "the pre-drain hook failed: " + f.Error
		}
	}
}
