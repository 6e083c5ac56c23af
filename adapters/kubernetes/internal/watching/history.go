package watching

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	// The history covers the time between a position being taken and its watch beginning.
	maxHistory    = 2048
	maxHistoryAge = 30 * time.Second
	// keepFor is how long a node's changes are kept for a watch that never begins.
	keepFor = 2 * time.Minute
)

type change struct {
	watch.Event
	rev  uint64
	node string
	at   time.Time
}

// history holds every change after since, up to latest.
type history struct {
	since, latest uint64
	recent        []change
	last          change
	kept          map[string]*keptChanges // by node
	prunedAt      time.Time
}

// keptChanges are one node's, from since to where the recent ones begin.
type keptChanges struct {
	since   uint64
	until   time.Time
	changes []change
}

// nodeOf returns the node that the object is, or is on.
func nodeOf(item Object) string {
	if pod, isPod := item.(*corev1.Pod); isPod {
		return pod.Spec.NodeName
	}
	return item.GetName()
}

// nodeIn returns the node that all of a scope's objects have, or nothing.
func nodeIn[T Object](scope Scope) string {
	if _, isPod := Object(*new(T)).(*corev1.Pod); isPod {
		return scope.Node
	}
	return scope.Name
}

func (h *history) keep(node string, since uint64) {
	if node == "" {
		return
	}
	if h.kept == nil {
		h.kept = map[string]*keptChanges{}
	}
	if h.kept[node] == nil {
		h.kept[node] = &keptChanges{since: since}
	}
	h.kept[node].until = time.Now().Add(keepFor)
}

func (h *history) add(c change) {
	h.latest = c.rev
	h.last = c
	h.recent = append(h.recent, c)
	for len(h.recent) > maxHistory || c.at.Sub(h.recent[0].at) > maxHistoryAge {
		h.dropOldest()
	}
	if c.at.Sub(h.prunedAt) > maxHistoryAge {
		h.prunedAt = c.at
		maps.DeleteFunc(h.kept, func(_ string, kept *keptChanges) bool { return c.at.After(kept.until) })
	}
}

func (h *history) dropOldest() {
	oldest := h.recent[0]
	if kept := h.kept[oldest.node]; kept != nil && oldest.rev > kept.since {
		kept.changes = append(kept.changes, oldest)
	}
	h.since = oldest.rev
	h.recent[0] = change{} // so that its object can be collected
	h.recent = h.recent[1:]
}

// after returns the scope's changes since a revision, and whether those are all.
func (h *history) after(node string, scope Scope, from uint64) (changes []change, whole bool) {
	since := h.since
	var older []change
	if kept := h.kept[node]; kept != nil {
		since = min(since, kept.since)
		older = kept.changes
	}
	for _, part := range [][]change{older, h.recent} {
		first, _ := slices.BinarySearchFunc(part, from+1, func(c change, rev uint64) int { return cmp.Compare(c.rev, rev) })
		for _, c := range part[first:] {
			onNode := node == "" || c.node == node
			if onNode && scope.has(c.Object.(Object)) {
				changes = append(changes, c)
			}
		}
	}
	return changes, from >= since
}
