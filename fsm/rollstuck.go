package fsm

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
)

// lostAfter leaves time for a Job to replace its pod, and for a command to find a service that has restarted.
const lostAfter = 10 * time.Second

// RollCommandState is what a watcher knows of a roll beyond its log.
type RollCommandState struct {
	// AbsentSince is zero while a command runs the roll. Stalled and WaitsFor are what that command last said.
	AbsentSince time.Time
	Stalled     time.Duration
	WaitsFor    []string
	// Alerted is set if the roll has an alert.
	Alerted bool
	// Succeeded is set if another roll of the same targets has been at work since this one last was.
	Succeeded bool
}

// RollStuck says why a roll needs a person. It has no blockers if the roll does not.
type RollStuck struct {
	Since time.Time
	// Target is that of the first blocker.
	Target   events.RollTarget
	Blockers []events.Blocker
}

// Stuck is the rule for "does this roll need a person?". IsDown reports whether the cluster has a target closed, or
// has lost it. A roll that failed long ago raises no new alert, since its nodes have been in other hands since.
func (r *RollMachine) Stuck(command RollCommandState, stuckAfter time.Duration, now time.Time, isDown func(events.RollTarget) bool) (stuck RollStuck) {
	tooOld := now.Sub(r.UpdatedAt) >= RollResumeWindow && !command.Alerted
	if !r.Resumable() || tooOld {
		return stuck
	}
	absent := !command.AbsentSince.IsZero()
	leftDown := func(t events.RollTarget) bool { return t.Closed && t.Step != events.StepDone && isDown(t) }
	awayTooLong := command.Alerted || now.Sub(command.AbsentSince) >= lostAfter
	rerun := "run its command again with --name " + r.ID
	switch {
	case r.State == events.RollFailed:
		stuck.Since = r.UpdatedAt
		for _, t := range unfinishedFirst(r.Targets) {
			if t.Closed && isDown(t) {
				stuck.add(events.ReasonRollFailed, t, "the roll has failed, and %s is closed or gone: %s; mend that and %s, or reopen it with allclear restore",
					nameOf(t), r.Reason, rerun)
			}
		}
	case absent && command.Succeeded && !slices.ContainsFunc(r.Targets, leftDown):
		return stuck // another roll has done its work
	case absent && awayTooLong:
		stuck.Since = command.AbsentSince
		for _, t := range r.atTheFront() {
			stuck.add(events.ReasonRollUnattended, t, "the roll has lost its command, with %s in the step %s; %s, or end it with allclear roll abort %s",
				nameOf(t), t.Step, rerun, r.ID)
		}
	case !absent && command.Stalled >= stuckAfter:
		stuck.Since = now.Add(-command.Stalled)
		for _, t := range r.atTheFront() {
			stuck.add(events.ReasonRollStalled, t, "the roll makes no progress, with %s in the step %s: it waits for %s; allclear roll skip %s %[1]s goes on without it",
				nameOf(t), t.Step, strings.Join(command.WaitsFor, "; "), r.ID)
		}
	}
	return stuck
}

// Succeeds reports whether the roll has worked on the same targets as the other, since that lost its command.
func (r *RollMachine) Succeeds(other *RollMachine) bool {
	return r.ID != other.ID && r.UpdatedAt.After(other.UpdatedAt) && len(other.Shared(r)) >= len(other.Targets)-other.Tally(events.StepLeftOut)
}

func unfinishedFirst(targets []events.RollTarget) []events.RollTarget {
	var unfinished, done []events.RollTarget
	for _, t := range targets {
		if t.Step == events.StepDone {
			done = append(done, t)
		} else {
			unfinished = append(unfinished, t)
		}
	}
	return append(unfinished, done...)
}

func (s *RollStuck) add(reason events.Reason, t events.RollTarget, format string, args ...any) {
	if len(s.Blockers) == 0 {
		s.Target = t
	}
	s.Blockers = append(s.Blockers, events.Blocker{Reason: reason, Subject: nameOf(t), Message: fmt.Sprintf(format, args...)})
}

// nameOf returns the target as it is typed.
func nameOf(t events.RollTarget) string {
	if t.Target.Alias != "" {
		return string(t.Target.Kind) + "/" + t.Target.Alias
	}
	return t.Target.String()
}

// atTheFront returns the targets that are in hand, or else the next, or else the last.
func (r *RollMachine) atTheFront() []events.RollTarget {
	inHand := slices.DeleteFunc(slices.Clone(r.Targets), func(t events.RollTarget) bool { return !Begun(t.Step) })
	if len(inHand) > 0 {
		return inHand
	}
	if i := slices.IndexFunc(r.Targets, func(t events.RollTarget) bool { return t.Step == events.StepPending }); i >= 0 {
		return r.Targets[i : i+1]
	}
	return r.Targets[max(len(r.Targets)-1, 0):]
}
