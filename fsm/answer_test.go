package fsm_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// guardPod is the UID of the guard's own pod.
const guardPod = "guard"

var wholeGuard = events.Guard{Gentle: true, Hold: true}

func guarded(t *testing.T, guard events.Guard) *driver {
	return open(t, fsm.Rules, events.Policy{Guard: guard})
}

func marked(uid string, phase events.Phase, marks events.Marks) events.Event {
	marks.Read = true
	return port.Workload(events.Workload{UID: uid, Namespace: "shop", Name: uid, Host: "n", Rev: 1, Phase: phase, Marks: marks})
}

func unmarked(uid string, phase events.Phase) events.Event { return marked(uid, phase, events.Marks{}) }

// answers has a user ask to evict the pod, and logs that. It returns the refusal.
func (d *driver) answers(by, uid string, want events.Answer) string {
	d.t.Helper()
	answered, refusal := d.drain.Answer(events.Eviction{UID: uid, Workload: "shop/" + uid, OfGuard: uid == guardPod, By: by}, d.now)
	if answered.Answer != want || (refusal != "") != (want == events.Refused) {
		d.t.Fatalf("the answer for %s is %+v with %q, want %s", uid, answered, refusal, want)
	}
	d.see(events.Event{Type: events.TypeTick, Eviction: &answered})
	return refusal
}

func TestPatienceSuitsTheTool(t *testing.T) {
	for name, c := range map[string]struct {
		by          string
		target      events.TargetState
		given, want time.Duration
	}{
		"kubectl":                     {by: "alice", want: 10 * time.Minute},
		"Karpenter":                   {target: events.TargetState{Tool: "karpenter"}, want: 10 * time.Minute},
		"Karpenter on a spot node":    {target: events.TargetState{Tool: "karpenter", Spot: true}, want: 45 * time.Second},
		"the termination handler":     {by: "system:serviceaccount:kube-system:aws-node-termination-handler", want: 45 * time.Second},
		"the autoscaler, by its mark": {target: events.TargetState{Tool: "cluster-autoscaler"}, want: 90 * time.Second},
		"the autoscaler, overruled":   {by: "cluster-autoscaler", given: 3 * time.Minute, want: 3 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			c.target.Closed = true
			d := guarded(t, events.Guard{Gentle: true, Patience: events.Duration(c.given)})
			d.see(port.Target(c.target), marked("db", events.PhaseRunning, events.Marks{Drain: "wait"}))
			end := d.now.Add(c.want).UTC().Format(time.RFC3339)
			if refusal := d.answers(c.by, "db", events.Refused); !strings.Contains(refusal, end) {
				t.Errorf("the refusal does not name %s: %s", end, refusal)
			}
			d.after(c.want-time.Second).answers(c.by, "db", events.Refused)
			d.after(time.Second).answers(c.by, "db", events.GaveWay)
		})
	}
}

func TestGivingWayIsHarmAndALaterRunGetsNewPatience(t *testing.T) {
	d := guarded(t, events.Guard{Gentle: true, Hold: true, Patience: events.Duration(time.Minute)})
	d.see(marked("db", events.PhaseRunning, events.Marks{Drain: "wait"}))
	d.answers("alice", "db", events.Refused)
	d.answers("alice", guardPod, events.Refused)
	d.after(time.Minute).answers("alice", "db", events.GaveWay)
	d.answers("alice", guardPod, events.GaveWay)
	d.after(time.Minute).answers("alice", "db", events.GaveWay)
	d.answers("alice", guardPod, events.Allowed)
	harm := d.drain.Verdict().Harm
	isOther := func(one events.Harm) bool { return one.Kind != events.HarmGuardGaveWay || one.Workload != "shop/db" }
	if len(harm) != 2 || slices.ContainsFunc(harm, isOther) {
		t.Fatalf("want the eviction and the hold once each, got %+v", harm)
	}
	d.after(time.Hour).answers("alice", "db", events.Refused)
	d.answers("alice", guardPod, events.Refused)
}

// releasedBesideSpared returns a drain whose tool has asked for the guard's pod alone, and may go on.
func releasedBesideSpared(t *testing.T, guard events.Guard, spared ...events.Event) *driver {
	d := guarded(t, guard).see(spared...)
	d.answers("alice", guardPod, events.Refused)
	d.after(5*time.Second).hears(events.SignList).answers("alice", guardPod, events.Allowed)
	return d
}

func TestAReleaseIsTakenBack(t *testing.T) {
	for name, change := range map[string]func(*driver){
		"when the tool asks for more":     func(d *driver) { d.answers("alice", "dns", events.Allowed) },
		"when a spared pod is forced out": func(d *driver) { d.see(unmarked("dns", events.PhaseVanished)) },
		"when work lands":                 func(d *driver) { d.see(unmarked("late", events.PhaseStopping)) },
	} {
		t.Run(name, func(t *testing.T) {
			d := releasedBesideSpared(t, wholeGuard, unmarked("dns", events.PhaseRunning))
			change(d)
			d.answers("alice", guardPod, events.Refused)
		})
	}
}

func TestALaterTierIsNotLetGoUnrecorded(t *testing.T) {
	d := releasedBesideSpared(t, events.Guard{Hold: true, Patience: events.Duration(time.Minute)}, unmarked("dns", events.PhaseRunning))
	d.after(time.Minute).answers("alice", "dns", events.Allowed)
	d.answers("alice", guardPod, events.GaveWay)
}

func TestALaterTierKeepsItsOrder(t *testing.T) {
	d := releasedBesideSpared(t, wholeGuard, unmarked("first", events.PhaseRunning), marked("last", events.PhaseRunning, events.Marks{Order: "1"}))
	d.answers("alice", "last", events.Refused)
	d.after(5*time.Second).answers("alice", "last", events.Allowed) // the tool spares the first after all
}

func TestAClosingThatTheDrainMissedBeginsANewRun(t *testing.T) {
	d := releasedBesideSpared(t, events.Guard{Hold: true, Patience: events.Duration(time.Minute)}, unmarked("dns", events.PhaseRunning))
	d.after(time.Minute)
	asks := func(want events.Answer) {
		t.Helper()
		answered, _ := d.drain.Answer(events.Eviction{UID: guardPod, OfGuard: true, ClosedRev: 9}, d.now)
		if answered.Answer != want {
			t.Fatalf("got %+v, want %s", answered, want)
		}
		d.see(events.Event{Type: events.TypeTick, Eviction: &answered})
	}
	asks(events.Refused)
	d.after(5 * time.Second)
	asks(events.Refused) // the earlier read proves nothing now
	d.hears(events.SignList)
	asks(events.Allowed)
}

func TestTheAnnotationOfAnEarlierClosingReleasesNothing(t *testing.T) {
	d := guarded(t, wholeGuard).see(port.Target(events.TargetState{Rev: 5, Closed: true, Unguarded: true}))
	for closedRev, want := range map[uint64]events.Answer{4: events.Allowed, 9: events.Refused} {
		if answered, _ := d.drain.Answer(events.Eviction{UID: guardPod, OfGuard: true, ClosedRev: closedRev}, d.now); answered.Answer != want {
			t.Errorf("for a closing at %d: got %+v, want %s", closedRev, answered, want)
		}
	}
}
