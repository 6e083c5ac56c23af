package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

// seededRolls plays the story of one or two rolls that a seed gives, in the caller's synctest bubble.
func seededRolls(seed uint64) Result {
	random := rand.New(rand.NewPCG(seed, 1))
	s := rollStory{story: &story{World: newPoolWorld(2 + random.IntN(3)), Rand: random}}
	s.setUp()
	for range 1 + s.IntN(4) {
		s.round()
	}
	s.recoverRolls(s.runs...)
	return s.Close()
}

type rollStory struct {
	*story
	// runs holds the latest command in each of the operator's terminals.
	runs []*rollRun
	// kinds are the few kinds of disturbance that the story keeps to, so that those meet each other often.
	kinds []func()
}

func (s *rollStory) setUp() {
	s.gentle = s.chance(15)
	for range 1 + s.IntN(2) {
		s.addApp()
	}
	if s.chance(25) {
		s.deploy(model.App{Name: "agent", Kind: model.Daemon, Grace: time.Second, ReadyIn: s.upTo(time.Second)})
	}
	if s.chance(20) {
		s.deploy(model.App{Name: "tolerant", Replicas: 1, Tolerant: true, Grace: time.Second, StopsIn: s.upTo(time.Second)})
	}
	if s.chance(40) {
		s.deny("nodes/proxy")
	}
	s.kinds = []func(){s.processFault, s.outage, s.giveOrder, s.meddle, s.changePool, s.sleepThrough, s.ambush, s.outage}
	s.Shuffle(len(s.kinds), func(i, j int) { s.kinds[i], s.kinds[j] = s.kinds[j], s.kinds[i] })
	s.kinds = s.kinds[:1+s.IntN(4)]
	time.Sleep(2 * time.Second)
	if s.chance(20) {
		s.do("the spare node fills up", func() { s.kube.SetFull(true) })
	}
	if s.chance(20) {
		s.drainByHand(s.node())
		time.Sleep(s.upTo(8 * time.Second))
	}
	s.startRolls()
}

func (s *rollStory) startRolls() {
	first := s.flags("night")
	second := s.flags("day")
	switch n := s.IntN(10); {
	case n < 7:
		s.runs = []*rollRun{s.startRoll(first)}
		return
	case n < 8: // they race for the one node that may be down
		first.nodes = []string{model.Node}
		second.nodes = []string{"n3"}
		first.maxDown = 1
		second.maxDown = 1
		first.expectReplacement = false
		second.expectReplacement = false
		s.runs = []*rollRun{s.startRoll(first), s.startRoll(second)}
		return
	case n < 9:
		second.maxDown = first.maxDown
	}
	s.runs = []*rollRun{s.startRoll(first)}
	time.Sleep(pick(s.story, 0, s.upTo(3*time.Second)))
	s.runs = append(s.runs, s.startRoll(second))
}

func (s *rollStory) addApp() {
	app := model.App{
		Name: fmt.Sprint("app", len(s.apps)), Replicas: 1 + s.IntN(3),
		Grace: pick[time.Duration](s.story, 1, 2, 5) * time.Second, ReadyIn: s.upTo(time.Second),
	}
	app.StopsIn = s.upTo(app.Grace)
	if s.chance(12) {
		app.MinAvailable = app.Replicas - s.IntN(2)
	}
	s.apps = append(s.apps, app.Name)
	s.deploy(app)
}

// node picks one that a roll may have, and often one that is closed.
func (s *rollStory) node() string {
	nodes := s.standings()
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(nodes)), func(name string) bool { return name == model.Spare })
	closed := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !nodes[name].Closed })
	place := s.IntN(60)
	prefersClosed := s.chance(50)
	if prefersClosed && len(closed) > 0 {
		names = closed
	}
	if len(names) == 0 {
		return model.Node
	}
	return names[place%len(names)]
}

