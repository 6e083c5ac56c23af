package simulation

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/simulation/kubemodel"
	"github.com/allclear-io/allclear/internal/simulation/model"
)

var (
	web = model.App{Name: "web", Replicas: 1, Grace: 5 * time.Second, StopsIn: 2 * time.Second}

	drainCommand = command{Policy: events.Policy{Act: true}}
	waitCommand  = command{}
)

const longEnough = 30 * time.Second

// scene is a world with steps that can fail a test. The oracle watches it as it does a seeded one.
type scene struct {
	*World
	t *testing.T
}

func play(t *testing.T, orchestrator events.Orchestrator, app model.App, steps func(scene)) {
	synctest.Test(t, func(t *testing.T) {
		w := NewWorld(orchestrator)
		defer func() {
			if result := w.Close(); len(result.Violations) > 0 || t.Failed() {
				t.Errorf("%s\n%s", strings.Join(result.Violations, "\n"), w.oracle.transcript())
			}
		}()
		w.deploy(app)
		time.Sleep(2*time.Second + app.ReadyIn)
		steps(scene{w, t})
		w.Recover()
	})
}

func (s scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s scene) ends(run *invocation, state events.State, evidence events.Evidence) {
	s.t.Helper()
	select {
	case <-run.done:
	case <-time.After(longEnough):
		s.t.Fatalf("%s has not ended: %+v", run.name, s.oracle.openDrains())
	}
	if run.err != nil || run.verdict.State != state || run.verdict.Evidence != evidence {
		s.t.Fatalf("%s ended %s %s with error %v, want %s %s", run.name, run.verdict.State, run.verdict.Evidence, run.err, state, evidence)
	}
}

func (s scene) heldAfter(pause time.Duration, reason events.Reason) {
	s.t.Helper()
	time.Sleep(pause)
	open := s.oracle.openDrains()
	if len(open) != 1 || !slices.ContainsFunc(open[0].Blockers, func(b events.Blocker) bool { return b.Reason == reason }) {
		s.t.Fatalf("want one drain held as %s, got %+v", reason, open)
	}
}

func (s scene) freezeUntilUnreachable() {
	s.cluster.Freeze()
	time.Sleep(model.HeartbeatGrace + time.Second)
}

func onBoth(t *testing.T, app model.App, steps func(scene)) {
	for _, orchestrator := range []events.Orchestrator{events.Kubernetes, events.Nomad} {
		t.Run(string(orchestrator), func(t *testing.T) { play(t, orchestrator, app, steps) })
	}
}

func TestSilentNodeWithNoRecords(t *testing.T) {
	onBoth(t, web, func(s scene) {
		s.freezeUntilUnreachable()
		s.cluster.DropRecords(web.Name)
		run := s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonNodeUnreachable)
		s.cluster.PowerOff()
		s.must(s.attest())
		s.ends(run, events.Complete, events.Attested)
	})
}

