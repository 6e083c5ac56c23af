package fleet

import (
	"maps"
	"slices"
	"time"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubelet"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Machine returns what the cache knows of a node. A nil cache knows nothing.
func (c *Cache) Machine(name string) port.MachineState {
	machine := port.MachineState{Resolved: port.Resolved{Target: events.Target{Kind: events.KindNode, Name: name}}}
	if c == nil {
		return machine
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || c.position == 0 {
		return machine
	}
	machine.UID = n.uid
	machine.Rev = n.rev
	machine.Closed = n.closed
	machine.ClosedRev = n.closedRev
	machine.ClosedAt = n.cordonedAt
	machine.Unreachable = n.unreachable || n.deleted()
	machine.Seen = make([]events.Event, 0, len(n.pods)+2)
	for _, uid := range slices.Sorted(maps.Keys(n.pods)) {
		n.addPod(&machine, uid)
	}
	machine.Marked = n.marked || len(machine.Evicted) > 0
	// The drain's own watch takes over exactly where this cache stands.
	machine.Seen = append(machine.Seen, events.Event{Type: events.TypeTick, Position: c.position})
	return machine
}

func (n *cachedNode) addPod(machine *port.MachineState, uid string) {
	p := n.pods[uid]
	w := p.workload(uid, machine.Target.Name)
	if n.sinceClosing(p.nodeRevAtEviction) {
		machine.Evicted = append(machine.Evicted, uid)
	}
	if n.likelyEvicted(p) {
		machine.LikelyEvicted = append(machine.LikelyEvicted, uid)
	}
	if p.phase != events.PhaseStopped {
		machine.Live = append(machine.Live, w)
	}
	if !n.handsOver(p) {
		return
	}
	if p.gone != nil {
		w = p.gone.Workload
	}
	seen := port.Workload(w)
	if n.closed && n.sinceClosing(p.nodeRevAtReport) {
		seen.Heard = events.SignStop // a drain that another tool runs began with the closing
	}
	machine.Seen = append(machine.Seen, seen)
}

// handsOver reports whether a new drain is told of the pod, because its own list may not show it.
func (n *cachedNode) handsOver(p *cachedPod) bool {
	if p.gone == nil {
		return p.phase == events.PhaseStopping
	}
	if p.phase != events.PhaseStopped {
		return true
	}
	return n.closed && (p.nodeRevAtChange >= n.closedRev || n.likelyEvicted(p))
}

// sinceClosing takes the node's revision when something happened to a pod, or zero if it has not.
func (n *cachedNode) sinceClosing(nodeRev uint64) bool { return nodeRev != 0 && nodeRev >= n.closedRev }

// likelyEvicted reports whether an eviction that was put down to an earlier closing may belong to this one.
// That happens when the pod watch delivers it before the node watch has delivered the reopening in between.
func (n *cachedNode) likelyEvicted(p *cachedPod) bool {
	if p.presumedEvictionAt == 0 || n.sinceClosing(p.nodeRevAtEviction) {
		return false
	}
	return n.closedAt.IsZero() || p.presumedEvictionAt >= n.closedAt.Unix()
}

// Unwatched reports whether a node was closed through a time that no watch covers, and its kubelet is to be asked now.
func (c *Cache) Unwatched(name string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil || n.askedIn == c.lists {
		return false
	}
	n.askedIn = c.lists
	// Until then, its kubelet may answer with a list that it had cached during that time.
	untilFresh := time.Until(c.listedAt.Add(kubelet.CacheAge))
	if n.closed && untilFresh > 0 {
		time.AfterFunc(untilFresh, func() { c.askAgain(name, n) })
	}
	return n.closed
}

func (c *Cache) askAgain(name string, n *cachedNode) {
	c.mu.Lock()
	n.askedIn = 0
	c.mu.Unlock()
	c.changed(name)
}

// Vanished returns the target's pods whose records have just gone without a stop. A nil cache knows none.
func (c *Cache) Vanished(target events.Target) (vanished []events.Workload) {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for n := range c.withGonePods {
		for _, p := range n.pods {
			if p.gone != nil && fsm.Unaccounted(p.gone.Workload) && fsm.Belongs(p.gone.Workload, target) {
				vanished = append(vanished, p.gone.Workload)
			}
		}
	}
	return vanished
}
