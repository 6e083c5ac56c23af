package fsm_test

import (
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func inheritedBy(opened events.Opened, last *fsm.Past, others []fsm.Past, now time.Time) string {
	var names []string
	for _, event := range (fsm.Inheritance{Last: last, Others: others}).Opening(opened, nil, now) {
		if w := event.Workload; w != nil && w.Inherited {
			names = append(names, w.UID)
		}
	}
	return strings.Join(names, " ")
}

func TestWhatTheNextDrainInherits(t *testing.T) {
	workload := func(uid string, phase events.Phase) events.Event {
		return port.Workload(events.Workload{UID: uid, Name: uid, Host: "n", Rev: 1, Phase: phase})
	}
	last := open(t, fsm.Rules, events.Policy{}).see(
		workload("running", events.PhaseRunning), workload("stopping", events.PhaseStopping),
		workload("vanished", events.PhaseVanished), workload("stopped", events.PhaseStopped),
		events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "me"}})
	next := last.drain.Opened()
	next.ID = "next"
	for after, want := range map[time.Duration]string{time.Minute: "running stopping vanished", 48 * time.Hour: "stopping vanished"} {
		if got := inheritedBy(next, &fsm.Past{ID: "id", Drain: &last.drain}, nil, last.now.Add(after)); got != want {
			t.Errorf("after %s: got %q, want %q", after, got, want)
		}
	}
}

func TestANodeInheritsALostTaskWhileItsSuccessorStillStops(t *testing.T) {
	job := events.Opened{ID: "job", UID: "job", Target: events.Target{Kind: events.KindNomadJob, Namespace: "default", Name: "api"}}
	other := (&driver{t: t, now: time.Now()}).see(
		events.Event{Type: events.TypeOpened, Opened: &job, Rules: fsm.Rules},
		port.Workload(events.Workload{UID: "lost", Name: "lost", Host: "n", Rev: 1, Phase: events.PhaseStopping, Untracked: true}),
		port.Workload(events.Workload{UID: "elsewhere", Name: "elsewhere", Host: "m", Rev: 1, Phase: events.PhaseLost}),
		port.Workload(events.Workload{UID: "plain", Name: "plain", Host: "n", Rev: 1, Phase: events.PhaseStopping}))
	node := events.Opened{ID: "node", UID: "n", Target: events.Target{Kind: events.KindNomadNode, Name: "n"}}
	if got := inheritedBy(node, nil, []fsm.Past{{ID: job.ID, Target: job.Target, Drain: &other.drain}}, other.now); got != "lost" {
		t.Fatalf("got %q", got)
	}
}

func TestATargetInheritsEachVanishedPodThatMayBeItsOwn(t *testing.T) {
	vanished := func(name, namespace, group string) events.Event {
		owner := events.Controller{Kind: "ReplicaSet", Name: group + "-1", Group: group}
		return port.Workload(events.Workload{UID: name, Namespace: namespace, Name: name, Host: "n", Controller: owner, Rev: 1, Phase: events.PhaseVanished})
	}
	node := events.Opened{ID: "node", UID: "n", Target: events.Target{Kind: events.KindNode, Name: "n"}}
	other := (&driver{t: t, now: time.Now()}).see(events.Event{Type: events.TypeOpened, Opened: &node, Rules: fsm.Rules},
		vanished("web", "shop", "web"), vanished("api", "shop", "api"), vanished("dns", "system", "dns"))
	for want, target := range map[string]events.Target{
		"web":         {Kind: events.KindDeployment, Namespace: "shop", Name: "web", Old: true},
		"web api":     {Kind: events.KindPods, Namespace: "shop", Selector: "app=web"},
		"web api dns": {Kind: events.KindPods, Node: "n", Selector: "app=web"},
		"":            {Kind: events.KindPods, Node: "m", Selector: "app=web"},
	} {
		past := fsm.Past{ID: node.ID, Target: node.Target, Drain: &other.drain}
		if got := inheritedBy(events.Opened{ID: "next", UID: "next", Target: target}, nil, []fsm.Past{past}, other.now); got != want {
			t.Errorf("%s inherits %q, want %q", target, got, want)
		}
		if len(fsm.Unsettled{}.Concerning(target, []string{node.ID})) != 1 {
			t.Errorf("%s overlooks an open drain", target)
		}
	}
}

