package fsm

import (
	"cmp"
	"fmt"

	"github.com/allclear-io/allclear/events"
)

// evictionHold is the rule for "may this running workload be asked to stop now?". It has no reason if it may.
// Current is the currentWave.
func (d *Drain) evictionHold(m, current *member) events.Blocker {
	if hold := d.markHold(m); hold.Reason != "" {
		return hold
	}
	if hold := d.replacementHold(m); hold.Reason != "" {
		return hold
	}
	if hold := d.balancerHold(); hold.Reason != "" {
		return hold
	}
	return d.waveHold(m, current)
}

func (d *Drain) markHold(m *member) events.Blocker {
	if !d.gentle() {
		return events.Blocker{}
	}
	hold := PreferenceOf(m.Workload).hold(m.Workload, d.now)
	if hold.Reason != "" && m.late && m.MayReturn {
		hold.Message += "; it landed after the node had closed, since it tolerates a cordon or names the node"
	}
	return hold
}

func (d *Drain) waveHold(m, current *member) events.Blocker {
	its := d.waveOf(m)
	switch {
	case current == nil || d.waveOf(current).compare(its) >= 0:
		return events.Blocker{}
	case !d.gentle():
		return events.Blocker{Reason: events.ReasonRunning, Message: "is asked to stop last, once the others have"}
	}
	return events.Blocker{Reason: events.ReasonDrainOrder, Message: fmt.Sprintf(
		"has order %d and priority %d, and is evicted once the pods before it have stopped", its.order, its.priority)}
}

// wave orders evictions. One begins only when all before it are proven stopped.
type wave struct {
	last     bool
	order    int
	priority int32
}

func (d *Drain) waveOf(m *member) wave {
	if !d.gentle() {
		return wave{last: m.Last}
	}
	return wave{m.Last, PreferenceOf(m.Workload).Order, m.Marks.Priority}
}

func (w wave) compare(other wave) int {
	if w.last != other.last {
		if w.last {
			return 1
		}
		return -1
	}
	return cmp.Or(cmp.Compare(w.order, other.order), cmp.Compare(w.priority, other.priority))
}

// currentWave returns the first open workload of the earliest wave that has one, or nil.
func (d *Drain) currentWave() (first *member) {
	var earliest wave
	for _, m := range d.scope.order {
		if !m.open() || d.spares(m) {
			continue
		}
		if its := d.waveOf(m); first == nil || its.compare(earliest) < 0 {
			first = m
			earliest = its
		}
	}
	return first
}