func TestRetryRemembersAStoppingPod(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.kube.HangRuntime()
		s.ends(s.start(command{Policy: drainCommand.Policy, timeout: 3 * time.Second}), events.TimedOut, "")
		s.cluster.DropRecords(web.Name)
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestANodeInheritsAPodThatItsOwnersDrainLeftStuck(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.kube.HangRuntime()
		s.aimAt(web.Name)
		s.ends(s.start(command{Policy: drainCommand.Policy, timeout: 3 * web.Grace}), events.TimedOut, "")
		time.Sleep(time.Hour)
		s.cluster.DropRecords(web.Name)
		s.kube.ExpireWatches()
		s.target = s.node
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

// giveUpOnTheApp has a drain of the app time out while its workload stops.
func (s scene) giveUpOnTheApp() {
	s.t.Helper()
	s.aimAt(web.Name)
	s.ends(s.start(command{Policy: drainCommand.Policy, timeout: web.StopsIn / 2}), events.TimedOut, "")
	s.target = s.node
}

func TestANodeInheritsWhatLostItsRecordAfterItsOwnersDrain(t *testing.T) {
	onBoth(t, web, func(s scene) {
		s.deny("nodes/proxy")
		s.giveUpOnTheApp()
		s.cluster.DropRecords(web.Name)
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestAPodThatIsForceDeletedAsAnotherTargetsDrainOpens(t *testing.T) {
	const latency = 20 * time.Millisecond
	// One of these deletions falls between the look at what was left, and the drain's first list.
	for delay := time.Duration(0); delay < 20*latency; delay += latency {
		play(t, events.Kubernetes, web, func(s scene) {
			s.deny("nodes/proxy")
			s.giveUpOnTheApp()
			s.start(command{Policy: drainCommand.Policy, on: host{latency: latency}})
			time.Sleep(delay)
			s.cluster.DropRecords(web.Name)
			s.heldAfter(longEnough, events.ReasonUnverified)
		})
	}
}

func TestAPodThatStoppedBetweenTwoTargetsDrainsHoldsNothing(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.giveUpOnTheApp()
		time.Sleep(web.StopsIn)
		run := s.start(drainCommand)
		s.ends(run, events.Complete, events.Confirmed)
		if len(run.verdict.Workloads) > 0 {
			s.t.Errorf("it counts what had gone before it began: %+v", run.verdict.Workloads)
		}
	})
}

func TestAttestedDoesNotComeBackConfirmed(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.freezeUntilUnreachable()
		first := s.start(drainCommand)
		time.Sleep(time.Second)
		s.cluster.DropRecords(web.Name)
		s.heldAfter(time.Second, events.ReasonNodeUnreachable)
		s.must(s.attest())
		s.ends(first, events.Complete, events.Attested)
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonNodeUnreachable)
		s.cluster.Revive()
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestWaitAfterKubectlDrainHoldsForVolumes(t *testing.T) {
	for name, iscsi := range map[string]bool{"attachment": false, "volumesInUse": true} {
		t.Run(name, func(t *testing.T) {
			app := web
			app.DetachIn, app.ISCSI = 20*time.Second, iscsi
			play(t, events.Kubernetes, app, func(s scene) {
				s.cluster.Drain()
				time.Sleep(5 * time.Second)
				run := s.start(waitCommand)
				s.heldAfter(10*time.Second, events.ReasonVolumeAttached)
				s.ends(run, events.Complete, events.Confirmed)
			})
		})
	}
}

func TestTakeoverKeepsTheWaitersSettle(t *testing.T) {
	onBoth(t, web, func(s scene) {
		waiter := s.start(command{Policy: events.Policy{Settle: events.Duration(10 * time.Second)}})
		time.Sleep(time.Second)
		s.start(drainCommand)
		s.heldAfter(9*time.Second, events.ReasonSettling)
		s.ends(waiter, events.Complete, events.Confirmed)
	})
}

func TestBatchAddsItsGateToAnInterruptedDrain(t *testing.T) {
	onBoth(t, web, func(s scene) {
		s.cluster.SetFull(true)
		first := s.start(drainCommand)
		time.Sleep(time.Second)
		first.crash()
		batch := s.start(command{Policy: events.Policy{Act: true, WaitReplacements: true}, batch: true})
		s.heldAfter(longEnough, events.ReasonReplacementNotReady)
		s.cluster.SetFull(false)
		s.ends(batch, events.Complete, events.Confirmed)
	})
}

func TestProcessWakesAfterCancelAndRestore(t *testing.T) {
	onBoth(t, web, func(s scene) {
		run := s.start(command{Policy: drainCommand.Policy, on: host{latency: 50 * time.Millisecond}})
		for len(s.oracle.openDrains()) == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		run.freeze(10 * time.Second)
		s.must(s.restore())
		s.ends(run, events.Cancelled, "")
		if closedAt := s.cluster.Truth().Machines[model.Node].ClosedAt; !closedAt.IsZero() {
			s.t.Errorf("the node was closed at %s", closedAt)
		}
	})
}

func TestStandbyFinishesANoticedDrain(t *testing.T) {
	onBoth(t, web, func(s scene) {
		leader := s.serve(host{})
		time.Sleep(time.Second)
		s.serve(host{})
		s.cluster.Drain()
		s.heldAfter(time.Second, events.ReasonStopping)
		leader.crash()
		time.Sleep(longEnough)
		if _, outcomes := s.store.Announced(); len(outcomes) != 1 || !strings.HasPrefix(outcomes[0].Subject, "drain.complete.") {
			s.t.Errorf("want one all-clear, got %+v", outcomes)
		}
	})
}

func TestVoidedAttestationBringsBackTheVolumeGate(t *testing.T) {
	app := web
	app.DetachIn, app.ISCSI = time.Hour, true
	// The lease has been renewed since it was last read. With some of these pauses, a final read finds
	// that first, after it has passed the gates.
	for pause := time.Duration(0); pause < 2*time.Second; pause += 100 * time.Millisecond {
		play(t, events.Kubernetes, app, func(s scene) {
			s.deny("nodes/proxy")
			s.start(drainCommand)
			s.heldAfter(8*time.Second, events.ReasonVolumeAttached)
			s.freezeUntilUnreachable()
			time.Sleep(pause)
			s.must(s.attest())
			s.heldAfter(5*time.Second, events.ReasonVolumeAttached)
			s.must(s.cancel())
		})
	}
}

func TestTaskLostRightAfterABoot(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.cluster.PowerOff()
		time.Sleep(50 * time.Millisecond)
		s.cluster.Revive()
		time.Sleep(1900 * time.Millisecond)
		s.nomad.LoseTask(web.Name)
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestIntentIsLoggedAfterAFailedTry(t *testing.T) {
	// One of these outages begins between the observer's first read and the actor's.
	for outage := time.Duration(0); outage < time.Second; outage += 50 * time.Millisecond {
		play(t, events.Nomad, web, func(s scene) {
			run := s.start(command{Policy: drainCommand.Policy, on: host{latency: 50 * time.Millisecond}})
			for len(s.oracle.openDrains()) == 0 {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(outage)
			run.cutOff(2 * time.Second)
			s.ends(run, events.Complete, events.Confirmed)
		})
	}
}

func TestLostTaskStaysAttestedWithoutItsRecord(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.nomad.LoseTask(web.Name)
		first := s.start(drainCommand)
		time.Sleep(5 * time.Second)
		s.cluster.DropRecords(web.Name)
		s.heldAfter(5*time.Second, events.ReasonUnverified)
		s.must(s.attest())
		s.ends(first, events.Complete, events.Attested)
		s.ends(s.start(drainCommand), events.Complete, events.Attested)
	})
}

func TestJobsPurgedAllocationCanBeAttested(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.aimAt(web.Name)
		run := s.start(drainCommand)
		time.Sleep(time.Second)
		s.cluster.DropRecords(web.Name)
		s.heldAfter(5*time.Second, events.ReasonUnverified)
		s.cluster.PowerOff()
		s.heldAfter(2*model.HeartbeatGrace, events.ReasonNodeUnreachable)
		s.must(s.attest())
		s.ends(run, events.Complete, events.Attested)
	})
}

func TestReplacementGateOutlivesACollectedAllocation(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.cluster.SetFull(true)
		s.start(command{Policy: events.Policy{Act: true, WaitReplacements: true}})
		s.heldAfter(5*time.Second, events.ReasonReplacementNotReady)
		s.cluster.DropRecords(web.Name)
		s.heldAfter(longEnough, events.ReasonReplacementNotReady)
	})
}

