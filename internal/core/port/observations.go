package port

import (
	"fmt"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
)

// Workload wraps an observation as an event.
func Workload(w events.Workload) events.Event {
	return events.Event{Type: events.TypeWorkload, Workload: &w}
}

// Target wraps an observation as an event.
func Target(t events.TargetState) events.Event {
	return events.Event{Type: events.TypeTarget, Target: &t}
}

// Host wraps an observation as an event.
func Host(h events.Host) events.Event { return events.Event{Type: events.TypeHost, Host: &h} }

// Stall wraps an observation as an event.
func Stall(uid string, blocker events.Blocker) events.Event {
	return events.Event{Type: events.TypeStall, Stall: &events.Stall{UID: uid, Blocker: blocker}}
}

// Heard wraps a sign of life from the drained machine as an event.
func Heard(sign events.Sign) events.Event { return events.Event{Type: events.TypeTick, Heard: sign} }

// Replicas wraps an observation as an event.
func Replicas(r events.Replicas) events.Event {
	return events.Event{Type: events.TypeTick, Replicas: &r}
}

// Outage is the event that says that a workload was its owner's last ready one.
func Outage(uid string) events.Event { return events.Event{Type: events.TypeTick, Outage: uid} }

// Gap is the event that says that changes may have been missed.
func Gap() events.Event { return events.Event{Type: events.TypeTick, Gap: true} }

// TimePassed is the event that says only that.
func TimePassed() events.Event { return events.Event{Type: events.TypeTick} }

// CurrentRules is the event that moves a drain which an earlier release opened to this one's rules.
func CurrentRules() events.Event { return events.Event{Type: events.TypeTick, Rules: fsm.Rules} }

// Intent wraps an action that is about to be done as an event.
func Intent(action events.Action) events.Event {
	action.Stage = events.ActionIntended
	return events.Event{Type: events.TypeTick, Action: &action}
}

// Result wraps how an action went as an event.
func Result(action events.Action, err error) events.Event {
	action.Stage = events.ActionDone
	action.Undo = ""
	if err != nil {
		action.Stage = events.ActionFailed
		action.Detail = fmt.Sprintf("%.1000s", err)
	}
	return events.Event{Type: events.TypeTick, Action: &action}
}

// Gates wraps a change in the gates' facts, seen between final reads, as an event.
func Gates(gates events.Gates) events.Event {
	return events.Event{Type: events.TypeCheck, Check: &events.Check{Interim: true, Gates: &gates}}
}
