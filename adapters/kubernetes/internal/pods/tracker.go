package pods

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/kubeapi"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

// Tracker turns what lists and watches show of pods into observations. It does no I/O.
type Tracker struct {
	rules Rules
	sink  port.Sink

	mu    sync.Mutex
	known map[string]Tracked // by UID: every pod that has joined, also once it is gone
	// position is the revision up to which every change has been reported.
	position uint64
	// overdue holds the known pods that the list at overdueRev did not show.
	overdue    []string
	overdueRev uint64
	// hearsAfter is the revision after which a kubelet's report counts as having heard from its node.
	// It is zero until a list has set it.
	hearsAfter uint64
	// rewound is set if the watch begins where an earlier drain's ended.
	rewound bool
	// static holds the UIDs by which the kubelet knows static pods.
	static map[string]bool
}

// Tracked is what a tracker knows of a pod.
type Tracked struct {
	events.Workload
	// Labels are those that it has now, and Hash is its template's, also while it is detached.
	Labels  map[string]string
	Hash    string
	Pending bool
	// Evicted is set if an eviction asked it to stop, and not its owner.
	Evicted bool
	// Ready is set while it serves, and Served if it did when it was asked to stop.
	Ready, Served bool
	// Watched is set once this tracker has seen its record, so that its own watch will show how it ends.
	Watched bool
	// ReportedAt is when this tracker learnt that the kubelet had reported its end, and InFull is reportedInFull.
	ReportedAt time.Time
	InFull     bool
}

// Track returns a pod as a tracker that had just seen it would hold it.
func Track(pod *corev1.Pod, w events.Workload) Tracked {
	_, hash := controllerRef(pod)
	return Tracked{
		Workload: w, Labels: pod.Labels, Hash: hash, Ready: Ready(pod), Watched: true,
		Pending: pod.Status.Phase == corev1.PodPending, Evicted: Eviction(pod) != nil,
	}
}

// NewTracker carries on from what the log holds.
func NewTracker(memory fsm.Memory, sink port.Sink) *Tracker {
	t := &Tracker{
		rules: RulesFor(memory.Opened.Target, memory.Opened.Policy), sink: sink,
		known: map[string]Tracked{}, position: memory.Position, hearsAfter: memory.Position, static: map[string]bool{},
	}
	for _, w := range memory.Workloads {
		if w.Ignored == IgnoredDaemon && t.rules.EvictDaemons { // a takeover has brought it into scope
			w.Ignored = ""
			if w.Phase != events.PhaseVanished {
				continue // the log does not follow an ignored pod, so it is found afresh
			}
			sink(port.Workload(w))
		}
		t.remember(w)
	}
	// Only the drain of a machine is ever opened with a position of its own.
	inherits := slices.ContainsFunc(memory.Workloads, func(w events.Workload) bool { return w.Inherited || w.Earlier })
	t.rewound = !memory.Synced && (inherits || memory.Opened.Target.Kind != events.KindNode)
	if t.rewound {
		t.hearsAfter = 0
	}
	return t
}

// remember takes a pod from the log.
func (t *Tracker) remember(w events.Workload) {
	pod := Tracked{Workload: w}
	if w.Phase == events.PhaseStopped || w.Killed != nil {
		pod.ReportedAt = time.Now()
	}
	t.known[w.UID] = pod
}

// Get returns a pod that has joined.
func (t *Tracker) Get(uid string) (Tracked, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	pod, known := t.known[uid]
	return pod, known
}

// InScope returns the pods that have joined and are not ignored, in the order of their UIDs.
func (t *Tracker) InScope() (pods []events.Workload) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, uid := range slices.Sorted(maps.Keys(t.known)) {
		if pod := t.known[uid]; pod.Ignored == "" {
			pods = append(pods, pod.Workload)
		}
	}
	return pods
}