func TestRetryOfAWorkloadStillWaitsForItsVolume(t *testing.T) {
	app := web
	app.DetachIn = 20 * time.Second
	onBoth(t, app, func(s scene) {
		s.aimAt(app.Name)
		s.ends(s.start(command{Policy: drainCommand.Policy, timeout: 8 * time.Second}), events.TimedOut, "")
		run := s.start(drainCommand)
		s.heldAfter(5*time.Second, events.ReasonVolumeAttached)
		s.ends(run, events.Complete, events.Confirmed)
	})
}

func TestADrainThatTimesOutAtOnceHandsOnWhatItInherited(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.kube.HangRuntime()
		s.ends(s.start(command{Policy: drainCommand.Policy, timeout: 3 * time.Second}), events.TimedOut, "")
		s.cluster.DropRecords(web.Name)
		s.ends(s.start(command{timeout: time.Millisecond, on: host{latency: 40 * time.Millisecond}}), events.TimedOut, "")
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestTakeoverWaitsForADaemonPodThatWasForceDeleted(t *testing.T) {
	daemon := web
	daemon.Kind = model.Daemon
	play(t, events.Kubernetes, daemon, func(s scene) {
		s.deny("nodes/proxy")
		s.start(waitCommand)
		time.Sleep(time.Second)
		s.kube.HangRuntime()
		s.cluster.DropRecords(daemon.Name)
		time.Sleep(time.Second)
		s.start(command{Policy: events.Policy{Act: true, EvictDaemons: true}})
		s.heldAfter(5*time.Second, events.ReasonUnverified)
	})
}

func TestASecondObserverReadsTheGatesOfWhatTheFirstFound(t *testing.T) {
	app := web
	app.DetachIn = 20 * time.Second
	play(t, events.Nomad, app, func(s scene) {
		s.aimAt(app.Name)
		run := s.start(command{on: host{latency: 40 * time.Millisecond}})
		for len(s.oracle.openDrains()) == 0 {
			time.Sleep(time.Millisecond)
		}
		run.cutOff(6 * time.Second)
		finder := s.start(waitCommand)
		time.Sleep(time.Second)
		s.cluster.Stop(app.Name)
		s.heldAfter(4*time.Second, events.ReasonVolumeAttached)
		finder.crash()
		s.heldAfter(10*time.Second, events.ReasonVolumeAttached)
		s.ends(run, events.Complete, events.Confirmed)
	})
}

func TestTwoObserversAgreeOnANomadDrainThatWasStartedAgain(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		settle := events.Duration(10 * time.Second)
		waiter := s.start(command{Policy: events.Policy{Settle: settle}})
		time.Sleep(time.Second)
		waiter.cutOff(8 * time.Second)
		run := s.start(command{Policy: events.Policy{Act: true, Settle: settle}})
		time.Sleep(6 * time.Second)
		s.cluster.Drain()
		s.ends(run, events.Complete, events.Confirmed)
	})
}

