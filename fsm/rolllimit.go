package fsm

import (
	"fmt"
	"maps"
	"slices"

	"github.com/allclear-io/allclear/events"
)

// keepsFromTaking names what the read holds against the admission, with the limit of that wait. What another
// roll holds has that roll's limits.
func (r *RollRun) keepsFromTaking(t events.RollTarget, sight RollSight) (what string, l limit, _ error) {
	if !slices.Contains(sight.Admissions.Live, r.command.Run) {
		return "this command's lease to be renewed", r.timeout(), nil
	}
	others := r.roll.holdsOfOthers(sight.Admissions)
	if err := r.roll.Clash(sight.Admissions); err != nil && t.Step == events.StepPending {
		return "", l, err
	}
	for _, hold := range others {
		if hold.UID == t.UID && hold.Sole && FollowsUp(r.roll.Terms) {
			return fmt.Sprintf("roll %s, which has %s in hand", hold.Roll, hold.Name), l, nil
		}
	}
	if !beforeHook(t.Step) {
		return "", l, nil
	}
	what = r.downLimit(t, sight.Nodes, others)
	alone := len(others) == 0 && !slices.ContainsFunc(r.inHand(), func(own events.RollTarget) bool { return own.Target != t.Target })
	if alone && what != "" {
		return what + "; reopen or mend one, or raise the limit", r.timeout(), nil
	}
	return what, l, nil
}

func (r *RollMachine) holdsOfOthers(admissions RollAdmissions) (live []RollHold) {
	for _, hold := range admissions.Holds {
		if hold.Roll != r.ID && slices.Contains(admissions.Live, hold.Run) {
			live = append(live, hold)
		}
	}
	return live
}

// isInOtherHands reports whether another roll's command has the target, and so may share its drain.
func (r *RollMachine) isInOtherHands(t events.RollTarget, admissions RollAdmissions) bool {
	return slices.ContainsFunc(r.holdsOfOthers(admissions), func(hold RollHold) bool { return hold.UID == t.UID })
}

// downLimit is the rule of --max-down. It counts what the cluster shows, and what live rolls have admitted, which
// is before the cluster shows anything. A target that is down already costs nothing more.
func (r *RollRun) downLimit(t events.RollTarget, nodes []RollPoolNode, others []RollHold) string {
	if r.roll.Terms.MaxDown == 0 {
		return ""
	}
	down := r.downNodes(t, nodes, others)
	what := DownLimit(r.roll.Terms, len(nodes), down, t.UID)
	if what == "" {
		return ""
	}
	for _, own := range r.roll.Targets {
		if _, isDown := down[own.UID]; isDown && own.Step == events.StepPending && r.leftDown(own) {
			r.admission.preferred = own.UID
		}
	}
	return what
}

// DownLimit returns what --max-down has a target wait for, or nothing. Down holds the names of the pool's nodes that are so, by UID.
func DownLimit(terms events.RollTerms, pool int, down map[string]string, uid string) string {
	allowed := terms.MaxDown
	if terms.MaxDownPercent {
		allowed = max(pool*allowed/100, 1)
	}
	if _, already := down[uid]; already || terms.MaxDown == 0 || len(down) < allowed {
		return ""
	}
	return fmt.Sprintf("a node to come back: --max-down allows %d, and these %d are cordoned, not ready or being rolled: %s",
		allowed, len(down), fewOf(slices.Sorted(maps.Values(down))))
}

// downNodes returns their names by UID. No admission of the target itself counts: another roll's
// may be of a drain that has failed, on a node that is back at work.
func (r *RollRun) downNodes(t events.RollTarget, nodes []RollPoolNode, others []RollHold) map[string]string {
	down := map[string]string{}
	counted := map[string]bool{}
	for _, node := range nodes {
		counted[node.UID] = true
		if node.Closed || !node.Ready {
			down[node.UID] = r.command.Describe(node.Target)
		}
	}
	for _, hold := range others {
		if counted[hold.UID] && hold.UID != t.UID {
			down[hold.UID] = hold.Name + " in roll " + hold.Roll
		}
	}
	hasSpare := slices.ContainsFunc(nodes, func(node RollPoolNode) bool { return r.isNew(node) && node.Ready })
	for i, own := range r.roll.Targets {
		if own.UID == t.UID {
			continue
		}
		endedByHook := own.Closed && own.Hook != "" && !counted[own.UID]
		unreplaced := r.roll.Terms.ExpectReplacement && endedByHook
		switch {
		case Begun(own.Step) && !r.attempt(i).failed: // also one that its hook has deleted
			down[own.UID] = r.name(i) + " in roll " + r.roll.ID
		case unreplaced && !hasSpare:
			down[own.UID] = r.name(i) + ", which nothing has replaced"
		case own.Replacement != nil: // Nomad lists a node that has gone as down
			delete(down, own.UID)
		}
	}
	return down
}
