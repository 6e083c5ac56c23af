package simulation

import (
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/model"
	"github.com/allclear-io/allclear/internal/simulation/nomadmodel"
)

// stubborn runs until its client kills it.
var stubborn = model.App{Name: "stubborn", Replicas: 1, Grace: 12 * time.Second, StopsIn: time.Minute}

func TestANomadClientReturnsWithCollectedWork(t *testing.T) {
	collectedWhileDown := func(t *testing.T, steps func(scene)) {
		play(t, events.Nomad, stubborn, func(s scene) {
			s.freezeUntilUnreachable()
			s.cluster.DropRecords(stubborn.Name)
			steps(s)
		})
	}
	t.Run("to a drain that waits for it", func(t *testing.T) {
		collectedWhileDown(t, func(s scene) {
			run := s.start(drainCommand)
			s.heldAfter(5*time.Second, events.ReasonNodeUnreachable)
			s.cluster.Revive()
			s.heldAfter(stubborn.Grace, events.ReasonUnverified)
			s.ends(run, events.Complete, events.Confirmed)
		})
	})
	t.Run("before a drain whose clock is ahead", func(t *testing.T) {
		collectedWhileDown(t, func(s scene) {
			s.cluster.Revive()
			time.Sleep(6 * time.Second)
			run := s.start(command{Policy: drainCommand.Policy, on: host{skew: time.Minute}})
			s.heldAfter(5*time.Second, events.ReasonUnverified)
			s.ends(run, events.Complete, events.Confirmed)
		})
	})
	t.Run("and does not tell its limit", func(t *testing.T) {
		collectedWhileDown(t, func(s scene) {
			s.deny(nomadmodel.RightAgent)
			s.cluster.Revive()
			run := s.start(drainCommand)
			s.heldAfter(2*time.Minute, events.ReasonUnverified)
			s.must(s.attest())
			s.ends(run, events.Complete, events.Attested)
		})
	})
}

func TestADrainThatSawANomadClientGoDoesNotWaitAfterItsReturn(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.deny(nomadmodel.RightAgent) // so that a wait would take minutes
		s.cluster.Freeze()
		run := s.start(drainCommand)
		s.heldAfter(2*model.HeartbeatGrace, events.ReasonNodeUnreachable)
		s.cluster.Revive()
		s.ends(run, events.Complete, events.Confirmed)
	})
}

func TestAnAllocationPurgedAsItStopsCanBePresumed(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		run := s.start(command{Policy: events.Policy{Act: true, AcceptPresumed: true}})
		s.heldAfter(time.Second, events.ReasonStopping)
		s.cluster.DropRecords(web.Name)
		s.ends(run, events.Complete, events.Presumed)
	})
}