func TestPodsThatKeepComingBackToADeadNodeAreNamed(t *testing.T) {
	pinned := web
	pinned.Pinned = true
	play(t, events.Kubernetes, pinned, func(s scene) {
		s.deploy(model.App{Name: "guarded", Replicas: 1, MinAvailable: 1}) // keeps the other tool evicting
		time.Sleep(2 * time.Second)
		s.cluster.PowerOff()
		s.cluster.Drain()
		s.start(waitCommand)
		s.heldAfter(2*model.HeartbeatGrace, events.ReasonNodeUnreachable)
		s.must(s.attest())
		s.heldAfter(5*time.Second, events.ReasonReturning)
	})
}

func TestAJobFollowsTheNodeOfItsLostTask(t *testing.T) {
	play(t, events.Nomad, web, func(s scene) {
		s.aimAt(web.Name)
		run := s.start(drainCommand)
		time.Sleep(500 * time.Millisecond)
		s.nomad.LoseTask(web.Name)
		s.heldAfter(5*time.Second, events.ReasonUnverified)
		s.cluster.PowerOff()
		s.heldAfter(2*model.HeartbeatGrace, events.ReasonNodeUnreachable)
		s.must(s.attest())
		s.ends(run, events.Complete, events.Attested)
	})
}

func TestASlowSecondObserverDoesNotTakeTheLastReplicaForUnready(t *testing.T) {
	gentle := events.Policy{Act: true, Gentle: true}
	for _, ceiling := range []int{1, 2, 3, 5} {
		play(t, events.Kubernetes, web, func(s scene) {
			s.cluster.SetFull(true)
			first := s.start(command{Policy: gentle})
			s.heldAfter(5*time.Second, events.ReasonReplacementNotReady)
			s.must(s.cancel())
			s.ends(first, events.Cancelled, "")
			s.start(command{Policy: gentle, on: host{maxRequests: ceiling}}) // it inherits the pod
			for len(s.oracle.openDrains()) == 0 {
				time.Sleep(10 * time.Millisecond)
			}
			time.Sleep(100 * time.Millisecond)
			s.start(command{Policy: gentle})
			s.heldAfter(longEnough, events.ReasonReplacementNotReady)
		})
	}
}

