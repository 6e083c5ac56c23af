package simulation

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/wire"
)

func TestWhatALogLostIsUnknownToTheNextDrain(t *testing.T) {
	for name, pick := range map[string]func(index, count int) bool{
		"its opening": func(index, _ int) bool { return index == 0 },
		"its middle":  func(index, _ int) bool { return index == 1 },
		"all but one": func(index, _ int) bool { return index > 0 },
		"all of it":   func(int, int) bool { return true },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, events.Kubernetes, web, func(s scene) {
				s.deny("nodes/proxy")
				s.kube.HangRuntime()
				s.start(drainCommand)
				time.Sleep(time.Second)
				s.cluster.DropRecords(web.Name)
				time.Sleep(time.Second)
				s.loseRecords(pick)

				s.ends(s.start(drainCommand), events.Failed, "")
				s.ends(s.start(command{Policy: drainCommand.Policy, timeout: 20 * time.Second}), events.TimedOut, "")
				third := s.start(drainCommand)
				s.heldAfter(longEnough, events.ReasonUnverified)
				s.cluster.Revive()
				s.deny()
				s.ends(third, events.Complete, events.Confirmed)
			})
		})
	}
}

func TestAPersonCanSpeakForLostRecords(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.start(drainCommand)
		time.Sleep(time.Second)
		s.loseRecords(func(index, _ int) bool { return index > 0 })
		s.ends(s.start(drainCommand), events.Failed, "")
		next := s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
		s.oracle.vouched()
		s.must(s.tell("attest", wire.Instruction{Attest: &events.Statement{By: "operator", Reason: "nothing runs", Workload: "lost-records"}}))
		s.ends(next, events.Complete, events.Attested)
		s.ends(s.start(waitCommand), events.Complete, events.Attested)
	})
}

func TestAWorkloadsDamagedDrainHoldsItsNodes(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		node := s.target
		s.aimAt(web.Name)
		s.deny("nodes/proxy")
		s.kube.HangRuntime()
		s.start(drainCommand)
		time.Sleep(2 * time.Second)
		s.cluster.DropRecords(web.Name)
		s.loseRecords(func(index, _ int) bool { return index > 0 })
		s.ends(s.start(drainCommand), events.Failed, "")
		s.target = node
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}
