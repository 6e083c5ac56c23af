package fsm

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// RollResumeWindow is how long a roll with no name can be resumed. After that the same command is a new roll.
const RollResumeWindow = 7 * 24 * time.Hour

// RollCommand is what a person asked of a roll.
type RollCommand struct {
	// Identity has no ID. Its Name may be one.
	Identity events.RollIdentity
	Terms    events.RollTerms
	// Targets are those that were named, or that the selector picked.
	Targets []events.Target
	// Run is unique to this command.
	Run, By                       string
	BySelector, PreDrain, Restart bool
	// The limits, of which zero is none, and the pause between targets.
	Timeout, RebootTimeout, HookTimeout, Interval time.Duration
	// Opens, if set, returns when the window next opens, or the zero time while it is open.
	Opens func(now time.Time) time.Time
	// Describe names a target for a person.
	Describe func(events.Target) string
}

// RollStart is how a command begins.
type RollStart int

// The ways to begin.
const (
	StartAfresh RollStart = iota
	// StartAttached takes the earlier roll over, and StartCarriedOn copies it under a new ID.
	StartAttached
	StartCarriedOn
	// StartDone changes nothing, because the earlier roll is complete.
	StartDone
)

// The refusals to begin that have an exit code of their own.
var (
	ErrRollAborted = errors.New("aborted")
	// ErrRollMisused marks a command that contradicts the roll which it names.
	ErrRollMisused = errors.New("give --restart to begin anew")
)

// SameRoll reports whether a command with this identity means the roll with the other.
func SameRoll(command, roll events.RollIdentity) bool {
	// A service's name is bound to one cluster, so it gives no site.
	sameSite := roll.Site.Same(command.Site) || roll.Site.Endpoint == "" || command.Site.Endpoint == ""
	if command.Name != "" {
		sameName := command.Name == roll.Name || command.Name == roll.ID
		return sameSite && sameName
	}
	sameCommand := roll.Key == command.Key && roll.Pods == command.Pods
	return sameSite && roll.Name == "" && sameCommand
}

// Start is the rule for "is this the same roll?". Earlier is the latest that the command means, or nil, and live
// says whether another command runs that.
func (c RollCommand) Start(earlier *RollMachine, live bool, now time.Time) (RollStart, error) {
	if earlier == nil {
		return StartAfresh, nil
	}
	named := c.Identity.Name != ""
	forgotten := !named && now.Sub(earlier.UpdatedAt) >= RollResumeWindow
	concluded := earlier.Reported || earlier.State == events.RollAborted || earlier.CarriedOnAs != ""
	over := !named && concluded
	switch {
	case live && c.isDoneOnlyOnce():
		return 0, fmt.Errorf("another command, run by %s, is running roll %s; allclear roll status %[2]s shows it", earlier.By, earlier.ID)
	case live, c.Restart, forgotten, over: // two commands that only drain share each drain
		return StartAfresh, nil
	}
	return c.takeUp(earlier)
}

// takeUp decides on an earlier roll that the command may resume, and that no other command runs.
func (c RollCommand) takeUp(earlier *RollMachine) (RollStart, error) {
	switch {
	case earlier.Damage != "":
		return 0, earlier.Damaged()
	case !c.fits(earlier):
		return 0, fmt.Errorf("roll %s is of other targets; choose another --name, or %w", earlier.ID, ErrRollMisused)
	case earlier.State == events.RollAborted:
		return 0, fmt.Errorf("%w; choose another --name, or give --restart to do every target again", earlier.aborted())
	case earlier.State == events.RollComplete:
		return c.afterComplete(earlier)
	case c.Terms.ByZone && !earlier.Terms.ByZone:
		return 0, fmt.Errorf("roll %s began without --by-zone, and keeps its order; %w", earlier.ID, ErrRollMisused)
	case earlier.State == events.RollFailed && c.Identity.Name == "":
		return StartCarriedOn, nil
	}
	return StartAttached, nil
}

func (c RollCommand) afterComplete(earlier *RollMachine) (RollStart, error) {
	switch {
	case c.Terms.PostDrain != "" && earlier.Terms.PostDrain == "":
		return 0, fmt.Errorf("roll %s is complete, and ran no post-drain hook; choose another --name, or %w", earlier.ID, ErrRollMisused)
	case c.isDoneOnlyOnce():
		return StartDone, nil
	}
	return StartAfresh, nil
}

