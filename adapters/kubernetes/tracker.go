package kubernetes

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/port"
)

// tracker turns what lists and watches show of pods into observations. It does no I/O.
type tracker struct {
	rules rules
	sink  port.Sink

	mu    sync.Mutex
	known map[string]trackedPod // by UID: every pod that has joined, also once it is gone
	// position is the revision up to which every change has been reported.
	position uint64
	// overdue holds the known pods that the list at overdueRev did not show.
	overdue    []string
	overdueRev uint64
	// hearsAfter is the revision after which a kubelet's report counts as having heard from its node.
	// It is zero until a list has set it.
	hearsAfter uint64
	// static holds the UIDs by which the kubelet knows static pods.
	static map[string]bool
}

type trackedPod struct {
	events.Workload
	labels map[string]string
	ready  bool
	// watched is set once this tracker has seen its record, so that its own watch will show how it ends.
	watched bool
	// reportedAt is when this tracker learnt that the kubelet had reported its end, and inFull is reportedInFull.
	reportedAt time.Time
	inFull     bool
}

func newTracker(memory fsm.Memory, sink port.Sink) *tracker {
	t := &tracker{
		rules: rulesFor(memory.Opened.Target, memory.Opened.Policy), sink: sink,
		known: map[string]trackedPod{}, position: memory.Position, hearsAfter: memory.Position, static: map[string]bool{},
	}
	for _, w := range memory.Workloads {
		pod := trackedPod{Workload: w}
		if w.Phase == events.PhaseStopped || w.Killed != nil {
			pod.reportedAt = time.Now()
		}
		if t.known[w.UID] = pod; w.Inherited && !memory.Synced {
			t.hearsAfter = 0 // the position is an earlier drain's
		}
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
	next, event := trackedPod{Workload: w, labels: pod.Labels, ready: podReady(pod), watched: true}, port.Workload(w)
	if kubeletReportedEnd(pod) && w.Host != "" {
		next.reportedAt, next.inFull = cmp.Or(previous.reportedAt, time.Now()), reportedInFull(pod)
		if previous.reportedAt.IsZero() && t.hearsAfter > 0 && rev > t.hearsAfter {
			event.Heard = events.SignStop
		}
	}
	if t.known[w.UID] = next; watched {
		event.Position = rev
	}
	if uid, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		t.static[uid] = true
	}
	t.sink(event)
}

func (t *tracker) mirrors(uid string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.static[uid]
}

// dispute returns the pods that count as stopped, and whose containers a kubelet's list shows. The list
// may be as old as the cutoff, so for a later report it is undecided, unless that report was a full one.
func (t *tracker) dispute(running runningPods, open []events.Workload, cutoff time.Time) (disputed []events.Workload, undecided bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for uid, listed := range running {
		switch pod, known := t.known[uid]; {
		case !known || !listed.containers || pod.Ignored != "" || slices.ContainsFunc(open, func(w events.Workload) bool { return w.UID == uid }):
		case pod.Phase == events.PhaseRunning || pod.Phase == events.PhaseStopping && !pod.Recordless:
			// It has arrived since the orders were given.
		case pod.reportedAt.After(cutoff):
			undecided = undecided || !pod.inFull
		default:
			w := pod.Workload
			w.Phase, w.Recordless, w.Disputed, w.Detail, w.Exit = events.PhaseStopping, true, true, disputedDetail, events.Exit{}
			disputed = append(disputed, w)
		}
	}
	return disputed, undecided
}

// count notes how many pods an owner has, on those of its pods that have yet to be asked to stop.
func (t *tracker) count(owner string, peers int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for uid, pod := range t.known {
		if pod.Owner == owner && pod.Peers == 0 && pod.Phase == events.PhaseRunning && pod.watched {
			pod.Peers = peers
			t.known[uid] = pod
			t.sink(port.Workload(pod.Workload))
		}
	}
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
	if gap || t.hearsAfter == 0 {
		t.hearsAfter = rev
	}
	if gap {
		t.sweep()
		t.sink(port.Gap())
		t.position = max(t.position, rev)
	}
}

// awaitsWatch reports whether the watch has yet to show how a pod ended that the last list missed.
func (t *tracker) awaitsWatch() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.overdue, func(uid string) bool { return unexplained(t.known[uid].Workload, t.overdueRev) })
}

// giveUp stops waiting for the watch to explain the overdue pods that only the log knows. It never will
// if the position that it resumed from was logged by another watcher, which had not known them.
func (t *tracker) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var watched []string
	t.overdue = slices.DeleteFunc(t.overdue, func(uid string) bool {
		if t.known[uid].watched {
			watched = append(watched, uid)
		}
		return t.known[uid].watched
	})
	t.sweep()
	t.overdue = watched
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
	if !unexplained(w, rev) {
		return
	}
	w = vanishedInGap(w, rev)
	t.known[w.UID] = trackedPod{Workload: w}
	t.sink(port.Workload(w))
}

// unexplained reports whether it is news that a list at the revision does not show the pod.
func unexplained(w events.Workload, rev uint64) bool {
	return w.Rev != 0 && w.Rev <= rev && !w.Recordless && w.Phase != events.PhaseStopped && w.Phase != events.PhaseVanished
}

// vanishedInGap is the rule for a pod that a list no longer shows, and whose end no watch saw.
func vanishedInGap(w events.Workload, rev uint64) events.Workload {
	w.Rev, w.Protected = rev, ""
	switch {
	case w.Host == "":
		w.Phase, w.Detail = events.PhaseVanished, "its record went while allclear was not watching, and it may have been placed on a node first"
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
