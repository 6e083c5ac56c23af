// Package simulator runs allclear's watcher logic, rules and projectors against a model cluster that
// knows the truth. One seed gives one drain with its faults, with no goroutine, clock or I/O.
//
// Deprecated: it copies the engine, and leaves out gates, retries, takeovers and deadlines. allclear's
// own simulator, which docs/internals/proof.md describes, runs the real code.
package simulator

import (
	"fmt"
	"slices"
	"time"
)

// Node is the name of the one machine.
const Node = "node"

// Record is what an API shows of a workload. An adapter's test turns it into a pod or an allocation.
type Record struct {
	UID, Name string
	Rev       uint64
	// Asked is set once it has been told to stop, Reported once its node has said that it did, and
	// Released once its node has let go of it.
	Asked, Reported, Released bool
	// WrittenOff is the control plane's guess that it is dead.
	WrittenOff bool
}

// workload is the truth behind a record.
type workload struct {
	Record
	running, deleted bool
}

// change is one entry of the API's history.
type change struct {
	Record
	deleted bool
}

type cluster struct {
	workloads []*workload
	history   []change
	rev       uint64
	// compacted is the revision before which no watch can resume.
	compacted uint64
	closed    bool
	// A node that is cut off runs on. One that is off does not.
	cutOff, off bool
	// unrecorded is set while the node runs something whose record went before the drain.
	unrecorded bool
	// private is set where the credentials may not ask the node.
	private bool
	nodeRev uint64
	now     time.Time
}

func (c *cluster) update(w *workload) {
	c.rev++
	w.Rev = c.rev
	c.history = append(c.history, change{w.Record, w.deleted})
}

func (c *cluster) start(name string) {
	w := &workload{Record: Record{UID: fmt.Sprint("uid-", len(c.workloads)), Name: name}, running: true}
	c.workloads = append(c.workloads, w)
	c.update(w)
}

func (c *cluster) touchNode() {
	c.rev++
	c.nodeRev = c.rev
}

func (c *cluster) unreachable() bool { return c.cutOff || c.off }

func (c *cluster) list() (records []Record) {
	for _, w := range c.workloads {
		if !w.deleted {
			records = append(records, w.Record)
		}
	}
	return records
}

func (c *cluster) evict(uid string) {
	for _, w := range c.workloads {
		if w.UID == uid && !w.Asked && !w.deleted {
			w.Asked = true
			c.update(w)
		}
	}
}

// advance takes a workload one step towards its end, as its node would.
func (c *cluster) advance(w *workload) {
	toldToGo := w.Asked || w.deleted || w.WrittenOff
	if c.unreachable() || !toldToGo {
		return
	}
	if w.running {
		w.running = false
		return
	}
	if w.deleted {
		return
	}
	switch {
	case !w.Reported:
		w.Reported = true
		w.WrittenOff = false
	case !w.Released:
		w.Released = true
	default:
		w.deleted = true
	}
	c.update(w)
}

// setCutOff cuts the node off, or brings it back. A node that returns stops what has no record.
func (c *cluster) setCutOff(cutOff bool) {
	c.cutOff = cutOff
	c.unrecorded = false
	c.touchNode()
}

func (c *cluster) switchOff() {
	c.off = true
	for _, w := range c.workloads {
		w.running = false
	}
	c.touchNode()
}

// agent returns what the node itself says that it runs, or nil if it cannot be asked.
func (c *cluster) agent() map[string]bool {
	if c.unreachable() || c.private {
		return nil
	}
	running := map[string]bool{}
	for _, w := range c.workloads {
		if w.running {
			running[w.UID] = true
		}
	}
	return running
}

func (c *cluster) anyRunning() bool {
	return c.unrecorded || slices.ContainsFunc(c.workloads, func(w *workload) bool { return w.running })
}