func TestAReplacementOnTheDrainedNodeIsNamed(t *testing.T) {
	app := web
	app.Pinned = true
	for firstSeenBy, lag := range map[string]time.Duration{"the watch": 0, "the kubelet's list": 10 * time.Second} {
		t.Run(firstSeenBy, func(t *testing.T) {
			play(t, events.Kubernetes, app, func(s scene) {
				s.kube.LagWatches(kubemodel.Pods, lag)
				s.start(command{Policy: events.Policy{Act: true, Gentle: true}})
				s.heldAfter(longEnough, events.ReasonReplacementNotReady)
				if blockers := s.oracle.openDrains()[0].Blockers; !strings.Contains(blockers[0].Message, "landed on this node") {
					s.t.Fatalf("got %+v", blockers)
				}
			})
		})
	}
}

func TestWatchersThatDisagreeDoNotAnswerEachOther(t *testing.T) {
	play(t, events.Kubernetes, model.App{Name: "agent", Kind: model.Daemon}, func(s scene) {
		s.cluster.Drain()
		s.deploy(model.App{Name: "web", Replicas: 1, Grace: time.Second, ReadyIn: 4 * time.Second, MinAvailable: 1, Pinned: true})
		time.Sleep(time.Second)
		s.start(waitCommand)
		time.Sleep(time.Second)
		s.kube.LagWatches("poddisruptionbudgets", 15*time.Second)
		time.Sleep(5 * time.Second)
		s.start(waitCommand) // and reads the budget afresh
		time.Sleep(15 * time.Second)
		if open := fmt.Sprint(s.oracle.openDrains()); !strings.Contains(open, "1 of 1 pods are healthy") {
			s.t.Fatalf("the stale explanation stands: %s", open)
		}
	})
}

func TestAnOwnersRetryFindsAPodThatWasForceDeletedBeforeItWasAsked(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.deny("nodes/proxy")
		s.aimAt(web.Name)
		s.ends(s.start(command{timeout: time.Second}), events.TimedOut, "")
		s.cluster.DropRecords(web.Name)
		s.start(drainCommand)
		s.heldAfter(longEnough, events.ReasonUnverified)
	})
}

func TestAnOwnerAsksTheKubeletAboutAPodThatTheHistoryHasForgotten(t *testing.T) {
	for name, frozen := range map[string]bool{"its runtime hangs": false, "it does not answer": true} {
		t.Run(name, func(t *testing.T) {
			play(t, events.Kubernetes, web, func(s scene) {
				s.kube.HangRuntime()
				s.ends(s.start(command{Policy: drainCommand.Policy, timeout: time.Second}), events.TimedOut, "")
				time.Sleep(time.Hour)
				if frozen {
					s.cluster.Freeze()
				}
				s.cluster.DropRecords(web.Name)
				s.kube.ExpireWatches()
				s.aimAt(web.Name)
				s.start(drainCommand)
				time.Sleep(longEnough)
				if open := s.oracle.openDrains(); len(open) != 1 {
					s.t.Errorf("the open drains are %+v", open)
				}
			})
		})
	}
}

func TestAnOwnersRetryAsksTheKubeletAboutAPodThatItLeftRunning(t *testing.T) {
	play(t, events.Kubernetes, web, func(s scene) {
		s.kube.HangRuntime()
		s.aimAt(web.Name)
		s.ends(s.start(command{timeout: time.Second}), events.TimedOut, "")
		s.cluster.DropRecords(web.Name)
		s.kube.ExpireWatches()
		s.start(drainCommand)
		time.Sleep(longEnough)
		if open := s.oracle.openDrains(); len(open) != 1 {
			s.t.Errorf("the open drains are %+v", open)
		}
	})
}
