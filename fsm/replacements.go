package fsm

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// replacementsAreReady is the gate of --wait-replacements.
func (d *Drain) replacementsAreReady(gates *events.Gates) (blockers []blocker) {
	if !d.opened.Policy.WaitReplacements {
		return nil
	}
	for _, owner := range gates.Owners {
		excused := d.opened.Policy.Reopens && AwaitsReopening(owner)
		if !replaced(owner) && !excused {
			short := blockedBy(events.ReasonReplacementNotReady, owner.Name, shortfall(owner))
			blockers = append(blockers, concerning(owner.Workload, short)...)
		}
	}
	return blockers
}

// replaced is the rule for "has this owner made up for its loss?". One that was short of workloads
// before the drain does not hold it for that.
func replaced(owner events.Owner) bool {
	if isAtFullStrength(owner) {
		return true
	}
	// Drains that run at once see the same new workloads, so none can call a ready one its own while others start or are yet to be made.
	noneToCome := owner.Starting == 0 && unmade(owner) == 0
	return !owner.Undated && owner.Fresh >= owner.Lost && noneToCome
}

func isAtFullStrength(owner events.Owner) bool {
	if owner.Wanted != nil {
		return owner.Ready >= *owner.Wanted
	}
	return owner.Before > 0 && owner.Ready >= owner.Before
}

// AwaitsReopening reports whether all that the owner lacks is workloads that have no place while the node is closed.
func AwaitsReopening(owner events.Owner) bool {
	placed := owner
	placed.Ready += owner.Unplaced
	placed.Fresh += owner.Unplaced
	placed.Starting = max(owner.Starting-owner.Unplaced, 0)
	return !replaced(owner) && replaced(placed)
}

// unmade counts the workloads that the owner has yet to make, to have as many as before.
func unmade(owner events.Owner) int {
	needed := owner.Before
	if owner.Wanted != nil {
		needed = min(*owner.Wanted, cmp.Or(owner.Before, *owner.Wanted))
	}
	return max(needed-owner.Placed, 0)
}

func shortfall(owner events.Owner) string {
	lost := owner.Lost
	if owner.Wanted != nil {
		lost = min(lost, *owner.Wanted) // one replica may have been lost many times
	}
	message := fmt.Sprintf("%s has %d of %d replacements ready", owner.Name, owner.Fresh, max(lost, owner.Fresh+owner.Starting+unmade(owner)))
	if owner.Undated {
		message = fmt.Sprintf("%s has %d of %d allocations healthy", owner.Name, owner.Ready, owner.Placed+unmade(owner))
	}
	switch {
	case owner.Trouble != "":
		return message + "; " + owner.Trouble
	case unmade(owner) > 0:
		return fmt.Sprintf("%s; its controller has yet to make %d", message, unmade(owner))
	}
	return message
}