// leftBy is the drain of one pod on the node n, which has just been asked to stop and has a minute for that.
func leftBy(t *testing.T, phase events.Phase) *driver {
	opened := events.Opened{ID: "pod", UID: "old", Target: events.Target{Kind: events.KindPod, Namespace: "shop", Name: "db-0"}}
	pod := events.Workload{UID: "old", Namespace: "shop", Name: "db-0", Host: "n", Rev: 7, Phase: phase, Grace: events.Duration(time.Minute)}
	seen := port.Workload(pod)
	seen.Position = 7
	return (&driver{t: t, now: time.Now()}).see(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules}, seen)
}

func (d *driver) past() fsm.Past {
	opened := d.drain.Opened()
	return fsm.Past{ID: opened.ID, Target: opened.Target, Drain: &d.drain}
}

var (
	nextOfNode = events.Opened{ID: "node", UID: "n", Target: events.Target{Kind: events.KindNode, Name: "n"}}
	cancelling = events.Event{Type: events.TypeCancel, Cancel: &events.Statement{By: "me"}}
)

// inheritedFrom returns what the next drain inherits, if that is what has become of the pods that were left stopping.
func inheritedFrom(from fsm.Inheritance, fate func([]events.Workload) fsm.Gone, now time.Time) (count int) {
	from.Gone = fate(from.Unwatched(nextOfNode, now))
	for _, event := range from.Opening(nextOfNode, nil, now) {
		if event.Workload != nil && event.Workload.Inherited {
			count++
		}
	}
	return count
}

func untold(stopping []events.Workload) fsm.Gone { return fsm.Gone{Untold: stopping} }
func unread(stopping []events.Workload) fsm.Gone { return fsm.Gone{Suspect: stopping} }
func recorded([]events.Workload) fsm.Gone        { return fsm.Gone{} }

// told is the fate of pods whose last records have the phase, and a container that was lost unless the time is zero.
func told(phase events.Phase, lostStart time.Time) func([]events.Workload) fsm.Gone {
	return func(stopping []events.Workload) fsm.Gone {
		for i := range stopping {
			stopping[i].Phase = phase
			stopping[i].LostStart = lostStart
		}
		return fsm.Gone{Told: stopping}
	}
}

var forced = told(events.PhaseVanished, time.Time{})

func TestWhenAStoppingPodIsHandedToOtherTargets(t *testing.T) {
	for name, test := range map[string]struct {
		watched, idle, later time.Duration
		fate                 func([]events.Workload) fsm.Gone
		want                 int
	}{
		"it has its record":                {fate: recorded},
		"within its grace period":          {later: 30 * time.Second, fate: untold, want: 1},
		"after its grace period":           {later: 2 * time.Minute, fate: untold},
		"seen to be force-deleted":         {later: 2 * time.Minute, fate: forced, want: 1},
		"seen to stop":                     {fate: told(events.PhaseStopped, time.Time{})},
		"seen to be lost by its runtime":   {later: time.Hour, fate: told(events.PhaseStopped, time.Now()), want: 1},
		"its history could not be read":    {later: time.Hour, fate: unread, want: 1},
		"seen overdue":                     {watched: 2 * time.Minute, later: time.Hour, fate: untold, want: 1},
		"seen overdue, over a day ago":     {watched: 2 * time.Minute, later: 25 * time.Hour, fate: untold},
		"cancelled long after it last ran": {idle: time.Hour, later: time.Second, fate: untold},
	} {
		other := leftBy(t, events.PhaseStopping)
		other.now = other.now.Add(test.watched)
		other.see(port.TimePassed())
		other.now = other.now.Add(test.idle)
		other.see(cancelling)
		from := fsm.Inheritance{Others: []fsm.Past{other.past()}}
		if got := inheritedFrom(from, test.fate, other.now.Add(test.later)); got != test.want {
			t.Errorf("%s: %d inherited, want %d", name, got, test.want)
		}
		list, _ := fsm.Unsettled{}.With(&other.drain, "key", nil)
		if got := list.Concerning(nextOfNode.Target, nil); len(got) != 1 {
			t.Errorf("%s: the node's drain would read %q", name, got)
		}
	}
}

