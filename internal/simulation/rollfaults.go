package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
)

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
		s.strikeWrite(run, s.IntN(12), pick(s.story, writeLost, answerLost, answerLost, crashBeforeWrite, crashAfterWrite, sleepAfterWrite))
	}
}

func (s *rollStory) strikeWrite(run *rollRun, spared int, fault writeFault) {
	s.rolls.setBack(run.process)
	s.fault("write", fmt.Sprintf("after %d more, one of %s %s", spared, run.name, fault), func() {
		run.strikeWrites(append(slices.Repeat([]writeFault{writeSucceeds}, spared), fault)...)
	})
}

func (s *rollStory) suspend(run *rollRun, pause time.Duration) {
	s.rolls.setBack(run.process)
	s.fault("suspend", fmt.Sprint(run.name, " for ", pause), func() { run.freeze(pause) })
}

// sleepThrough changes the cluster under a command that is suspended or cut off.
func (s *rollStory) sleepThrough() {
	s.blind(s.running())
	for range 1 + s.IntN(2) {
		time.Sleep(s.upTo(time.Second))
		s.meddle()
	}
}

// ambush puts a node back to work just as its hook is due, while the command cannot see that.
func (s *rollStory) ambush() {
	run := s.running()
	if !run.flags.postDrain.given() {
		s.sleepThrough()
		return
	}
	s.awaitStep(run, events.StepPostDrain)
	time.Sleep(run.latency)
	if s.chance(50) {
		s.blind(run)
	} else { // its next write says that the hook begins, and follows the read
		s.strikeWrite(run, 0, sleepAfterWrite)
	}
	time.Sleep(s.upTo(time.Second))
	for _, target := range s.rollOf(run).Targets {
		if node := target.Target.Name; target.Step == events.StepPostDrain {
			s.fault("uncordon", node, func() { s.kube.SetCordon(node, false) })
		}
	}
}

// blind suspends a command or cuts it off, for longer than a read is fresh.
func (s *rollStory) blind(run *rollRun) {
	pause := 3*time.Second + s.upTo(6*time.Second)
	if s.chance(70) {
		s.suspend(run, pause)
	} else {
		s.cutOff(run, pause)
	}
}

func (s *rollStory) cutOff(run *rollRun, pause time.Duration) {
	s.fault("outage", fmt.Sprint(run.name, " for ", pause), func() { run.cutOff(pause) })
}

func (s *rollStory) outage() {
	run := s.running()
	pause := s.upTo(8 * time.Second)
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
	run := pick(s.story, s.runs...)
	share := s.Float64()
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
