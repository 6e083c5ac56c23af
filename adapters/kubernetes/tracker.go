package kubernetes

import (
	"maps"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/source"
)

// tracker turns what lists and watches show of pods into observations. It does no I/O.
type tracker struct {
	rules rules
	sink  source.Sink

	mu    sync.Mutex
	known map[string]trackedPod // by UID: every pod that has joined, also once it is gone
	// position is the revision up to which every change has been reported.
	position uint64
	// overdue holds the known pods that the list at overdueRev did not show.
	overdue    []string
	overdueRev uint64
}

type trackedPod struct {
	events.Workload
	labels map[string]string
	ready  bool
}

func newTracker(memory fsm.Memory, sink source.Sink) *tracker {
	t := &tracker{
		rules: rulesFor(memory.Opened.Target, memory.Opened.Policy), sink: sink,
		known: map[string]trackedPod{}, position: memory.Position,
	}
	for _, w := range memory.Workloads {
		t.known[w.UID] = trackedPod{Workload: w}
	}
	return t
}

func (t *tracker) get(uid string) (trackedPod, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pod, known := t.known[uid]
	return pod, known
}

// inScope returns the pods that have joined and are not ignored, in the order of their UIDs.
func (t *tracker) inScope() (pods []events.Workload) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(t.known)) {
		if pod := t.known[uid]; pod.Ignored == "" {
			pods = append(pods, pod.Workload)
		}
	}
	return pods
}

// see reports a pod in scope. Only the watch, which misses nothing, may move the position.
func (t *tracker) see(pod *corev1.Pod, deleted, watched bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous, rev := t.known[string(pod.UID)], revision(pod.ResourceVersion)
	if watched {
		t.position = max(t.position, rev)
	}
	if rev < previous.Rev && previous.Phase != events.PhaseVanished {
		return
	}
	w := t.rules.describe(pod, deleted, previous.Workload)
	t.known[w.UID] = trackedPod{w, pod.Labels, podReady(pod)}
	event := source.Workload(w)
	if watched {
		event.Position = rev
	}
	t.sink(event)
}

func podReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// listed ends a list. After a gap, what it did not show is gone, with no word on how. Otherwise the
// watch may yet say how, so those pods are only marked as overdue.
func (t *tracker) listed(shown map[string]bool, rev uint64, gap bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.overdue, t.overdueRev = nil, rev
	for uid := range t.known {
		if !shown[uid] {
			t.overdue = append(t.overdue, uid)
		}
	}
	if gap {
		t.sweep()
		t.position = max(t.position, rev)
	}
}

// giveUp stops waiting for the watch to explain the overdue pods. It never will if the position that
// it resumed from was logged by another watcher, which had not known them.
func (t *tracker) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	// An unplaced pod would count as stopped, so it waits until the watch can no longer show it being placed.
	var unplaced []string
	t.overdue = slices.DeleteFunc(t.overdue, func(uid string) bool {
		waits := t.known[uid].Host == "" && t.position < t.overdueRev
		if waits {
			unplaced = append(unplaced, uid)
		}
		return waits
	})
	t.sweep()
	t.overdue = unplaced
}

func (t *tracker) sweep() {
	slices.Sort(t.overdue)
	for _, uid := range t.overdue {
		t.vanish(t.known[uid].Workload, t.overdueRev)
	}
	t.overdue = nil
}

// adopt finds the pods that another watcher put in the log, and that were gone before this one looked.
func (t *tracker) adopt(open []events.Workload) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range open {
		if _, known := t.known[w.UID]; !known {
			t.vanish(w, t.position)
		}
	}
}

func (t *tracker) vanish(w events.Workload, rev uint64) {
	if w.Rev == 0 || w.Rev > rev || w.Recordless || w.Phase == events.PhaseStopped || w.Phase == events.PhaseVanished {
		return
	}
	w = vanishedInGap(w, rev)
	t.known[w.UID] = trackedPod{Workload: w}
	t.sink(source.Workload(w))
}

// vanishedInGap is the rule for a pod that a list no longer shows, and whose end no watch saw.
func vanishedInGap(w events.Workload, rev uint64) events.Workload {
	w.Rev, w.Protected = rev, ""
	switch {
	case w.Host == "":
		w.Phase, w.Detail = events.PhaseStopped, "never seen placed on a node"
	case w.Killed != nil:
		w.Phase, w.Detail = events.PhaseStopped, "" // the kubelet had reported its end, and only the release was missed
	default:
		w.Phase, w.Detail = events.PhaseVanished, "its record went while allclear was not watching; "+proxyHint
		w.Grace += events.Duration(kubeletSlack)
	}
	return w
}

// stamp is a sink that adds the position to a fresh view, so that a restart resumes after the last list.
func (t *tracker) stamp(observations ...events.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range observations {
		observations[i].Position = t.position
	}
	t.sink(observations...)
}
