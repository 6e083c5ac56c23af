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

// sweep follows a list that no watch leads up to: what it did not show is gone, with no word on how.
func (t *tracker) sweep(listed map[string]bool, rev uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(t.known)) {
		if !listed[uid] {
			t.vanish(t.known[uid].Workload, rev)
		}
	}
	t.position = max(t.position, rev)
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