// LastToServe returns, for each owner that has no ready pod left running in the scope, those that were ready when they were asked to stop.
func (t *Tracker) LastToServe() map[string][]Tracked {
	t.mu.Lock()
	defer t.mu.Unlock()
	lost := map[string][]Tracked{}
	serving := map[string]bool{}
	for _, pod := range t.known {
		key := GroupKey(pod.Workload)
		if key == "" || pod.Ignored != "" {
			continue
		}
		switch {
		case pod.Served:
			lost[key] = append(lost[key], pod)
		case pod.Ready && pod.Phase == events.PhaseRunning:
			serving[key] = true
		}
	}
	maps.DeleteFunc(lost, func(key string, _ []Tracked) bool { return serving[key] })
	return lost
}

// isBygone reports whether a change is older than the drain, and gives the pod no reason to join it. A pod that
// still has its record joins by what that says now, and one that had stopped is none of this drain's doing.
func (t *Tracker) isBygone(pod *corev1.Pod, deleted bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	predatesDrain := t.rewound && kubeapi.Revision(pod.ResourceVersion) <= t.hearsAfter
	phase, _ := podPhase(pod, deleted)
	mayOutlastRecord := deleted && (phase == events.PhaseVanished || !lostStart(pod).IsZero())
	return predatesDrain && !mayOutlastRecord
}

// ignoredOutside is stored as a workload's reason for being ignored, so it must not be reworded.
const ignoredOutside = "an earlier drain handed it on, and it is not in this one's scope"

// leaveOut reports an inherited pod as ignored.
func (t *Tracker) leaveOut(pod *corev1.Pod, deleted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.known[string(pod.UID)]
	w := t.rules.Describe(pod, deleted, previous.Workload)
	if w.Rev < previous.Rev {
		return
	}
	w.Ignored = ignoredOutside
	t.known[w.UID] = Track(pod, w)
	t.sink(port.Workload(w))
}

// see reports a pod in scope. Only the watch, which misses nothing, may move the position.
func (t *Tracker) see(pod *corev1.Pod, deleted, watched bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	previous := t.known[string(pod.UID)]
	rev := kubeapi.Revision(pod.ResourceVersion)
	if watched {
		t.position = max(t.position, rev)
	}
	if rev < previous.Rev && previous.Phase != events.PhaseVanished {
		return
	}
	w := t.rules.Describe(pod, deleted, previous.Workload)
	next := Track(pod, w)
	event := port.Workload(w)
	next.Served = pod.DeletionTimestamp != nil && servedWhenAsked(previous, next)
	if ReportedEnd(pod) && w.Host != "" {
		next.ReportedAt = cmp.Or(previous.ReportedAt, time.Now())
		next.InFull = reportedInFull(pod)
		writtenSinceTheDrainBegan := t.hearsAfter > 0 && rev > t.hearsAfter
		if previous.ReportedAt.IsZero() && writtenSinceTheDrainBegan {
			event.Heard = events.SignStop
		}
	}
	t.known[w.UID] = next
	if watched {
		event.Position = rev
	}
	if uid, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		t.static[uid] = true
	}
	t.sink(event)
}

// servedWhenAsked takes the last two observations of a pod that has been asked to stop.
func servedWhenAsked(previous, next Tracked) bool {
	if previous.Inherited {
		return false // it was not this drain's loss
	}
	wasServing := previous.Ready && previous.Phase == events.PhaseRunning
	firstSeenReady := previous.Phase == "" && next.Ready // its readiness outlasts the request for a moment
	return previous.Served || wasServing || firstSeenReady
}

// Mirrors reports whether the UID is that of a static pod whose mirror pod has been seen.
func (t *Tracker) Mirrors(uid string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.static[uid]
}

// Count notes how many pods an owner has, on those of its pods that have yet to be asked to stop.
func (t *Tracker) Count(own []events.Workload, peers int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range own {
		if pod := t.known[w.UID]; pod.Peers == 0 && pod.Phase == events.PhaseRunning && pod.Watched {
			pod.Peers = peers
			t.known[w.UID] = pod
			t.sink(port.Workload(pod.Workload))
		}
	}
}

