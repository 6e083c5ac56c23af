package simulation

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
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
	s.kinds = []func(){s.processFault, s.outage, s.giveOrder, s.meddle, s.changePool, s.sleepThrough}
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
	first := s.flags("night")
	s.runs = []*rollRun{s.startRoll(first)}
	if s.chance(30) {
		second := s.flags("day")
		if s.chance(60) {
			second.nodes, second.maxDown = first.nodes, first.maxDown
			second.expectReplacement = second.expectReplacement && len(second.nodes) == 0
		}
		time.Sleep(pick(s.story, 0, s.upTo(3*time.Second)))
		s.runs = append(s.runs, s.startRoll(second))
	}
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
	place, prefersClosed := s.IntN(60), s.chance(50)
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
		f.expectReplacement = !f.expectReboot && len(f.nodes) == 0 && s.chance(45)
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
		script.fault, script.faultyOn = pick(s.story, faults...), s.node()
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

// fault notes and counts a disturbance, and makes it.
func (s *rollStory) fault(kind string, subject any, strike func()) {
	s.rolls.reach("fault " + kind)
	s.do(fmt.Sprint(kind, ": ", subject), strike)
}

// running picks a command that runs, and starts one again if none does.
func (s *rollStory) running() *rollRun {
	i := s.IntN(len(s.runs))
	if s.runs[i].exited() {
		s.runs[i] = s.startRoll(s.retyped(s.runs[i]))
		s.pause()
	}
	return s.runs[i]
}

func (s *rollStory) processFault() {
	switch run, n := s.running(), s.IntN(10); {
	case n < 3:
		s.fault("interrupt", run.name, run.interrupt)
	case n < 5:
		s.fault("kill", run.name, run.crash)
	case n < 7:
		s.suspend(run, s.upTo(12*time.Second))
	default:
		fault, spared := pick(s.story, writeLost, answerLost, answerLost, crashBeforeWrite, crashAfterWrite), s.IntN(12)
		s.rolls.setBack(run.process)
		s.fault("write", fmt.Sprintf("after %d more, one of %s %s", spared, run.name, fault), func() {
			run.strikeWrites(append(slices.Repeat([]writeFault{writeSucceeds}, spared), fault)...)
		})
	}
}

func (s *rollStory) suspend(run *rollRun, pause time.Duration) {
	s.rolls.setBack(run.process)
	s.fault("suspend", fmt.Sprint(run.name, " for ", pause), func() { run.freeze(pause) })
}

// sleepThrough changes the cluster under a command that is suspended or cut off.
func (s *rollStory) sleepThrough() {
	run, pause := s.running(), 3*time.Second+s.upTo(8*time.Second)
	if s.chance(70) {
		s.suspend(run, pause)
	} else {
		s.cutOff(run, pause)
	}
	for range 1 + s.IntN(2) {
		time.Sleep(s.upTo(time.Second))
		s.meddle()
	}
}

func (s *rollStory) cutOff(run *rollRun, pause time.Duration) {
	s.fault("outage", fmt.Sprint(run.name, " for ", pause), func() { run.cutOff(pause) })
}

func (s *rollStory) outage() {
	run, pause := s.running(), s.upTo(8*time.Second)
	switch n := s.IntN(10); {
	case n < 2:
		s.cutOff(run, pause)
	case n < 8:
		s.awaitStep(run, pick(s.story, run.flags.lateSteps()...))
		s.cutOff(run, pause)
	case n < 9:
		resource := pick(s.story, kubemodel.Pods, kubemodel.Nodes)
		s.fault("lag", resource, func() { s.kube.LagWatches(resource, pause/2) })
	default:
		s.fault("expiry", "all watches", s.kube.ExpireWatches)
	}
}

func (s *rollStory) giveOrder() {
	roll := s.rollOf(pick(s.story, s.runs...))
	order := events.RollFact{Type: pick(s.story, events.RollPause, events.RollPause, events.RollAbort, events.TargetSkip, events.TargetSkip)}
	if len(roll.Targets) == 0 {
		return
	}
	if roll.State == events.RollPaused && s.chance(70) {
		order.Type = events.RollResume
	}
	if order.Type == events.TargetSkip {
		order.Target = s.IntN(len(roll.Targets))
	}
	_ = s.order(roll.ID, order) // it may come too late
}

// meddle is what other people do to nodes.
func (s *rollStory) meddle() {
	switch node, n := s.node(), s.IntN(10); {
	case n < 3:
		s.fault("uncordon", node, func() { s.kube.SetCordon(node, false) })
	case n < 5:
		s.fault("restore", node, func() { _ = s.restoreTarget(nodeTarget(node)) })
	case n < 7:
		s.fault("cordon", node, func() { s.kube.SetCordon(node, true) })
	case n < 8:
		s.drainByHand(node)
	case n < 9:
		s.fault("reboot", node, func() { s.kube.Reboot(node, s.upTo(12*time.Second)) })
	default:
		s.addApp()
	}
}

func (s *rollStory) drainByHand(node string) {
	s.fault("hand-drain", node, func() { s.start(command{Policy: events.Policy{Act: true, Gentle: s.gentle}, node: node}) })
}

func (s *rollStory) changePool() {
	switch node, n := s.node(), s.IntN(10); {
	case n < 3:
		s.fault("add", "a node", s.kube.AddNode)
	case n < 6:
		s.fault("delete", node, func() { s.kube.DeleteNode(node) })
	default:
		s.fault("relabel", node, func() { s.kube.SetInPool(node, !s.standings()[node].InPool) })
	}
}

func (s *rollStory) loseTail() {
	run, share := pick(s.story, s.runs...), s.Float64()
	run.crash()
	<-run.done
	roll := s.rollOf(run)
	// An end that is lost before any trace of it was stored is a write that a crash came before.
	trace, err := s.store.Rolls(run.engine.Cluster).Trace(s.ctx, roll.ID)
	if err != nil || roll.Count == 0 || trace.Count != roll.Count {
		return
	}
	s.fault("lost-tail", roll.ID, func() {
		s.store.LoseFacts(run.engine.Cluster, roll.ID, func(index, count int) bool { return index >= int(share*float64(count)) })
	})
}
