package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

var gentleCommand = command{Policy: events.Policy{Act: true, Gentle: true}}

func (s scene) detached(want int) {
	s.t.Helper()
	if got := s.kube.Detached(); got != want {
		s.t.Fatalf("%d pods are detached, want %d", got, want)
	}
}

func TestOnlyAPlainDrainDoesHarm(t *testing.T) {
	for name, c := range map[string]struct {
		command
		harm int
	}{"plain": {drainCommand, 1}, "gentle": {gentleCommand, 0}} {
		t.Run(name, func(t *testing.T) {
			play(t, events.Kubernetes, model.App{Name: "web", Replicas: 1, Grace: 5 * time.Second, ReadyIn: 3 * time.Second}, func(s scene) {
				time.Sleep(10 * time.Second)
				run := s.start(c.command)
				if s.ends(run, events.Complete, events.Confirmed); len(run.verdict.Harm) != c.harm {
					s.t.Fatalf("the harm is %+v", run.verdict.Harm)
				}
			})
		})
	}
}

func TestADetachedPodIsPutBack(t *testing.T) {
	for name, end := range map[string]func(scene, *invocation){
		"by cancel":      func(s scene, _ *invocation) { s.must(s.cancel()) },
		"by restore":     func(s scene, run *invocation) { run.crash(); s.must(s.restore()) },
		"by an uncordon": func(s scene, _ *invocation) { s.cluster.Reopen() },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, events.Kubernetes, web, func(s scene) {
				s.cluster.SetFull(true)
				run := s.start(gentleCommand)
				s.heldAfter(5*time.Second, events.ReasonReplacementNotReady)
				s.detached(1)
				end(s, run)
				time.Sleep(2 * time.Second)
				s.detached(0)
			})
		})
	}
}

func TestAGentleTakeOverReadsTheMarksFirst(t *testing.T) {
	play(t, events.Kubernetes, model.App{Name: "db", Kind: model.Single, Grace: time.Second, Protected: true}, func(s scene) {
		s.start(waitCommand)
		time.Sleep(time.Second)
		run := s.start(gentleCommand)
		s.heldAfter(longEnough, events.ReasonDoNotDisrupt)
		s.must(s.cancel())
		s.ends(run, events.Cancelled, "")
	})
}

func TestAPodThatBecomesReadyOutrunsItsEviction(t *testing.T) {
	play(t, events.Kubernetes, model.App{Name: "agent", Kind: model.Daemon}, func(s scene) {
		s.deploy(model.App{Name: "web", Replicas: 1, Grace: time.Second, ReadyIn: 2 * time.Second})
		time.Sleep(time.Second)
		s.cluster.Freeze() // so that it is not reported ready
		time.Sleep(10 * time.Second)
		distant := gentleCommand
		distant.on.latency = 400 * time.Millisecond
		run := s.start(distant)
		for began := time.Now(); !s.intends(events.ActionStop); time.Sleep(10 * time.Millisecond) {
			if time.Since(began) > longEnough {
				s.t.Fatal("an unready pod is not evicted")
			}
		}
		s.cluster.Revive()
		if s.ends(run, events.Complete, events.Confirmed); !s.intends(events.ActionDetach) {
			s.t.Fatal("it was not replaced first")
		}
	})
}

func (s scene) intends(kind events.ActionKind) bool {
	defer s.oracle.lock()()
	return len(s.oracle.drains) > 0 && slices.ContainsFunc(s.oracle.drains[0].Log, func(e events.Event) bool {
		return e.Action != nil && e.Action.Kind == kind
	})
}

func TestAChangeDuringAReplacementNeitherStrandsNorHangs(t *testing.T) {
	pair := model.App{Name: "web", Replicas: 2, Crowded: true, Grace: time.Second, ReadyIn: 5 * time.Second}
	guarded := web
	guarded.MinAvailable = 1
	for name, c := range map[string]struct {
		app    model.App
		change func(scene)
	}{
		"the Deployment is deleted, and its budget stays": {guarded, func(s scene) { s.kube.DeleteDeployment("web") }},
		"it is scaled to zero under its budget":           {guarded, func(s scene) { s.kube.Scale("web", 0) }},
		"the pod is marked for eviction":                  {web, func(s scene) { s.kube.MarkForEviction("web") }},
		"two replicas are scaled to one": {pair, func(s scene) {
			s.kube.Scale("web", 1)
			time.Sleep(time.Second)
			s.cluster.SetFull(false)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, events.Kubernetes, c.app, func(s scene) {
				run := s.stalled(0)
				c.change(s)
				s.ends(run, events.Complete, events.Confirmed)
				s.detached(0)
			})
		})
	}
}

func TestNoReplacementIsStartedThatCannotHelp(t *testing.T) {
	exposed := web
	exposed.Exposed = true
	for why, c := range map[string]struct {
		app  model.App
		room int
	}{"pod-template-hash": {exposed, 9}, "ResourceQuota": {web, 0}} {
		t.Run(why, func(t *testing.T) {
			play(t, events.Kubernetes, c.app, func(s scene) {
				s.kube.SetQuota(c.room)
				run := s.start(gentleCommand)
				s.ends(run, events.Complete, events.Confirmed)
				if harm := run.verdict.Harm; s.intends(events.ActionDetach) || len(harm) != 1 || !strings.Contains(harm[0].Message, why) {
					t.Fatalf("it was detached, or the harm is %+v", harm)
				}
			})
		})
	}
}

func TestAPodOfAnEarlierReleaseGoesWithItsDeployment(t *testing.T) {
	guarded := web
	guarded.MinAvailable = 1
	play(t, events.Kubernetes, guarded, func(s scene) {
		s.cluster.SetFull(true)
		s.kube.DetachBy("an-earlier-release")
		s.kube.DeleteDeployment("web")
		s.must(s.restore())
		time.Sleep(5 * time.Second)
		for id, p := range s.cluster.Truth().Processes {
			if p.Alive() {
				t.Fatalf("%s runs on", id)
			}
		}
	})
}