// listed ends a list. After a gap, what it did not show is gone, and nothing will say how. Otherwise the
// watch may yet say how, so those pods are only marked as overdue.
func (t *Tracker) listed(shown map[string]bool, rev uint64, gap bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.overdue = nil
	t.overdueRev = rev
	for uid := range t.known {
		if !shown[uid] {
			t.overdue = append(t.overdue, uid)
		}
	}
	if gap || t.hearsAfter == 0 {
		t.hearsAfter = rev
	}
	if gap {
		t.sweep(t.overdue)
		t.overdue = nil
		t.sink(port.Gap())
		t.position = max(t.position, rev)
	}
}

// reach notes that the watch has delivered every change up to the revision, also those of pods that did not join.
func (t *Tracker) reach(rev uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.position = max(t.position, rev)
}

// awaitsWatch reports whether the watch has yet to show how a pod ended that the last list missed.
func (t *Tracker) awaitsWatch() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.overdue, func(uid string) bool { return unexplained(t.known[uid].Workload, t.overdueRev) })
}

// giveUp stops waiting for the watch to explain the overdue pods that only the log knows. It never will
// if the position that it resumed from was logged by another observer, which had not known them.
func (t *Tracker) giveUp() {
	t.mu.Lock()
	defer t.mu.Unlock()
	var watched, onlyLogged []string
	for _, uid := range t.overdue {
		if t.known[uid].Watched {
			watched = append(watched, uid)
		} else {
			onlyLogged = append(onlyLogged, uid)
		}
	}
	t.sweep(onlyLogged)
	t.overdue = watched
}

// sweep reports overdue pods as vanished.
func (t *Tracker) sweep(uids []string) {
	slices.Sort(uids)
	for _, uid := range uids {
		t.vanish(t.known[uid].Workload, t.overdueRev)
	}
}

// Adopt finds the pods that another observer put in the log, and that this one has not seen.
func (t *Tracker) Adopt(work *fsm.Work) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, w := range work.Open {
		if _, known := t.known[w.UID]; !known {
			t.vanish(w, t.position)
		}
	}
	for _, w := range work.Proven {
		if _, known := t.known[w.UID]; !known {
			t.remember(w)
		}
	}
}

func (t *Tracker) vanish(w events.Workload, rev uint64) {
	if !unexplained(w, rev) {
		return
	}
	w = VanishedInGap(w, rev)
	t.known[w.UID] = Tracked{Workload: w}
	t.sink(port.Workload(w))
}

// unexplained reports whether it is news that a list at the revision does not show the pod.
func unexplained(w events.Workload, rev uint64) bool {
	hadRecord := w.Rev != 0 && w.Rev <= rev && !w.Recordless
	knownGone := w.Phase == events.PhaseStopped || w.Phase == events.PhaseVanished
	return hadRecord && !knownGone
}

// VanishedInGap is the rule for a pod that a list no longer shows, and whose end no watch saw.
func VanishedInGap(w events.Workload, rev uint64) events.Workload {
	w.Rev = rev
	w.Protected = ""
	switch {
	case w.Host == "":
		w.Phase = events.PhaseVanished
		w.Detail = "its record went while allclear was not watching, and it may have been placed on a node first"
	case w.Killed != nil:
		w.Phase = events.PhaseStopped
		w.Detail = "" // the kubelet had reported its end, and only the release was missed
	default:
		w.Phase = events.PhaseVanished
		w.Detail = "its record went while allclear was not watching; " + proxyHint
		w.Grace += events.Duration(kubeletSlack)
	}
	return w
}

// Stamp is a sink that adds the position to a fresh view, so that a restart resumes after the last list.
func (t *Tracker) Stamp(observations ...events.Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range observations {
		observations[i].Position = t.position
	}
	t.sink(observations...)
}
