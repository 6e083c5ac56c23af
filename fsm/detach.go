package fsm

import (
	"time"

	"github.com/allclear-io/allclear/events"
)

// A pod is away from its ReplicaSet only for as long as that does some good.

const (
	firstVainPause = 5 * time.Second
	maxVainPause   = 5 * time.Minute
)

// vainTries counts an owner's replacements that were removed again, or that landed on a closed node.
type vainTries struct {
	count int
	// retryAt keeps a controller and the drain from chasing each other at full speed.
	retryAt time.Time
}

func (d *Drain) noteVainTry(owner string) {
	tries := d.scope.vain[owner]
	if tries.count > 0 {
		pause := firstVainPause << min(tries.count-1, 6)
		tries.retryAt = d.now.Add(min(pause, maxVainPause))
	}
	tries.count++
	d.scope.vain[owner] = tries
}

// wantsDetaching is the rule for "would taking it from its ReplicaSet start a replacement that helps?".
func (d *Drain) wantsDetaching(m *member) bool {
	return d.evictable(m) && !d.goesAsAsked(m) && needsReplacement(m.replicas) && !m.replicas.Surplus
}

// staysDetached is the rule for "does the reason for detaching it still hold?".
func (d *Drain) staysDetached(m *member) bool {
	switch r := m.replicas; {
	case !d.evictable(m):
		return false
	case r == nil || r.Fault != "": // nothing says that it has gone
		return true
	case r.Gone, budgetForbids(r):
		return false
	case d.goesAsAsked(m), !wouldBeMissed(r): // it is evicted next, and its ReplicaSet would drop the replacement
		return true
	}
	return d.wantsDetaching(m)
}

func (d *Drain) mayDetach() bool {
	if d.opened.Policy.Act {
		return d.mayEvict()
	}
	return d.view.synced && d.target.Closed
}

// needReplacements has pods detached whatever their wave, within each owner's surge, and put back.
func (d *Drain) needReplacements(work *Work) {
	if !d.gentle() || !d.mayDetach() {
		return
	}
	surging := map[string]int{}
	for _, m := range d.scope.order {
		d.needDetachmentKept(work, m)
		if m.status == events.Running && m.DetachedBy != "" && m.replicas != nil {
			surging[m.replicas.Owner]++
		}
	}
	for _, m := range d.scope.order {
		if m.DetachedBy != "" || !d.wantsDetaching(m) || d.isBeingPutBack(m) {
			continue
		}
		owner := m.replicas.Owner
		if retryAt := d.scope.vain[owner].retryAt; d.now.Before(retryAt) {
			work.wakeAt(retryAt)
			continue
		}
		surging[owner]++
		if surging[owner] <= m.replicas.Surge {
			work.Detach = append(work.Detach, m.Workload)
		}
	}
}

// needDetachmentKept renews or ends one. The log may show a pod as detached for a moment after it has been put back.
func (d *Drain) needDetachmentKept(work *Work, m *member) {
	if m.Phase != events.PhaseRunning {
		return
	}
	owed := d.ledger.find(events.ActionDetach, m.UID) != nil
	leftByAnother := m.DetachedBy != "" && m.DetachedBy != d.opened.ID && m.status == events.Running && d.isToGo(m)
	switch {
	case d.isBeingPutBack(m), owed && !d.staysDetached(m):
		work.PutBack = append(work.PutBack, m.Workload)
	case leftByAnother, owed && m.DetachedBy != "":
		work.Detach = append(work.Detach, m.Workload)
	}
}

func (d *Drain) isBeingPutBack(m *member) bool {
	e := d.ledger.find(events.ActionDetach, m.UID)
	return e != nil && e.undoing
}
