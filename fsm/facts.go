package fsm

import (
	"slices"

	"github.com/allclear-io/allclear/events"
)

// fact is one thing that a log says. Each type is declared beside the state that it changes.
type fact interface {
	// isNews reports whether the fact is worth storing.
	isNews(d *Drain) bool
	apply(d *Drain)
}

// factsOf decodes an event, and leaves out what comes too late. Only this file knows how facts are stored.
func (d *Drain) factsOf(e *events.Event) []fact {
	facts := decode(e)
	if d.State().Ended() {
		return slices.DeleteFunc(facts, func(f fact) bool { return !mayFollowOutcome(f) })
	}
	return facts
}

// mayFollowOutcome reports whether a drain that has ended still takes the fact. None of these changes the outcome.
func mayFollowOutcome(f fact) bool {
	switch f.(type) {
	case changeLogged, undoLogged, eventsLost, hookRan:
		return true
	}
	return false
}

// decode returns the event's fact. Any event may also raise the rules before that, and bring a sign of life after it.
func decode(e *events.Event) []fact {
	facts := make([]fact, 0, 2)
	if e.Rules != 0 {
		facts = append(facts, rulesRaised(e.Rules))
	}
	if f := factOf(e); f != nil {
		facts = append(facts, f)
	}
	if e.Type == events.TypeTick {
		facts = append(facts, timePassed{alone: len(facts) == 0 && e.Heard == ""})
	}
	if e.Heard != "" {
		facts = append(facts, machineHeard(e.Heard))
	}
	return facts
}

func factOf(e *events.Event) fact {
	switch e.Type {
	case events.TypeOpened:
		return drainOpened(*e.Opened)
	case events.TypeTakeOver:
		return termsChanged(*e.TakeOver)
	case events.TypeTarget:
		return targetSeen{e.Target}
	case events.TypeHost:
		return hostSeen{e.Host}
	case events.TypeWorkload:
		return factOfWorkload(e.Workload)
	case events.TypeStall:
		return stallSeen{e.Stall}
	case events.TypeView:
		return viewSeen(*e.View)
	case events.TypeCheck:
		return factOfCheck(e.Check)
	case events.TypeAttest:
		return attested(*e.Attest)
	case events.TypeCancel:
		return cancelled(*e.Cancel)
	case events.TypeHook:
		return hookRan{e.Hook}
	case events.TypeDecision:
		return decided(*e.Decision)
	default:
		return factOfTick(e)
	}
}

func factOfWorkload(w *events.Workload) fact {
	if w.UID == placeholderUID {
		return placeholderSet(w.Phase != events.PhaseStopped)
	}
	if w.UID == unrecordedUID {
		return unrecordedSet(w.Phase != events.PhaseStopped)
	}
	return workloadSeen{w}
}

func factOfCheck(check *events.Check) fact {
	switch {
	case !check.Interim:
		return finalReadMade{check}
	case check.Gates != nil:
		return gatesChanged{check}
	default:
		return readPutOff{check}
	}
}

// factOfTick returns what the tick carries, or nil. A new kind of fact is stored as a tick, because a
// released reader would set an event of a new type aside.
func factOfTick(e *events.Event) fact {
	switch {
	case e.Action != nil && isUndo(e.Action.Kind):
		return undoLogged{e.Action}
	case e.Action != nil:
		return changeLogged{e.Action}
	case e.Loss != nil:
		return eventsLost(*e.Loss)
	case e.Doubt != "":
		return lossInherited{drain: e.Doubt, attestation: e.Attest}
	case e.Replicas != nil:
		return replicasSeen{e.Replicas}
	case e.Outage != "":
		return outageSeen{uid: e.Outage}
	case e.Eviction != nil:
		return evictionAnswered{e.Eviction, e.At}
	case e.Release:
		return guardReleased{}
	case e.Gap:
		return changesMissed{}
	}
	return nil
}

// The facts that the rules write themselves are encoded here.

func workloadEvent(w events.Workload) events.Event {
	return events.Event{Type: events.TypeWorkload, Workload: &w}
}

func (f lossInherited) event() events.Event {
	return events.Event{Type: events.TypeTick, Doubt: f.drain, Attest: f.attestation}
}

func positionEvent(position uint64) events.Event {
	return events.Event{Type: events.TypeTick, Position: position}
}