func (c RollCommand) isDoneOnlyOnce() bool { return c.Identity.Name != "" || FollowsUp(c.Terms) }

// fits reports whether the command picks its targets as the roll did. Format 1 did not record how.
func (c RollCommand) fits(earlier *RollMachine) bool {
	if earlier.Pods != c.Identity.Pods {
		return false
	}
	if earlier.Scope != "" {
		return earlier.Scope == c.Identity.Scope
	}
	if earlier.Key == c.Identity.Key {
		return true
	}
	if c.BySelector {
		return earlier.Resumable() // the selector is read again
	}
	return slices.EqualFunc(c.Targets, earlier.Targets, func(typed events.Target, t events.RollTarget) bool {
		return keyOf(typed) == keyOf(t.Target) || typed.Name == t.Target.Alias
	})
}

func (r *RollMachine) aborted() error {
	return fmt.Errorf("roll %s was %w %s", r.ID, ErrRollAborted, r.Reason)
}

// InZoneOrder keeps each zone's targets together, and the zones in the order of their first.
func InZoneOrder(targets []events.RollTarget) {
	rank := map[string]int{}
	for i, target := range targets {
		rank[target.Zone] = cmp.Or(rank[target.Zone], i+1)
	}
	slices.SortStableFunc(targets, func(a, b events.RollTarget) int { return rank[a.Zone] - rank[b.Zone] })
}

// Membership is the rule for "whose targets are these now?". Members are what the selector picks. A node that has
// joined may be a replacement, so no hook runs on it.
func (r *RollMachine) Membership(members []events.RollTarget) (facts []events.RollFact) {
	picked := map[targetKey]bool{}
	for _, member := range members {
		picked[keyOf(member.Target)] = true
	}
	known := map[targetKey]bool{}
	for i, t := range r.Targets {
		key := keyOf(t.Target)
		known[key] = true
		switch {
		case t.Step == events.StepPending && !picked[key] && len(t.Drains) == 0:
			facts = append(facts, events.RollFact{Type: events.TargetLeaveOut, Target: i, Reason: leftSelector})
		case t.Step == events.StepLeftOut && picked[key] && r.Terms.PostDrain == "":
			facts = append(facts, events.RollFact{Type: events.TargetQueue, Target: i, Hook: t.Hook})
		}
	}
	var joined []events.RollTarget
	for _, member := range members {
		if known[keyOf(member.Target)] || r.Terms.ExpectReplacement {
			continue
		}
		if r.Terms.PostDrain != "" {
			member.Step = events.StepLeftOut
			member.Reason = "it joined after the roll began, and is not done"
		}
		joined = append(joined, member)
	}
	if len(joined) > 0 {
		facts = append(facts, events.RollFact{Type: events.RollJoin, Targets: joined})
	}
	return facts
}

const leftSelector = "it left the selector before its turn"

// targetKey leaves out the alias, which only the cluster gives.
type targetKey struct {
	kind            events.Kind
	namespace, name string
}

func keyOf(target events.Target) targetKey {
	return targetKey{target.Kind, target.Namespace, target.Name}
}

// SpeaksFor reports whether exit 0 of a later command says that the target is still closed and clear. Without a
// hook, the caller switches it off. With one, that holds if the roll finished it so, or failed with it closed.
func (r *RollMachine) SpeaksFor(t events.RollTarget) bool {
	if r.Terms.Restore || !closable(t.Target) {
		return false
	}
	if t.Step != events.StepDone {
		failedAfterHook := Begun(t.Step) && t.Hook == events.HookPassed && t.Error != ""
		return failedAfterHook && t.Closed && !r.Terms.ExpectReplacement
	}
	emptyInUnfinishedRoll := t.LeftEmpty && r.State != events.RollComplete
	return r.Terms.PostDrain == "" || emptyInUnfinishedRoll
}