func TestADrainInBetweenHidesNoStoppingPod(t *testing.T) {
	other := leftBy(t, events.PhaseStopping).see(cancelling)
	earlier := nextOfNode
	earlier.ID = "earlier"
	opened := events.Event{Type: events.TypeOpened, Opened: &earlier, Rules: fsm.Rules}
	// A daemon is one that a node's retry does not inherit while it only runs.
	running := port.Workload(events.Workload{UID: "old", Host: "n", Name: "db-0", Rev: 1, Phase: events.PhaseRunning, Last: true})
	for name, seen := range map[string][]events.Event{"missed it": {opened}, "saw it running": {opened, running}} {
		last := (&driver{t: t, now: other.now.Add(time.Second)}).see(seen...).see(cancelling)
		from := fsm.Inheritance{Last: new(last.past()), Others: []fsm.Past{other.past()}}
		if got := inheritedFrom(from, forced, last.now); got != 1 {
			t.Errorf("the last drain %s: %d inherited", name, got)
		}
	}
}

func TestAPodInheritsItsNamesake(t *testing.T) {
	other := leftBy(t, events.PhaseVanished)
	for name, want := range map[string]string{"db-0": "old", "db-1": ""} {
		next := events.Opened{ID: "next", UID: "new", Target: events.Target{Kind: events.KindPod, Namespace: "shop", Name: name}}
		if got := inheritedBy(next, nil, []fsm.Past{other.past()}, other.now); got != want {
			t.Errorf("%s inherits %q, want %q", name, got, want)
		}
	}
}

func TestWhatOneHeirHasConfirmedHoldsNoOther(t *testing.T) {
	first := leftBy(t, events.PhaseVanished).see(cancelling)
	opening := fsm.Inheritance{Others: []fsm.Past{first.past()}}.Opening(ofShop, nil, first.now)
	stopped := events.Workload{UID: "old", Namespace: "shop", Name: "db-0", Host: "n", Rev: 7, Phase: events.PhaseStopped}
	heir := (&driver{t: t, now: first.now.Add(time.Second)}).see(opening...).see(port.Workload(stopped), cancelling)

	list, _ := fsm.Unsettled{}.With(&heir.drain, "key", nil)
	if got := list.Concerning(nextOfNode.Target, nil); len(got) != 1 {
		t.Fatalf("the node's drain would read %q", got)
	}
	if _, changed := list.With(&heir.drain, "key", nil); changed {
		t.Error("the proof was listed twice")
	}
	if got := inheritedBy(nextOfNode, nil, []fsm.Past{first.past(), heir.past()}, heir.now); got != "" {
		t.Errorf("another target inherits %q", got)
	}
	retry := first.drain.Opened()
	retry.ID = "retry"
	if got := inheritedBy(retry, new(first.past()), []fsm.Past{heir.past()}, heir.now); got != "" {
		t.Errorf("a retry inherits %q", got)
	}
}

