package simulation

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// outcomes lists the states that were announced, in order.
func (s scene) outcomes() (states []events.State) {
	_, announced := s.store.Announced()
	for _, outcome := range announced {
		states = append(states, events.State(strings.Split(outcome.Subject, ".")[1]))
	}
	return states
}

func (s scene) announces(want ...events.State) {
	s.t.Helper()
	time.Sleep(longEnough)
	if got, open := s.outcomes(), s.oracle.openDrains(); !slices.Equal(got, want) || len(open) > 0 {
		s.t.Fatalf("announced %v with %d drains still open, want %v", got, len(open), want)
	}
}

// blindness is how long serve learns nothing of the cluster, and watchLag how much later one of its watches recovers.
const (
	blindness = 9 * time.Second
	watchLag  = 2 * time.Second
)

// blindSpells are the ways in which serve can miss what happens for a while.
var blindSpells = map[string]func(scene, *process){
	"a freeze":  func(_ scene, p *process) { p.freeze(blindness) },
	"an outage": func(_ scene, p *process) { p.cutOff(blindness) },
	"an outage that expires the watches": func(s scene, p *process) {
		p.cutOff(blindness)
		time.AfterFunc(blindness-time.Second, s.kube.ExpireWatches)
	},
	"lagging watches": func(s scene, _ *process) {
		s.kube.LagWatches(kubemodel.Pods, blindness)
		s.kube.LagWatches(kubemodel.Nodes, blindness)
	},
}

// inEveryOrder plays the steps for each blind spell, and for each watch as the later one to recover.
func inEveryOrder(t *testing.T, app model.App, steps func(s scene, blind func())) {
	for name, spell := range blindSpells {
		for _, later := range []string{kubemodel.Pods, kubemodel.Nodes} {
			t.Run(name+", with "+later+" last", func(t *testing.T) {
				play(t, events.Kubernetes, app, func(s scene) {
					service := s.serve(host{})
					time.Sleep(time.Second)
					steps(s, func() {
						spell(s, service)
						s.kube.LagWatches(later, blindness+watchLag)
						time.Sleep(model.Tick) // for its streams to break
					})
				})
			})
		}
	}
}

// drainAgain reopens the node, and drains it again once the apps have landed there.
func (s scene) drainAgain(apps ...model.App) {
	s.do("the node is reopened", s.cluster.Reopen)
	for _, app := range apps {
		s.deploy(app)
	}
	time.Sleep(time.Second)
	s.do("another tool drains the node", s.cluster.Drain)
}

func (s scene) endsWithOneAllClear() {
	s.t.Helper()
	time.Sleep(2 * longEnough)
	got := s.outcomes()
	// A drain that never saw the reopening carries on.
	if !slices.Equal(got, []events.State{events.Cancelled, events.Complete}) && !slices.Equal(got, []events.State{events.Complete}) {
		s.t.Fatalf("announced %v, with these drains open: %+v", got, s.oracle.openDrains())
	}
}

var (
	slowToStop = model.App{Name: "slow", Replicas: 1, Grace: 30 * time.Second, StopsIn: 20 * time.Second}
	newcomer   = model.App{Name: "newcomer", Replicas: 1, Grace: 5 * time.Second, StopsIn: time.Second}
)

func TestADrainThatIsBegunAgainUnseenGetsItsAllClear(t *testing.T) {
	for name, story := range map[string]struct {
		first model.App
		added []model.App
	}{
		"a new pod is evicted":             {web, []model.App{newcomer}},
		"the first pod is still stopping":  {slowToStop, nil},
		"the first pod stops in that time": {web, nil},
	} {
		t.Run(name, func(t *testing.T) {
			inEveryOrder(t, story.first, func(s scene, blind func()) {
				s.cluster.Drain()
				s.heldAfter(time.Second, events.ReasonStopping)
				blind()
				s.drainAgain(story.added...)
				s.endsWithOneAllClear()
			})
		})
	}
}

func TestADrainThatIsBegunAgainDuringARestartGetsItsAllClear(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		service := s.serve(host{})
		s.cluster.Drain()
		s.heldAfter(time.Second, events.ReasonStopping)
		service.crash()
		s.drainAgain(newcomer)
		time.Sleep(blindness)
		s.serve(host{})
		s.endsWithOneAllClear()
	})
}

func TestASecondDrainThatIsUnseenAfterAnAllClearGetsItsOwn(t *testing.T) {
	lasting := newcomer
	lasting.Grace = slowToStop.Grace
	lasting.StopsIn = slowToStop.StopsIn // a pod that comes and goes in a gap leaves no trace
	inEveryOrder(t, web, func(s scene, blind func()) {
		s.cluster.Drain()
		s.announces(events.Complete)
		blind()
		s.drainAgain(lasting)
		s.announces(events.Complete, events.Complete)
	})
}

func TestAReopeningThatOnlyTheDrainHasSeenCancelsOnce(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.serve(host{})
		s.cluster.Drain()
		s.heldAfter(time.Second, events.ReasonStopping)
		s.kube.LagWatches(kubemodel.Nodes, blindness)
		s.cluster.Reopen() // the final read finds it
		s.announces(events.Cancelled)
	})
}

func TestACancelledDrainOfANodeThatStaysClosedStaysCancelled(t *testing.T) {
	inEveryOrder(t, slowToStop, func(s scene, blind func()) {
		s.cluster.Drain()
		s.heldAfter(time.Second, events.ReasonStopping)
		s.must(s.cancel())
		blind()
		s.announces(events.Cancelled)
	})
}
