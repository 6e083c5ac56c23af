package fsm_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

func TestWhatMarksAsk(t *testing.T) {
	now := time.Now()
	for _, c := range []struct {
		job   bool
		marks events.Marks
		want  fsm.Treatment
	}{
		{false, events.Marks{}, fsm.Evict},
		{true, events.Marks{}, fsm.Wait},
		{true, events.Marks{Drain: "evict", Karpenter: "true"}, fsm.Evict},
		{true, events.Marks{Autoscaler: "true"}, fsm.Evict},
		{false, events.Marks{Drain: "skipp"}, fsm.Wait},
		{false, events.Marks{Order: "first"}, fsm.Wait},
		{false, events.Marks{RuleDrain: "wait", Rule: "rule 1"}, fsm.Wait},
		{false, events.Marks{Karpenter: "true", ClusterAPI: "skip"}, fsm.Wait},
		{false, events.Marks{Karpenter: "yes"}, fsm.Evict},
		{false, events.Marks{Karpenter: "1h", StartedAt: now.Add(-time.Minute)}, fsm.Wait},
		{false, events.Marks{Karpenter: "1h", StartedAt: now.Add(-2 * time.Hour)}, fsm.Evict},
		{false, events.Marks{Autoscaler: "false"}, fsm.Wait},
		{false, events.Marks{Autoscaler: "on-completion"}, fsm.Wait},
		{false, events.Marks{ClusterAPI: "wait-completed"}, fsm.Wait},
	} {
		steps, _ := fsm.Rehearse(events.Policy{Gentle: true}, []events.Workload{{UID: "u", Batch: c.job, Marks: c.marks}}, nil, now)
		if steps[0].Treatment != c.want {
			t.Errorf("%+v: got %s", c, steps[0].Treatment)
		}
	}
}

func (d *driver) wants(want string) {
	d.t.Helper()
	var got []string
	work := d.drain.Work()
	for _, w := range work.Detach {
		got = append(got, "detach "+w.UID)
	}
	for _, w := range work.Stop {
		got = append(got, "stop "+w.UID)
	}
	if work.Exclude {
		got = append(got, "exclude")
	}
	if strings.Join(got, ", ") != want {
		d.t.Fatalf("the work is %q, want %q; blockers %v", got, want, d.drain.Blockers())
	}
}

func TestWavesWaitForProofAndReplacementsForNothing(t *testing.T) {
	pod := func(uid string, phase events.Phase, order int, priority int32) events.Workload {
		return events.Workload{UID: uid, Name: uid, Host: "n", Rev: 1, Phase: phase, Marks: events.Marks{Order: fmt.Sprint(order), Priority: priority}}
	}
	web := func(uid, detachedBy string) events.Event {
		w := pod(uid, events.PhaseRunning, 5, 0)
		w.Controller.Kind, w.DetachedBy = "ReplicaSet", detachedBy
		return port.Workload(w)
	}
	replicas := func(uid string, elsewhere bool) events.Event {
		return port.Replicas(events.Replicas{UID: uid, Owner: "web", Serving: true, Surge: 1, Elsewhere: elsewhere})
	}
	d := open(t, fsm.Rules, events.Policy{Act: true, Gentle: true})
	d.see(port.Workload(pod("db", events.PhaseRunning, 0, 0)), port.Workload(pod("dns", events.PhaseRunning, 0, 1000)), web("web-1", ""), web("web-2", ""))
	d.wants("stop db")
	d.see(replicas("web-1", false), replicas("web-2", false)).wants("detach web-1, stop db")
	d.see(web("web-1", "id"), port.Workload(pod("db", events.PhaseVanished, 0, 0))).wants("")
	d.see(port.Workload(pod("db", events.PhaseStopped, 0, 0))).wants("stop dns")
	d.see(port.Workload(pod("dns", events.PhaseStopped, 0, 1000)), replicas("web-1", true), replicas("web-2", true)).wants("")
	d.after(time.Minute).wants("stop web-1, stop web-2")
	if d.log[0].Format != events.NewestFormat || open(t, fsm.Rules, events.Policy{Act: true}).log[0].Format != events.Format {
		t.Fatal("only a gentle drain needs the newest format")
	}
}

func TestLoadBalancersGetTheirTimeBeforeAnyEviction(t *testing.T) {
	policy := events.Policy{Act: true, Gentle: true, ExcludeFromBalancers: true, BalancerDelay: events.Duration(time.Minute)}
	excluded := port.Target(events.TargetState{Closed: true, Excluded: true})
	web := events.Workload{UID: "web", Name: "web", Host: "n", Rev: 1, Phase: events.PhaseRunning, Controller: events.Controller{Kind: "ReplicaSet"}}
	alone := events.Replicas{UID: "web", Owner: "web", Serving: true, Surge: 1}
	replaced := alone
	replaced.Elsewhere = true

	d := open(t, fsm.Rules, policy).see(pod(1, events.PhaseRunning, ""), port.Workload(web), port.Replicas(alone))
	d.wants("detach web")
	d.see(port.Replicas(replaced)).after(5 * time.Second).wants("exclude")
	d.see(excluded).after(59 * time.Second).wants("")
	d.after(time.Second).wants("stop u, stop web")

	empty := open(t, fsm.Rules, policy).see(excluded).hears(events.SignList)
	if blockers := empty.drain.Blockers(); len(blockers) != 1 || !strings.Contains(blockers[0].Message, "1m0s") {
		t.Fatalf("an empty node is held by %+v", blockers)
	}
}

func TestJobsThatKeepLandingAreNamed(t *testing.T) {
	d := open(t, fsm.Rules, events.Policy{Act: true, Gentle: true})
	for _, name := range []string{"first", "second"} {
		d.see(port.Workload(events.Workload{UID: name, Name: name, Owner: "Job " + name, Host: "n", Rev: 1, Phase: events.PhaseRunning, Batch: true}))
	}
	if !slices.Contains(d.drain.Causes(), fsm.Cause{Reason: events.ReasonReturning, Subject: "Job second"}) {
		t.Fatalf("the blockers are %+v", d.drain.Blockers())
	}
}

func TestAHealthyNodeIsNotUnreachableBeforeItsHeartbeatIsDue(t *testing.T) {
	d := open(t, fsm.Rules, events.Policy{}).read("", events.Check{Unasked: true, Gates: &events.Gates{}})
	if reason := d.drain.Blockers()[0].Reason; reason != events.ReasonFinalCheck {
		t.Fatalf("at first it is held as %s", reason)
	}
	if reason := d.after(time.Minute).drain.Blockers()[0].Reason; reason != events.ReasonNodeUnreachable {
		t.Fatalf("later it is held as %s", reason)
	}
}
