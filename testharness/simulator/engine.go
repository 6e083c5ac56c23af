package simulator

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Logic is the part of an adapter's watcher that does no I/O.
type Logic interface {
	// List takes a consistent read. With gap set, no watch leads up to it.
	List(records []Record, rev uint64, gap bool)
	// Change takes one event of the watch.
	Change(record Record, deleted bool)
	// Fresh reports a fresh view.
	Fresh()
	// Tend looks after the drain's work, with the node's own list of what runs if it can be asked.
	Tend(work fsm.Work, running map[string]bool)
}

// engine stands in for the loop around the watcher and the rules, one step at a time.
type engine struct {
	*run
	skew  time.Duration
	logic Logic
	drain *fsm.Drain
	known int // events of the log that it has applied

	pending []events.Event
	// position is its watch's, and zero when it must list anew.
	position uint64
	listed   bool
}

func (e *engine) observe(observations ...events.Event) {
	e.pending = append(e.pending, observations...)
}

// restart loses all but the log.
func (e *engine) restart() {
	e.drain = &fsm.Drain{}
	e.known = 0
	e.pending = nil
	e.listed = false
	e.sync()
	memory := e.drain.Memory()
	e.position = memory.Position
	e.logic = e.Watcher(memory, e.observe)
}

func (e *engine) sync() {
	for ; e.known < len(e.log); e.known++ {
		e.must(e.drain.Apply(&e.log[e.known]))
	}
}

func (e *engine) seeNode() {
	c := &e.cluster
	e.observe(port.Target(events.TargetState{Rev: c.nodeRev, Closed: c.closed}),
		port.Host(events.Host{Name: Node, Rev: c.nodeRev, Unreachable: c.unreachable()}))
}

// watch delivers one event, or connects.
func (e *engine) watch() {
	c := &e.cluster
	if !e.listed {
		e.logic.List(c.list(), c.rev, e.position == 0)
		e.listed = true
		if e.position == 0 {
			e.position = c.rev
		}
		e.seeNode()
		e.logic.Fresh()
		return
	}
	if e.Polls {
		e.position = c.rev
		e.logic.List(c.list(), c.rev, false)
		return
	}
	if e.position < c.compacted {
		e.position = 0
		e.listed = false
		e.observe(events.Event{Type: events.TypeView, View: &events.View{Stale: "the watch expired"}})
		return
	}
	if i := slices.IndexFunc(c.history, func(ch change) bool { return ch.Rev > e.position }); i >= 0 {
		e.position = c.history[i].Rev
		e.logic.Change(c.history[i].Record, c.history[i].deleted)
	}
}

// catchUp delivers events until the watch has no more.
func (e *engine) catchUp() {
	e.watch()
	for history := e.cluster.history; len(history) > 0 && e.position < history[len(history)-1].Rev; {
		e.watch()
	}
}

// commit stores what is pending under the guard. An engine that has missed an event reads it, and tries again later.
func (e *engine) commit(answerLost bool) {
	if e.known < len(e.log) {
		e.sync()
		return
	}
	for _, observation := range e.pending {
		recorded, err := e.drain.Record(observation, e.cluster.now.Add(e.skew))
		e.must(err)
		e.log = append(e.log, recorded...)
		e.known += len(recorded)
		e.inspect(e.drain, observation, recorded)
	}
	if !answerLost {
		e.pending = nil
	}
}

// act works from stored events that may be out of date.
func (e *engine) act() {
	c := &e.cluster
	work := e.drain.Work()
	if !e.listed {
		return
	}
	if work.Close && !c.closed {
		c.closed = true
		c.touchNode()
	}
	for _, w := range work.Stop {
		c.evict(w.UID)
	}
	e.seeNode()
	if work.Stale {
		e.logic.Fresh()
	}
	e.logic.Tend(work, c.agent())
	if !work.WakeAt.IsZero() && !c.now.Add(e.skew).Before(work.WakeAt) {
		e.observe(events.Event{Type: events.TypeTick})
	}
	if work.CheckAfter > 0 && len(e.pending) <= 2 {
		e.finalRead(work.CheckAfter)
	}
}

func (e *engine) finalRead(after int) {
	c := &e.cluster
	e.logic.List(c.list(), c.rev, false)
	check := &events.Check{After: after}
	e.ranAtCheck[check] = c.anyRunning()
	if !c.unreachable() {
		check.Heard = events.SignLease
	}
	e.observe(events.Event{Type: events.TypeCheck, Check: check})
}
