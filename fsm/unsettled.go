package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// A drain may leave something unaccounted for that is another target's too: its machine's, its owner's, or a
// namesake's. That target's next drain must know.

// namesakeWindow is how long what a drain left counts for an owner, or for another machine of the same name.
const namesakeWindow = 24 * time.Hour

// Unsettled lists such drains, for one cluster. It also has the open drains of targets that are no machine,
// which spares a machine's drain from reading every open one. It is stored as JSON.
type Unsettled []unsettledDrain

type unsettledDrain struct {
	// Target is the same for all drains of one target, of which only the latest is listed.
	Target string `json:"target"`
	ID     string `json:"id"`
	// Hosts is empty if it may concern any machine.
	Hosts []string `json:"hosts,omitempty"`
	// Until, if set, is when it leaves the list. A machine's own next drain inherits without it.
	Until time.Time `json:"until,omitzero"`
}

// With returns the list with the drain on it or off it, and whether that is a change. Key is the same for
// all drains of its target, and began says when the drain with an ID did.
func (list Unsettled) With(d *Drain, key string, began func(id string) time.Time) (_ Unsettled, changed bool) {
	own, belongs := d.unsettled(began)
	own.Target = key
	var listed string
	if i := slices.IndexFunc(list, func(u unsettledDrain) bool { return u.Target == key }); i >= 0 {
		listed = list[i].ID
	}
	switch ended := d.State().Ended(); {
	case !ended && (listed == own.ID || !belongs):
		return list, false
	case ended && listed > own.ID: // IDs sort by time, so a later drain has taken its place
		return list, false
	case listed == "" && !belongs:
		return list, false
	}
	list = slices.DeleteFunc(slices.Clone(list), func(u unsettledDrain) bool {
		expired := !u.Until.IsZero() && u.Until.Before(d.now)
		return expired || u.Target == key
	})
	if belongs {
		list = append(list, own)
	}
	return list, true
}

// unsettled returns the drain's entry, and whether it belongs on the list.
func (d *Drain) unsettled(began func(id string) time.Time) (own unsettledDrain, belongs bool) {
	own.ID = d.opened.ID
	isMachine := d.opened.Target.Kind.IsMachine()
	if !d.State().Ended() {
		return own, !isMachine
	}
	handsOnLoss := d.handsOnLoss(began)
	if isMachine || handsOnLoss {
		own.Until = d.now.Add(namesakeWindow)
	}
	if handsOnLoss {
		if isMachine {
			own.Hosts = []string{d.opened.Target.Name}
		}
		return own, true
	}
	for _, w := range d.unaccounted() {
		own.Hosts = append(own.Hosts, w.Host)
	}
	slices.Sort(own.Hosts)
	own.Hosts = slices.Compact(own.Hosts)
	return own, len(own.Hosts) > 0
}

// handsOnLoss reports whether other targets must allow for lost events. A loss that is only inherited
// must not go round the targets for ever.
func (d *Drain) handsOnLoss(began func(id string) time.Time) bool {
	lost := d.lossHandedOn()
	if lost.drain == "" || lost.attestation != nil {
		return false
	}
	return lost.drain == d.opened.ID || d.now.Sub(began(lost.drain)) < namesakeWindow
}

// Concerning returns the drains that may have left something of the target. Open holds the cluster's open
// drains, which a machine does not need.
func (list Unsettled) Concerning(target events.Target, open []string) []string {
	if target.Kind == events.KindPod {
		return nil // it has a record, or else it is not found
	}
	ids := slices.Clone(open)
	for _, other := range list {
		elsewhere := target.Kind == events.KindNode && len(other.Hosts) > 0 && !slices.Contains(other.Hosts, target.Name)
		if !elsewhere {
			ids = append(ids, other.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Unaccounted reports whether a workload may still run although its record no longer says so.
func Unaccounted(w events.Workload) bool {
	wronglyStopped := w.Untracked && w.Phase == events.PhaseStopped
	return lacksRecord(&w) || w.Phase == events.PhaseLost || wronglyStopped
}

// unaccounted returns the drain's unproven workloads that no other drain would find on their machines.
func (d *Drain) unaccounted() []events.Workload {
	return slices.DeleteFunc(d.Leftovers(), func(w events.Workload) bool {
		hidden := Unaccounted(w) || w.Untracked
		return !hidden || w.Host == "" || !d.scope.members[w.UID].open()
	})
}

// leftByOthers returns what other targets' drains could not account for of this one, unless its last drain,
// which may be nil, has taken that over already.
func leftByOthers(opened events.Opened, last *Past, others []Past, now time.Time) []events.Event {
	if last == nil {
		last = &Past{Drain: &Drain{}}
	}
	var lost, left []events.Event
	taken := map[string]bool{}
	for _, other := range others {
		if !other.bearsOn(opened, last, now) {
			continue
		}
		if loss := other.lossBearingOn(opened.Target); loss.drain != "" {
			lost = []events.Event{loss.event()}
		}
		for _, w := range other.unaccountedOn(opened.Target) {
			if !taken[w.UID] && last.Drain.scope.members[w.UID] == nil {
				taken[w.UID] = true
				left = append(left, workloadEvent(asInherited(w)))
			}
		}
	}
	return append(lost, left...)
}

// bearsOn is the rule for "must the drain that opens now allow for this one of another target?".
func (p Past) bearsOn(opened events.Opened, last *Past, now time.Time) bool {
	other := p.Drain.opened
	switch {
	case p.ID == opened.ID, p.ID == last.ID, sameTarget(other, opened):
		return false
	case other.UID != "" && !other.Site.Same(opened.Site):
		return false
	case !p.Drain.State().Ended():
		return true
	case p.Drain.now.Before(last.Drain.log.startedAt): // the last drain has allowed for it
		return false
	}
	// What an owner's drain left on a machine counts there however old it is.
	leftOnMachine := opened.Target.Kind.IsMachine() && !other.Target.Kind.IsMachine()
	return leftOnMachine || now.Sub(p.Drain.now) <= namesakeWindow
}

func sameTarget(a, b events.Opened) bool {
	sameScope := a.Target.Namespace == b.Target.Namespace && a.Target.Selector == b.Target.Selector && a.Target.Old == b.Target.Old
	return a.Target.Kind == b.Target.Kind && a.UID == b.UID && sameScope
}

// lossBearingOn returns the unanswered loss that the target inherits. Two machines share no workload, nor do two owners.
func (p Past) lossBearingOn(target events.Target) lossInherited {
	lost := p.lossHandedOn()
	if lost.attestation != nil || p.Target.Kind.IsMachine() == target.Kind.IsMachine() {
		return lossInherited{}
	}
	return lost
}

func (p Past) unaccountedOn(target events.Target) (left []events.Workload) {
	// A Nomad client that has lost its ID keeps its name, and has lost track of all that it ran.
	reborn := target.Alias != "" && target.Alias == p.Drain.opened.Target.Alias
	for _, w := range p.Drain.unaccounted() {
		if reborn {
			w.Host = target.Name
			w.Untracked = true
		}
		if Belongs(w, target) {
			left = append(left, w)
		}
	}
	return left
}
