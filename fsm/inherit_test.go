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
	for _, event := range fsm.Opening(opened, nil, last, others, now) {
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
