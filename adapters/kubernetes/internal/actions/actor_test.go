package actions

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/wire"
)

var web = events.Workload{
	UID: "web-uid", Namespace: "shop", Name: "web-1", Host: "n", Rev: 7, Phase: events.PhaseRunning, Grace: events.Duration(30 * time.Second),
	Controller: events.Controller{Kind: "ReplicaSet", Name: "web-abc", Group: "web"},
}

func stopping(workloads ...events.Workload) fsm.Work { return fsm.Work{Closed: true, Stop: workloads} }

// drain plays the observer and the engine for an actor of node/n.
type drain struct {
	*server
	policy                 events.Policy
	open                   bool
	unprepared, uninformed bool
	// refusesIntents stands for a log that shows the drain ended.
	refusesIntents bool

	actor *Actor
	mu    sync.Mutex
	// writesAtIntent holds, for each intent, how many writes had been made before it.
	writesAtIntent []int
	observed       []events.Event
}

func (d *drain) Prepared() bool                            { return !d.unprepared }
func (d *drain) Informed() bool                            { return !d.uninformed }
func (d *drain) Target() events.TargetState                { return events.TargetState{Closed: !d.open} }
func (d *drain) ReportTarget(observations ...events.Event) { d.sink(observations...) }

func (d *drain) sink(observations ...events.Event) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.observed = append(d.observed, observations...)
}

func (d *drain) intend(context.Context, events.Action) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writesAtIntent = append(d.writesAtIntent, len(d.written()))
	if d.refusesIntents {
		return errors.New("the drain has ended")
	}
	return nil
}

// lastStall returns what the log would now say holds a pod.
func (d *drain) lastStall() events.Blocker {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, event := range slices.Backward(d.observed) {
		if event.Stall != nil {
			return event.Stall.Blocker
		}
	}
	return events.Blocker{}
}

// run gives an actor the work, and calls check once it has done all that it can without time passing.
func (d *drain) run(t *testing.T, work fsm.Work, check func(t *testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		if d.server == nil {
			d.server = &server{}
		}
		d.policy.Act = true
		opened := events.Opened{ID: "drain", Target: events.Target{Kind: events.KindNode, Name: "n"}, UID: "node-uid", Terms: events.Terms{Policy: d.policy}}
		memory := fsm.Memory{Opened: opened, Workloads: work.Stop}
		cluster := d.cluster(t)
		target, err := targets.New(cluster, "", memory)
		if err != nil {
			t.Fatal(err)
		}
		d.actor = New(cluster, target, d, pods.NewTracker(memory, d.sink), opened, d.sink)
		d.actor.Steer(work)
		go func() { _ = d.actor.Act(t.Context(), d.intend) }()
		synctest.Wait()
		check(t)
	})
}

// pass moves the bubble's clock on.
func pass(simulated time.Duration) {
	time.Sleep(simulated)
	synctest.Wait()
}

func (d *drain) onlyWrite(t *testing.T) write {
	t.Helper()
	writes := d.written()
	if len(writes) != 1 {
		t.Fatalf("%d writes, want 1", len(writes))
	}
	return writes[0]
}

func TestEachChangeFollowsItsIntent(t *testing.T) {
	for name, c := range map[string]struct {
		work       fsm.Work
		open       bool
		path, body string
	}{
		"a cordon":     {fsm.Work{Close: true}, true, "/nodes/n", `"unschedulable":true`},
		"an eviction":  {stopping(web), false, "/namespaces/shop/pods/web-1/eviction", `"uid":"web-uid"`},
		"a detachment": {fsm.Work{Detach: []events.Workload{web}}, false, "/namespaces/shop/pods/web-1", `"pod-template-hash":null`},
	} {
		t.Run(name, func(t *testing.T) {
			d := &drain{open: c.open}
			d.run(t, c.work, func(t *testing.T) {
				if len(d.written()) == 0 {
					t.Fatal("nothing was written")
				}
				made := d.written()[0]
				if !strings.HasSuffix(made.path, c.path) || !strings.Contains(string(made.body), c.body) {
					t.Errorf("wrote %s to %s", made.body, made.path)
				}
				if !slices.Equal(d.writesAtIntent, []int{0}) {
					t.Errorf("the intents came after %v writes", d.writesAtIntent)
				}
			})
		})
		t.Run(name+" is not made if that is refused", func(t *testing.T) {
			d := &drain{open: c.open, refusesIntents: true}
			d.run(t, c.work, func(t *testing.T) {
				pass(time.Minute)
				if len(d.writesAtIntent) == 0 || len(d.written()) > 0 {
					t.Errorf("%d intents and %d writes", len(d.writesAtIntent), len(d.written()))
				}
			})
		})
	}
}

func TestNothingIsEvictedUntilTheObserverAgrees(t *testing.T) {
	for name, d := range map[string]*drain{"open": {open: true}, "unprepared": {unprepared: true}, "uninformed": {uninformed: true}} {
		d.run(t, stopping(web), func(t *testing.T) {
			pass(time.Minute)
			if len(d.written()) > 0 {
				t.Errorf("%s: %d writes", name, len(d.written()))
			}
		})
	}
}

