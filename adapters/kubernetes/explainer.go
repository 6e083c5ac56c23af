package kubernetes

import (
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

const repeatInterval = time.Second

// explainer says why pods still run. It repeats itself, to correct what a watcher with an older view has
// said since. But it takes its time: each write wakes the other, and two that disagree would flood the log.
type explainer struct {
	sink  port.Sink
	said  map[events.Stall]bool
	since time.Time
}

func (e *explainer) explain(uid string, blocker events.Blocker) {
	if time.Since(e.since) >= repeatInterval {
		e.said = map[events.Stall]bool{}
		e.since = time.Now()
	}
	if stall := (events.Stall{UID: uid, Blocker: blocker}); !e.said[stall] {
		e.said[stall] = true
		e.sink(port.Stall(uid, blocker))
	}
}
