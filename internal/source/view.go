package source

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/allclear-io/allclear/events"
)

// View joins the health of a watcher's feeds into one view: fresh only while every feed is.
type View struct {
	sink Sink

	mu       sync.Mutex
	starting map[string]bool
	faults   map[string]error
	stale    bool
	reported bool
}

// NewView returns a view that is not fresh until each of the named feeds has been.
func NewView(sink Sink, feeds ...string) *View {
	view := &View{sink: sink, starting: map[string]bool{}, faults: map[string]error{}}
	for _, feed := range feeds {
		view.starting[feed] = true
	}
	return view
}

// Set records a feed's fault, or with nil that it works. Only the first fault of an outage is logged.
func (v *View) Set(feed string, fault error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if fault != nil {
		if v.faults[feed] = fault; !v.stale {
			v.stale = true
			v.sink(events.Event{Type: events.TypeView, View: &events.View{Stale: fault.Error()}})
		}
		return
	}
	delete(v.faults, feed)
	delete(v.starting, feed)
	if v.stale || !v.reported {
		v.reportFresh()
	}
}

// Reassert corrects a log that another watcher has marked stale, if this one can see.
func (v *View) Reassert() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.reportFresh()
}

func (v *View) reportFresh() {
	if len(v.faults) == 0 && len(v.starting) == 0 {
		v.stale, v.reported = false, true
		v.sink(events.Event{Type: events.TypeView, View: &events.View{}})
	}
}

// Fault returns why the view is not fresh, leaving one feed out.
func (v *View) Fault(except string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, feed := range slices.Sorted(maps.Keys(v.faults)) {
		if feed != except {
			return v.faults[feed]
		}
	}
	if len(v.starting) > 0 {
		return errors.New("the watch is starting")
	}
	return nil
}