func (s *rollStory) flags(name string) (f rollFlags) {
	if s.chance(40) {
		f.name = name
	}
	if s.chance(35) {
		f.nodes = slices.Compact(slices.Sorted(slices.Values([]string{s.node(), s.node(), s.node()})))
	}
	if s.chance(65) {
		f.postDrain = s.hook("patch", hookFails, hookHangs, hookBricks)
		f.expectReboot = s.chance(30)
		f.expectReplacement = !f.expectReboot && f.bySelector() && s.chance(45)
	}
	if s.chance(15) {
		f.preDrain = s.hook("warn", hookFails, hookHangs)
	}
	f.restore = s.chance(30) || f.postDrain.given() && s.chance(50)
	f.gentle = s.gentle
	return s.withLimits(f)
}

func (s *rollStory) hook(verb string, faults ...hookFault) hookScript {
	script := hookScript{text: fmt.Sprint(verb, s.IntN(1000)), takes: s.upTo(3 * time.Second), downFor: s.upTo(7 * time.Second)}
	if s.chance(35) {
		script.fault = pick(s.story, faults...)
		script.faultyOn = s.node()
	}
	return script
}

// withLimits draws the flags that do not change which roll a command means.
func (s *rollStory) withLimits(f rollFlags) rollFlags {
	sometimes := func(percent int, limit time.Duration) time.Duration {
		if s.chance(percent) {
			return time.Second + s.upTo(limit)
		}
		return 0
	}
	f.on = host{latency: pick(s.story, 0, time.Millisecond, 10*time.Millisecond)}
	f.maxUnavailable = pick(s.story, 1, 1, 2, 3)
	f.maxDown = 0
	if s.chance(10) || f.comesBack() && s.chance(65) {
		f.maxDown = pick(s.story, 1, 1, 2)
	}
	f.timeout = sometimes(35, 8*time.Second)
	f.hookTimeout = sometimes(25, 4*time.Second)
	f.rebootTimeout = sometimes(25, 20*time.Second)
	f.maxFailures = 0
	if f.timeout > 0 {
		f.maxFailures = s.IntN(3)
	}
	f.window = window{open: 6 * time.Second, shut: sometimes(20, 12*time.Second)}
	return f
}

// round disturbs the rolls a few times, and then types again the commands that have ended.
func (s *rollStory) round() {
	for range 1 + s.IntN(3) {
		s.pause()
		pick(s.story, s.kinds...)()
	}
	s.pause()
	if s.chance(4) {
		s.loseTail()
	}
	for i, run := range s.runs {
		abandons := !run.exited() && s.chance(8) // for another terminal, while it still runs
		if abandons || run.exited() && (run.err != nil || s.chance(30)) {
			s.runs[i] = s.startRoll(s.retyped(run))
		}
	}
}

// pause lasts a while, or until a roll has just taken a step, since a fault between two steps is the hardest to meet.
func (s *rollStory) pause() {
	if s.chance(40) {
		time.Sleep(s.upTo(4 * time.Second))
		return
	}
	limit := time.After(8 * time.Second)
	for range 1 + s.IntN(5) {
		select {
		case <-s.rolls.stepped:
		case <-limit:
			return
		}
	}
}

// awaitStep lasts a while, or until a target has just entered a step that is too late or too short for pause to find.
func (s *rollStory) awaitStep(run *rollRun, step events.RollStep) {
	for limit := time.After(15 * time.Second); s.rollOf(run).Tally(step) == 0; {
		select {
		case <-s.rolls.stepped:
		case <-run.done:
			return
		case <-limit:
			return
		}
	}
}

func (s *rollStory) retyped(run *rollRun) rollFlags {
	f := run.flags
	f.restart = s.chance(6)
	switch n := s.IntN(20); {
	case n < 4:
		return s.withLimits(f)
	case n < 8 && f.postDrain.given():
		f.postDrain = s.hook("corrected", hookFails)
	case n < 9:
		f.restore = !f.restore
	case n < 10 && !f.postDrain.given():
		f.postDrain = s.hook("patch", hookFails)
	case n < 11 && !f.expectReboot && !f.expectReplacement:
		f.postDrain = hookScript{}
	}
	return f
}
