// Package health tells an adapter whether it can see its cluster.
package health

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/internal/core/port"
)

// View joins the health of several sources into one: fresh only while every source is.
type View struct {
	report func(error)

	mu       sync.Mutex
	starting map[string]bool
	faults   map[string]error
	stale    bool
	reported bool
}

// NewHealth returns a view that is not fresh until each of the named sources has been.
func NewHealth(report func(error), sources ...string) *View {
	view := &View{report: report, starting: map[string]bool{}, faults: map[string]error{}}
	for _, source := range sources {
		view.starting[source] = true
	}
	return view
}

// NewView is NewHealth for a drain's log.
func NewView(sink port.Sink, sources ...string) *View {
	return NewHealth(func(fault error) {
		var view events.View
		if fault != nil {
			view.Stale = fault.Error()
		}
		sink(events.Event{Type: events.TypeView, View: &view})
	}, sources...)
}

// Of returns Set for one source.
func (v *View) Of(source string) func(error) { return func(fault error) { v.Set(source, fault) } }

// Set records a source's fault, or with nil that it works. Only the first fault of an outage is reported.
func (v *View) Set(source string, fault error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if fault != nil {
		v.faults[source] = fault
		if !v.stale {
			v.stale = true
			v.report(fault)
		}
		return
	}
	delete(v.faults, source)
	delete(v.starting, source)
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
		v.stale = false
		v.reported = true
		v.report(nil)
	}
}

// Fault returns why the view is not fresh, leaving one source out.
func (v *View) Fault(except string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, source := range slices.Sorted(maps.Keys(v.faults)) {
		if source != except {
			return v.faults[source]
		}
	}
	if len(v.starting) > 0 {
		return errors.New("the watch is starting")
	}
	return nil
}