func TestAnEvictionsGracePeriod(t *testing.T) {
	for name, c := range map[string]struct {
		own, asked time.Duration
		want       int64
	}{
		"is left to the pod":       {own: 30 * time.Second},
		"is the one that is asked": {own: 30 * time.Second, asked: 5 * time.Second, want: 5},
		"is never zero":            {want: 1},
	} {
		pod := web
		pod.Grace = events.Duration(c.own)
		d := &drain{policy: events.Policy{GracePeriod: events.Duration(c.asked)}}
		d.run(t, stopping(pod), func(t *testing.T) {
			got := d.onlyWrite(t).eviction(t).GracePeriodSeconds
			if (got == nil) != (c.want == 0) || got != nil && *got != c.want {
				t.Errorf("%s: sent %s", name, d.onlyWrite(t).body)
			}
		})
	}
}

func TestAnEvictionOfAnUnreadyPodHoldsOnlyWhileItIsUnchanged(t *testing.T) {
	work := stopping(web)
	work.WhileUnready = map[string]bool{web.UID: true}
	d := &drain{policy: events.Policy{Gentle: true}}
	d.run(t, work, func(t *testing.T) {
		if rev := d.onlyWrite(t).eviction(t).Preconditions.ResourceVersion; rev == nil || *rev != "7" {
			t.Errorf("sent %s", d.onlyWrite(t).body)
		}
	})
}

func TestADeletionInPlaceOfAnEvictionNamesTheUID(t *testing.T) {
	d := &drain{policy: events.Policy{DisableEviction: true}}
	d.run(t, stopping(web), func(t *testing.T) {
		if made := d.onlyWrite(t); made.method != http.MethodDelete || !strings.Contains(string(made.body), `"uid":"web-uid"`) {
			t.Errorf("sent %s %s", made.method, made.body)
		}
	})
}

func TestASpentBudgetIsWatchedAndNotPolled(t *testing.T) {
	other := web
	other.UID = "other-uid"
	other.Name = "web-2"
	d := &drain{server: spentBudget()}
	d.run(t, stopping(web, other), func(t *testing.T) {
		pass(time.Second)
		if stall := d.lastStall(); stall.Reason != events.ReasonDisruptionBudget || stall.Subject != "shop/web" {
			t.Fatalf("held by %+v", stall)
		}
		before := len(d.written())
		pass(4 * spareTryRest)
		if spare := len(d.written()) - before; spare < 2 || spare > 4 {
			t.Fatalf("%d tries in four rests", spare)
		}
		before = len(d.written())
		d.relaxBudget(t)
		synctest.Wait()
		if tries := len(d.written()) - before; tries != 2 {
			t.Errorf("%d evictions as soon as the budget had room, want 2", tries)
		}
	})
}

func TestARefusalIsNamedAndTriedAgainWhenTheServerSays(t *testing.T) {
	d := &drain{server: &server{refusal: apierrors.NewTooManyRequests("a webhook says not yet", 20)}}
	d.run(t, stopping(web), func(t *testing.T) {
		if stall := d.lastStall(); stall.Reason != events.ReasonEvictionRefused || !strings.Contains(stall.Message, "not yet") {
			t.Errorf("held by %+v", stall)
		}
		pass(30 * time.Second)
		if writes := d.written(); len(writes) != 2 || writes[1].at.Sub(writes[0].at) != 20*time.Second {
			t.Errorf("%d tries, want a second one after 20s", len(writes))
		}
		d.actor.Steer(stopping())
		pass(time.Minute)
		if len(d.written()) != 2 {
			t.Error("an eviction that is no longer wanted was tried again")
		}
	})
}

func TestAPodThatIsGoneOrReplacedHoldsNothing(t *testing.T) {
	resource := schema.GroupResource{Resource: "pods"}
	for _, refusal := range []*apierrors.StatusError{apierrors.NewNotFound(resource, web.Name), apierrors.NewConflict(resource, web.Name, errors.New("the UID differs"))} {
		d := &drain{server: &server{refusal: refusal}}
		d.run(t, stopping(web), func(t *testing.T) {
			if stall := d.lastStall(); len(d.written()) == 0 || stall.Reason != "" {
				t.Errorf("after %v, held by %+v", refusal, stall)
			}
		})
	}
}

func TestADryRunChangesNothingAndLeavesBudgetsToTheForecast(t *testing.T) {
	denied := &server{refusal: apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("a policy says no"))}
	for s, want := range map[*server][]events.Reason{
		{}: nil, spentBudget(): nil, denied: {events.ReasonTargetOpen, events.ReasonEvictionRefused},
	} {
		var forecast wire.Forecast
		DryRun(t.Context(), s.cluster(t).Client, "n", []events.Workload{web}, events.Policy{}, &forecast)
		var got []events.Reason
		for _, finding := range forecast.With(wire.Blocks) {
			got = append(got, finding.Reason)
		}
		if !slices.Equal(got, want) || len(s.written()) != 2 {
			t.Errorf("found %v in %d requests, want %v", got, len(s.written()), want)
		}
		for _, made := range s.written() {
			if !strings.Contains(made.query, "dryRun=All") {
				t.Errorf("%s?%s is no dry run", made.path, made.query)
			}
		}
	}
}
