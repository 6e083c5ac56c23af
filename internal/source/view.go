package source

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/allclear-io/allclear/events"
)

// View joins the health of several feeds into one: fresh only while every feed is.
type View struct {
	report func(error)

	mu       sync.Mutex
	starting map[string]bool
	faults   map[string]error
	stale    bool
	reported bool
}

// NewHealth returns a view that is not fresh until each of the named feeds has been.
func NewHealth(report func(error), feeds ...string) *View {
	view := &View{report: report, starting: map[string]bool{}, faults: map[string]error{}}
	for _, feed := range feeds {
		view.starting[feed] = true
	}
	return view
}

// NewView is NewHealth for a drain's log.
func NewView(sink Sink, feeds ...string) *View {
	return NewHealth(func(fault error) {
		var view events.View
		if fault != nil {
			view.Stale = fault.Error()
		}
		sink(events.Event{Type: events.TypeView, View: &view})
	}, feeds...)
}

// Of returns Set for one feed.
func (v *View) Of(feed string) func(error) { return func(fault error) { v.Set(feed, fault) } }

// Set records a feed's fault, or with nil that it works. Only the first fault of an outage is reported.
func (v *View) Set(feed string, fault error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if fault != nil {
		if v.faults[feed] = fault; !v.stale {
			v.stale = true
			v.report(fault)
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
		v.report(nil)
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
