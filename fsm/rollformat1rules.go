package fsm

import (
	"fmt"
	"slices"
	"strings"

	"github.com/allclear-io/allclear/events"
)

// These were the rules of format 1. They are exported, so they stay, but no roll is run by them.

// ResumeAt is the rule for "where does a new command take this target up?". A hook never runs on an old verdict, and
// without a follow-up a target is drained again, so that its verdict speaks for now. A failed roll held nothing.
//
// Deprecated: RollMachine decides that.
func ResumeAt(terms events.RollTerms, step events.RollStep, failed bool) events.RollStep {
	wanted := wantedSteps(terms)
	redrain := step == events.StepDrain || step == events.StepPostDrain
	unproven := redrain || step == events.StepSetAside
	switch {
	case step == events.StepDone && !FollowsUp(terms), failed && unproven:
		return events.StepPending
	case redrain:
		return events.StepDrain
	case Begun(step) && !wanted[step]:
		return StepAfter(terms, step)
	}
	return step
}

// Fleet is what a roll's admissions are decided by, beside the log.
type Fleet struct {
	// Nodes are those that the limit counts, by UID.
	Nodes map[string]FleetNode
	// Attached holds the rolls that a command runs now.
	Attached map[string]bool
	// Shut says why the window is closed, if it is.
	Shut string
}

// FleetNode is a node that is down if it is cordoned or not ready.
type FleetNode struct {
	Name string
	Down bool
}

// Handler returns another roll whose command has that target in hand, and will follow its drain up.
func (all Rolls) Handler(r *Roll, uid string, attached map[string]bool) (*Roll, events.RollStep) {
	for _, other := range all {
		bothFollowUp := FollowsUp(other.Terms) && FollowsUp(r.Terms)
		if other.ID == r.ID || !attached[other.ID] || !bothFollowUp {
			continue
		}
		for _, t := range other.Targets {
			if t.UID == uid && Begun(t.Step) {
				return other, t.Step
			}
		}
	}
	return nil, ""
}

// Admits is the rule for "may this target begin?". It returns what it waits for, or nothing.
//
// Deprecated: RollRun decides that.
func (all Rolls) Admits(r *Roll, i int, fleet Fleet) string {
	target := r.Targets[i]
	var busy int
	for _, t := range r.Targets {
		if !Begun(t.Step) {
			continue
		}
		busy++
		if r.Terms.ByZone && t.Zone != target.Zone {
			return fmt.Sprintf("the zone %q to be finished", t.Zone)
		}
	}
	other, step := all.Handler(r, target.UID, fleet.Attached)
	switch {
	case r.State == events.RollPaused:
		return "allclear roll resume " + r.ID
	case r.State != events.RollRunning:
		return "nothing: the roll is " + string(r.State)
	case busy >= r.Terms.AtOnce:
		return "the targets that have begun"
	case fleet.Shut != "":
		return fleet.Shut
	case other != nil:
		return fmt.Sprintf("roll %s, which has %s in its step %s", other.ID, target.Target, step)
	}
	return all.downLimit(r, target.UID, fleet)
}

// downLimit counts a node from the moment that a roll admits it, which is before the cluster shows anything.
func (all Rolls) downLimit(r *Roll, uid string, fleet Fleet) string {
	limit := r.Terms.MaxDown
	if limit == 0 {
		return ""
	}
	if r.Terms.MaxDownPercent {
		limit = max(len(fleet.Nodes)*limit/100, 1)
	}
	down := map[string]string{}
	for uid, node := range fleet.Nodes {
		if node.Down {
			down[uid] = node.Name
		}
	}
	for _, other := range all {
		if other.State.Ended() && !fleet.Attached[other.ID] {
			continue
		}
		for _, t := range other.Targets {
			// A node that its hook has deleted or replaced is still missing from its own roll's count.
			_, inFleet := fleet.Nodes[t.UID]
			sameCommand := other.Key == r.Key && other.Site.Same(r.Site)
			counted := inFleet || sameCommand
			if Begun(t.Step) && counted {
				down[t.UID] = t.Target.String() + " in roll " + other.ID
			}
		}
	}
	if _, already := down[uid]; already || len(down) < limit {
		return ""
	}
	var names []string
	for _, name := range down {
		names = append(names, name)
	}
	slices.Sort(names)
	return fmt.Sprintf("a node to come back: --max-down allows %d, and these %d are cordoned, not ready or being rolled: %s; reopen or mend one, or raise the limit",
		limit, len(down), strings.Join(names[:min(len(names), 5)], ", "))
}
