package fsm

import (
	"slices"
	"time"

	"github.com/allclear-io/allclear/events"
)

// Unsettled lists one cluster's drains that have left something to other targets, or proved what another had left.
// It also has the open drains of targets that are no machine, which spares a machine's drain from reading
// every open one. It is stored as JSON.
type Unsettled []unsettledDrain

type unsettledDrain struct {
	// Target is the same for all drains of one target, of which only the latest is listed. For a proof it is the drain's ID.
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
	list, leftChanged := list.withLeftovers(d, key, began)
	list, proofAdded := list.withProof(d)
	return list, leftChanged || proofAdded
}

func (list Unsettled) withLeftovers(d *Drain, key string, began func(id string) time.Time) (_ Unsettled, changed bool) {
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
	list = list.without(key, d.now)
	if belongs {
		list = append(list, own)
	}
	return list, true
}

// withProof lists a drain that has confirmed what another may have left, so that no later one has to do so again.
func (list Unsettled) withProof(d *Drain) (_ Unsettled, added bool) {
	id := d.opened.ID
	if !d.State().Ended() || slices.ContainsFunc(list, func(u unsettledDrain) bool { return u.Target == id }) {
		return list, false
	}
	hosts := hostsOf(d.membersThat(list.maySettle(id)))
	if len(hosts) == 0 {
		return list, false
	}
	proof := unsettledDrain{Target: id, ID: id, Hosts: hosts, Until: d.now.Add(namesakeWindow)}
	return append(list.without(id, d.now), proof), true
}

// maySettle returns a test for the drain's proofs that are worth listing: those of what it inherited or saw
// without a record, and those on a machine where another drain has left something.
func (list Unsettled) maySettle(id string) func(*member) bool {
	leftOn := map[string]bool{}
	for _, other := range list {
		if other.ID == id || other.isProof() {
			continue
		}
		for _, host := range other.Hosts {
			leftOn[host] = true
		}
	}
	return func(m *member) bool {
		othersMayWait := m.inherited || !m.vanishedAt.IsZero() || leftOn[m.Host]
		return othersMayWait && m.isProof()
	}
}

func (u unsettledDrain) isProof() bool { return u.Target == u.ID }

// without also drops what has expired.
func (list Unsettled) without(key string, now time.Time) Unsettled {
	return slices.DeleteFunc(slices.Clone(list), func(u unsettledDrain) bool {
		expired := !u.Until.IsZero() && u.Until.Before(now)
		return expired || u.Target == key
	})
}

func hostsOf(members []*member) (hosts []string) {
	for _, m := range members {
		hosts = append(hosts, m.Host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts)
}

// unsettled returns the drain's entry, and whether it belongs on the list.
func (d *Drain) unsettled(began func(id string) time.Time) (own unsettledDrain, belongs bool) {
	own.ID = d.opened.ID
	isMachine := d.opened.Target.Kind.IsMachine()
	if !d.State().Ended() {
		return own, !isMachine
	}
	handsOnLoss := d.handsOnLoss(began)
	hidden := d.membersThat((*member).isHidden)
	if isMachine || handsOnLoss || len(hidden) == 0 {
		own.Until = d.now.Add(namesakeWindow)
	}
	if handsOnLoss {
		if isMachine {
			own.Hosts = []string{d.opened.Target.Name}
		}
		return own, true
	}
	own.Hosts = hostsOf(append(hidden, d.membersThat((*member).isLeftStopping)...))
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
