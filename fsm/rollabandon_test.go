package fsm

import (
	"slices"
	"strings"
	"testing"

	"github.com/allclear-io/allclear/events"
)

func rollNode(name string, step events.RollStep, drain string) events.RollTarget {
	return events.RollTarget{Target: events.Target{Kind: events.KindNode, Name: name}, UID: name, Step: step, Drain: drain}
}

func TestWhatIsUndoneForARollWithNoCommand(t *testing.T) {
	roll := &RollMachine{Tainted: true, Targets: []events.RollTarget{
		rollNode("done", events.StepDone, "d0"),
		rollNode("draining", events.StepDrain, "d1"),
		rollNode("shared", events.StepDrain, "d2"),
		rollNode("once shared", events.StepDrain, "d3"),
		rollNode("pending", events.StepPending, ""),
	}}
	admissions := RollAdmissions{Live: []string{"live"}, Holds: []RollHold{
		{Roll: "other", Run: "live", UID: "shared"},
		{Roll: "third", Run: "dead", UID: "once shared"},
	}}
	for _, c := range []struct {
		cause                 events.RollFact
		drains                []string
		cancelsPlain, untaint bool
	}{
		{events.RollFact{Type: events.RollAbort}, []string{"d1", "d3"}, true, true},
		{events.RollFact{Type: events.RollOpen}, []string{"d1", "d3"}, false, true},
		{events.RollFact{Type: events.TargetSkip, Target: 1}, []string{"d1"}, true, false},
		{events.RollFact{Type: events.TargetSkip, Target: 2}, nil, true, false},
		{events.RollFact{Type: events.RollHandOn}, nil, true, true},
	} {
		got := roll.Abandonment(c.cause, admissions)
		cancelsRightly := got.Cancels(events.Policy{Gentle: true}) && got.Cancels(events.Policy{}) == c.cancelsPlain
		if !slices.Equal(got.Drains, c.drains) || got.Untaint != c.untaint || !cancelsRightly {
			t.Errorf("%s of target %d: got %+v", c.cause.Type, c.cause.Target, got)
		}
	}
}

func TestANodeThatJoinedACompleteRoll(t *testing.T) {
	complete := &RollMachine{Targets: []events.RollTarget{rollNode("old", events.StepDone, "d0")}}
	grown := []events.RollTarget{rollNode("old", events.StepPending, ""), rollNode("new", events.StepPending, "")}
	command := RollCommand{Describe: events.Target.String}
	if notice, err := command.Confirm(complete, grown[:1]); notice != "" || err != nil {
		t.Errorf("with the same nodes: %q, %v", notice, err)
	}
	if _, err := command.Confirm(complete, grown); err == nil || !strings.Contains(err.Error(), "node/new") {
		t.Errorf("without a hook the caller would switch it off, but the error is %v", err)
	}
	command.Terms.PostDrain = "digest"
	if notice, err := command.Confirm(complete, grown); err != nil || !strings.Contains(notice, "node/new") {
		t.Errorf("with a hook: %q, %v", notice, err)
	}
}