func TestAStopThatAnotherDrainWatchedHoldsNoLaterOne(t *testing.T) {
	first := leftBy(t, events.PhaseStopping).see(cancelling)
	stopped := events.Workload{UID: "old", Namespace: "shop", Name: "db-0", Host: "n", Rev: 8, Phase: events.PhaseStopped}
	witness := (&driver{t: t, now: first.now.Add(time.Second)}).
		see(events.Event{Type: events.TypeOpened, Opened: &ofShop, Rules: fsm.Rules}, port.Workload(stopped), cancelling)

	if list, _ := (fsm.Unsettled{}).With(&witness.drain, "selector's key", nil); len(list) > 0 {
		t.Errorf("a proof that nobody needs is listed: %+v", list)
	}
	list, _ := fsm.Unsettled{}.With(&first.drain, "pod's key", nil)
	list, _ = list.With(&witness.drain, "selector's key", nil)
	if got := list.Concerning(nextOfNode.Target, nil); len(got) != 2 {
		t.Errorf("the node's drain would read %q", got)
	}
	from := fsm.Inheritance{Others: []fsm.Past{first.past(), witness.past()}}
	if got := inheritedFrom(from, untold, witness.now); got != 0 {
		t.Errorf("%d inherited", got)
	}
}

var ofShop = events.Opened{ID: "selector", UID: "s", Target: events.Target{Kind: events.KindPods, Namespace: "shop", Selector: "a"}}

func TestADrainThatLeftOutALostContainerHidesItFromNoLaterOne(t *testing.T) {
	lost := events.Workload{UID: "old", Namespace: "shop", Name: "db-0", Host: "n", Rev: 8, Phase: events.PhaseRunning, Untracked: true}
	first := leftBy(t, events.PhaseRunning).see(port.Workload(lost), cancelling)
	for _, phase := range []events.Phase{events.PhaseRunning, events.PhaseVanished} {
		outside := lost
		outside.Phase = phase
		outside.Ignored = "not in its scope"
		opening := fsm.Inheritance{Others: []fsm.Past{first.past()}}.Opening(ofShop, nil, first.now)
		last := (&driver{t: t, now: first.now.Add(time.Second)}).see(opening...).see(port.Workload(outside), cancelling)

		next := ofShop
		next.ID = "next"
		if got := inheritedBy(next, new(last.past()), []fsm.Past{first.past()}, last.now); got != "old" {
			t.Errorf("last seen %s: it inherits %q", phase, got)
		}
	}
}

func TestAPodThatAServiceRemembersIsNotWaitedForOnceProven(t *testing.T) {
	vanished := events.Workload{UID: "old", Namespace: "shop", Name: "db-0", Host: "n", Rev: 7, Phase: events.PhaseVanished}
	stopped := vanished
	stopped.Phase = events.PhaseStopped
	witness := leftBy(t, events.PhaseVanished).see(port.Workload(stopped), cancelling)
	if list, _ := (fsm.Unsettled{}).With(&witness.drain, "key", nil); len(list.Concerning(ofShop.Target, nil)) != 1 {
		t.Errorf("the list is %+v", list)
	}
	remembered := []events.Event{port.Workload(vanished)}
	if opening := (fsm.Inheritance{}).Opening(ofShop, remembered, witness.now); len(opening) != 2 {
		t.Errorf("with no proof, it opens with %+v", opening)
	}
	if opening := (fsm.Inheritance{Others: []fsm.Past{witness.past()}}).Opening(ofShop, remembered, witness.now); len(opening) != 1 {
		t.Errorf("with a proof, it opens with %+v", opening)
	}
}

func TestARetryThatEndsInItsReplayHandsOnThePosition(t *testing.T) {
	last := leftBy(t, events.PhaseRunning).see(cancelling)
	for _, id := range []string{"second", "third"} {
		opened := last.drain.Opened()
		opened.ID = id
		opening := fsm.Inheritance{Last: new(last.past())}.Opening(opened, nil, last.now)
		last = (&driver{t: t, now: last.now}).see(opening...).see(cancelling)
		if got := last.drain.Memory().Position; got != 7 {
			t.Errorf("the %s try watches from %d", id, got)
		}
	}
}