// Confirm is the rule for "is a complete roll still all that the selector picks?". Without a hook, the caller would
// switch off a node that has joined, so that is an error. With one, it gets a notice.
func (c RollCommand) Confirm(complete *RollMachine, members []events.RollTarget) (notice string, _ error) {
	var undone []string
	for _, member := range members {
		if !complete.hasDone(member) {
			undone = append(undone, c.Describe(member.Target))
		}
	}
	if len(undone) == 0 {
		return "", nil
	}
	if c.Terms.PostDrain == "" {
		return "", fmt.Errorf("roll %s is complete, but the selector picks more now: %s; choose another --name, or give --restart", complete.ID, fewOf(undone))
	}
	return fmt.Sprintf("not done, since they joined the selector after roll %s began: %s", complete.ID, fewOf(undone)), nil
}

// hasDone reports whether the roll has finished the node, or that has taken the place of one of its targets.
func (r *RollMachine) hasDone(node events.RollTarget) bool {
	return slices.ContainsFunc(r.Targets, func(t events.RollTarget) bool {
		finished := t.Step == events.StepDone && keyOf(t.Target) == keyOf(node.Target)
		return finished || isReplacedBy(t, node.UID)
	})
}

// Shared returns the roll's targets that the other has too.
func (r *RollMachine) Shared(other *RollMachine) (shared []events.Target) {
	for _, t := range r.Targets {
		if slices.ContainsFunc(other.Targets, func(theirs events.RollTarget) bool { return sameMachine(theirs, t) }) {
			shared = append(shared, t.Target)
		}
	}
	return shared
}

// Overlap says that a fresh roll shares targets with an unfinished one, and how to carry that on instead.
func (c RollCommand) Overlap(fresh, other *RollMachine, now time.Time) string {
	forgotten := other.Name == "" && now.Sub(other.UpdatedAt) >= RollResumeWindow
	if !other.Resumable() || forgotten || other.Damage != "" {
		return ""
	}
	var names []string
	for _, target := range fresh.Shared(other) {
		names = append(names, c.Describe(target))
	}
	way := "press Ctrl-C, and run this command with --name " + other.ID
	if !c.fits(other) {
		way = "press Ctrl-C, and run its own command again"
	}
	return fmt.Sprintf("this starts afresh over %s of the unfinished roll %s, which has %d of %d done; to carry that on instead, %s",
		fewOf(names), other.ID, other.Tally(events.StepDone), len(other.Targets), way)
}

// Clash fails if another command is about to run, or has just run, the roll's own hook on a target that is still to do.
func (r *RollMachine) Clash(admissions RollAdmissions) error {
	for _, hold := range r.holdsOfOthers(admissions) {
		isHeld := func(t events.RollTarget) bool { return t.UID == hold.UID && t.Step == events.StepPending }
		if hold.Hook != "" && hold.Hook == r.Terms.PostDrain && slices.ContainsFunc(r.Targets, isHeld) {
			return fmt.Errorf("%s is in the hands of roll %s, which runs the same hook", hold.Name, hold.Roll)
		}
	}
	return nil
}

// Tell returns what a person should hear of a fact that the roll has just folded.
func (r *RollMachine) Tell(fact events.RollFact, describe func(events.Target) string) (lines []string) {
	var targets []events.RollTarget
	switch fact.Type {
	case events.RollAbort:
		return []string{"the roll was aborted " + r.Reason + "; the targets that have begun are carried through, unless allclear roll skip ends them"}
	case events.TargetOpen:
		if t := r.Targets[fact.Target]; t.Step == events.StepDone {
			return []string{describe(t.Target) + " is no longer closed"}
		}
	case events.RollJoin:
		targets = fact.Targets
	case events.TargetLeaveOut, events.TargetSetAside, events.TargetSkip:
		targets = r.Targets[fact.Target : fact.Target+1]
	}
	for _, t := range targets {
		name := describe(t.Target)
		switch t.Step {
		case events.StepLeftOut:
			lines = append(lines, name+" is left out: "+t.Reason)
		case events.StepSetAside:
			lines = append(lines, name+" is set aside: "+t.Error)
		default:
			lines = append(lines, name+" has joined the selector, and is drained too")
		}
	}
	return lines
}

// sameMachine goes by UID. Pods that are picked by a selector alone have none of their own.
func sameMachine(a, b events.RollTarget) bool {
	if a.UID == "" || a.UID != b.UID {
		return false
	}
	return closable(a.Target) || a.Target == b.Target
}

func fewOf(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
