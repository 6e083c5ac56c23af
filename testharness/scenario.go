package testharness

import (
	"cmp"
	"strings"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/journal"
	"github.com/allclear-io/allclear/internal/core/port"
)

const scenarioGrace = 30 * time.Second

// Scenario builds a drain's log by saying what happens. The real rules make the decisions.
// Workloads are named "namespace/name", and have a grace period of 30 s. A call that makes no sense
// panics, as a test's own mistake.
type Scenario struct {
	drain     fsm.Drain
	log       Log
	now       time.Time
	rev       uint64
	host      string
	silent    bool // the node answers no read
	workloads map[string]events.Workload
}

// NewScenario opens a drain of a target, typed as on the command line, that is closed to new work and
// runs the workloads.
func NewScenario(target string, workloads ...string) *Scenario {
	return NewScenarioWith(events.Terms{Policy: events.Policy{Act: true}}, target, workloads...)
}

// NewScenarioWith is NewScenario with a policy or a deadline.
func NewScenarioWith(terms events.Terms, target string, workloads ...string) *Scenario {
	parsed, err := events.ParseTarget(target)
	if err != nil {
		panic(err)
	}
	s := &Scenario{now: time.Now(), host: parsed.Name, workloads: map[string]events.Workload{}}
	if !parsed.Kind.IsMachine() {
		parsed.Namespace = "default"
		s.host = "node-1"
	}
	opened := events.Opened{ID: journal.NewID(s.now), Cluster: "default", Target: parsed, UID: target, Terms: terms}
	s.Observe(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules})
	s.Observe(port.Target(events.TargetState{Closed: true}))
	s.Arrives(workloads...)
	return s.Observe(events.Event{Type: events.TypeView, View: &events.View{}})
}

// Observe records any event, for what the other methods do not cover. A check hears from the
// node unless that is unreachable.
func (s *Scenario) Observe(event events.Event) *Scenario {
	if event.Host != nil && event.Host.Name == s.host {
		s.silent = event.Host.Unreachable
	}
	if event.Check != nil && event.Check.Heard == "" && !s.silent {
		event.Check = new(*event.Check)
		event.Check.Heard = events.SignLease
	}
	recorded, err := s.drain.Record(event, s.now)
	if err != nil {
		panic(err)
	}
	s.log = append(s.log, recorded...)
	return s
}

func (s *Scenario) change(names []string, change func(*events.Workload)) *Scenario {
	for _, name := range names {
		w, known := s.workloads[name]
		if !known {
			panic("the scenario has no workload " + name)
		}
		s.rev++
		w.Rev = s.rev
		change(&w)
		s.workloads[name] = w
		event := port.Workload(w)
		if w.Phase == events.PhaseStopped && !s.silent {
			event.Heard = events.SignStop
		}
		s.Observe(event)
	}
	return s
}

func (s *Scenario) enters(phase events.Phase, names []string) *Scenario {
	return s.change(names, func(w *events.Workload) { w.Phase = phase })
}

// Arrives starts workloads on the target.
func (s *Scenario) Arrives(names ...string) *Scenario {
	for _, full := range names {
		namespace, name, found := strings.Cut(full, "/")
		if !found {
			namespace = "default"
			name = full
		}
		s.workloads[full] = events.Workload{
			UID: journal.NewID(s.now), Namespace: namespace, Name: name, Host: s.host, Grace: events.Duration(scenarioGrace),
		}
	}
	return s.enters(events.PhaseRunning, names)
}

// Asked has workloads told to stop.
func (s *Scenario) Asked(names ...string) *Scenario { return s.enters(events.PhaseStopping, names) }

// Stops has the node report that workloads have stopped.
func (s *Scenario) Stops(names ...string) *Scenario { return s.enters(events.PhaseStopped, names) }

// Vanishes deletes workloads' records with no report from the node, as a force delete does.
func (s *Scenario) Vanishes(names ...string) *Scenario { return s.enters(events.PhaseVanished, names) }

// Killed has workloads cut off at the end of their grace period.
func (s *Scenario) Killed(names ...string) *Scenario {
	return s.change(names, func(w *events.Workload) {
		w.Phase = events.PhaseStopped
		w.Exit = events.Exit{Killed: new(true), ExitCode: new(137)}
	})
}

// Budget has a disruption budget refuse a workload's eviction.
func (s *Scenario) Budget(budget, name string) *Scenario {
	return s.Observe(port.Stall(cmp.Or(s.workloads[name].UID, name), events.Blocker{
		Reason: events.ReasonDisruptionBudget, Subject: budget, Message: "budget " + budget + " allows no disruption",
	}))
}

// Unreachable makes the node stop answering.
func (s *Scenario) Unreachable() *Scenario {
	return s.Observe(port.Host(events.Host{Name: s.host, Unreachable: true}))
}

// Heartbeat has the node give a sign of life.
func (s *Scenario) Heartbeat() *Scenario {
	return s.Observe(port.Host(events.Host{Name: s.host, AliveAfter: s.now}))
}

// Attest is allclear attest.
func (s *Scenario) Attest(reason string) *Scenario {
	return s.Observe(events.Event{Type: events.TypeAttest, Attest: &events.Statement{By: "scenario", Reason: reason}})
}

// Reopen uncordons or scales up the target.
func (s *Scenario) Reopen() *Scenario {
	return s.Observe(port.Target(events.TargetState{Detail: "by the scenario"}))
}

// After lets time pass.
func (s *Scenario) After(pause time.Duration) *Scenario {
	s.now = s.now.Add(pause)
	return s.Observe(events.Event{Type: events.TypeTick})
}

// Check makes the fresh read that a drain needs last of all, and finds nothing new.
func (s *Scenario) Check() *Scenario {
	return s.Observe(events.Event{Type: events.TypeCheck, Check: &events.Check{After: len(s.log)}})
}

// Verdict returns where the drain stands.
func (s *Scenario) Verdict() events.Verdict { return s.drain.Verdict() }

// Log returns the events so far.
func (s *Scenario) Log() Log { return s.log[:len(s.log):len(s.log)] }
