package engine

import (
	"cmp"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// timers sees the rules' pauses out on this process's own monotonic clock. Each runs from when this
// process learnt of it, so a clock that is ahead, here or at another writer, shortens none.
type timers struct {
	clock port.Clock
	ends  map[fsm.Pause]time.Time
}

func (t *timers) start(pauses []fsm.Pause) {
	ends := make(map[fsm.Pause]time.Time, len(pauses))
	for _, pause := range pauses {
		ends[pause] = cmp.Or(t.ends[pause], t.clock.Now().Add(pause.For))
	}
	t.ends = ends
}

// beforeFinalRead returns how long the final read must still wait.
func (t *timers) beforeFinalRead() (rest time.Duration) {
	for pause, end := range t.ends {
		if pause.Host == "" {
			rest = max(rest, end.Sub(t.clock.Now()))
		}
	}
	return rest
}

// premature reports whether the event is a heartbeat from within a grace period.
func (t *timers) premature(event events.Event) bool {
	if event.Host == nil || event.Host.AliveAfter.IsZero() {
		return false
	}
	for pause, end := range t.ends {
		if pause.Host == event.Host.Name && event.Host.AliveAfter.Before(end) {
			return true
		}
	}
	return false
}

// readPutOff explains a wait that the log's own times do not.
func readPutOff(after int, now time.Time, rest time.Duration) events.Event {
	hold := events.Blocker{Reason: events.ReasonSettling, Message: "pausing until " + now.Add(rest).UTC().Format(time.RFC3339) +
		", because a pause counts only from when this process saw it begin"}
	return events.Event{Type: events.TypeCheck, At: now, Check: &events.Check{After: after, Interim: true, Holds: []events.Blocker{hold}}}
}
