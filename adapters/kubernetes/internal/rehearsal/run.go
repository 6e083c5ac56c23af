package rehearsal

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/allclear-io/allclear/adapters/kubernetes/internal/gates"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/pods"
	"github.com/allclear-io/allclear/adapters/kubernetes/internal/targets"
	"github.com/allclear-io/allclear/events"
	"github.com/allclear-io/allclear/fsm"
	"github.com/allclear-io/allclear/internal/core/port"
)

const (
	drainID = "rehearsal"
	// maxReturns is how often one owner's pods land on closed nodes, before that is taken to go on for ever.
	maxReturns = 3
)

// run is one drain of the world. It plays the observer and the actor, and lets the cluster move only when the drain cannot.
type run struct {
	*World
	ctx     context.Context
	node    string
	rules   pods.Rules
	inScope func(*pods.Peer) bool

	drain fsm.Drain
	fault error
	// rev counts the observations, and began is when the first was made.
	rev   uint64
	began time.Time
	// lost holds the pods that have stopped, and overdrawn the quota that refuses their replacements, by pods.GroupKey.
	lost      map[string][]events.Workload
	overdrawn map[string]string
	// returns counts, by owner, the pods that have landed on closed nodes.
	returns map[string]int
	// made lists the UIDs of the replacements, and awaited the blockers that only a pod's own end or a mark's expiry lifted.
	made    []string
	awaited []events.Blocker
}

// play returns once the drain has ended, or nothing would move any more.
func (r *run) play() {
	r.open()
	for !r.drain.State().Ended() && r.fault == nil && !r.goesInCircles() {
		r.reportReplicas()
		work := r.drain.Work()
		moved := r.act(work) || r.readLast(work) || r.startReplacements() || r.passTime(work) || r.finishBatchWork(work)
		if !moved {
			return
		}
	}
}

func (r *run) goesInCircles() bool {
	for _, count := range r.returns {
		if count >= maxReturns {
			return true
		}
	}
	return false
}

// record reports whether any of the observations was news.
func (r *run) record(observations ...events.Event) (news bool) {
	for _, observation := range observations {
		recorded, err := r.drain.Record(observation, r.now)
		if err != nil {
			r.fault = err
		}
		news = news || len(recorded) > 0
	}
	return news
}

func (r *run) open() {
	r.began = r.now
	r.lost = map[string][]events.Workload{}
	r.overdrawn = map[string]string{}
	r.returns = map[string]int{}
	opened := events.Opened{ID: drainID, Target: events.Target{Kind: events.KindNode, Name: r.node}, Terms: events.Terms{Policy: r.rules.Policy}}
	opened.Policy.PreDrain = false // a hook is taken to succeed
	r.setCordoned(r.node, true)
	r.record(events.Event{Type: events.TypeOpened, Opened: &opened, Rules: fsm.Rules}, port.Target(events.TargetState{Closed: true}))
	for _, pod := range r.byNode[r.node] {
		if r.inScope(pod) {
			r.record(port.Workload(r.describe(pod).Workload))
		}
	}
	r.record(events.Event{Type: events.TypeView, View: &events.View{}})
}

// describe takes a pod that the drain would refuse for one that it may evict. The refusal is a finding of its own.
func (r *run) describe(pod *pods.Peer) pods.Tracked {
	record := pod.Record()
	w := r.rules.Describe(record, false, events.Workload{})
	r.rev++
	w.Rev = r.rev
	w.Protected = ""
	return pods.Track(record, w)
}

func (r *run) running(work fsm.Work) (running []*pods.Peer) {
	for _, w := range work.Open {
		running = append(running, r.find(r.node, w.UID))
	}
	return running
}

func (r *run) reportReplicas() {
	if !r.rules.Gentle {
		return
	}
	for _, pod := range r.running(r.drain.Work()) {
		facts, err := r.reading().Of(r.ctx, r.describe(pod))
		if err != nil {
			r.fault = err
		}
		r.record(port.Replicas(facts))
	}
}

// act reports whether the cluster has changed.
func (r *run) act(work fsm.Work) (changed bool) {
	if work.Exclude {
		return r.record(port.Target(events.TargetState{Closed: true, Excluded: true}))
	}
	if len(work.PutBack) > 0 { // its ReplicaSet may remove one of the others
		r.putBack(r.find(r.node, work.PutBack[0].UID))
		return true
	}
	for _, w := range work.Detach {
		if w.DetachedBy != drainID {
			r.detach(r.find(r.node, w.UID))
			changed = true
		}
	}
	for _, w := range work.Stop {
		changed = r.evict(r.find(r.node, w.UID)) || changed
	}
	return changed
}

func (r *run) detach(pod *pods.Peer) {
	was := r.describe(pod)
	next := detached(pod, pods.Detachment{Drain: drainID, Hash: was.Hash, ReplicaSet: was.Controller.Name})
	r.change(r.ctx, pod, next)
	r.record(port.Intent(events.Action{Kind: events.ActionDetach, UID: pod.UID}), port.Workload(r.describe(next).Workload))
	if was.DetachedBy == "" {
		r.haveReplaced(pod)
	}
}

func (r *run) putBack(pod *pods.Peer) {
	next := attached(pod)
	r.change(r.ctx, pod, next)
	r.record(port.Result(events.Action{Kind: events.ActionHalt, Of: events.ActionDetach, UID: pod.UID}, nil), port.Workload(r.describe(next).Workload))
	if surplus := r.surplusBeside(next); surplus != nil {
		r.end(surplus)
	}
}

func (r *run) haveReplaced(pod *pods.Peer) {
	if !pods.Remade(pod.Shape) {
		return
	}
	if why := r.overdrawnQuota(r.ctx, pod); why != "" {
		r.overdrawn[pods.GroupKeyOf(pod.Shape)] = why
		return
	}
	r.made = append(r.made, r.replace(r.ctx, pod).UID)
}

// evict reports whether the pod's budgets let it go.
func (r *run) evict(pod *pods.Peer) bool {
	budgets, err := r.budgetsOf(r.ctx, pod.Shape)
	if err != nil {
		r.fault = err
		return false
	}
	tracked := r.describe(pod)
	if refusal := pods.BudgetBlocker(budgets, tracked, r.inquiry(r.ctx, r.rules.Gentle)); refusal.Reason != "" && !r.rules.DisableEviction {
		r.record(port.Stall(pod.UID, refusal))
		return false
	}
	tracked.Phase = events.PhaseStopping
	r.record(port.Workload(tracked.Workload))
	r.end(pod)
	key := pods.GroupKey(tracked.Workload)
	serves := func(peer *pods.Peer) bool { return pods.Ready(peer.Shape) }
	if key != "" && tracked.Ready && !slices.ContainsFunc(r.groups[tracked.Namespace][key], serves) {
		r.record(port.Outage(pod.UID))
	}
	if tracked.DetachedBy == "" {
		r.haveReplaced(pod)
	}
	return true
}

// end takes a pod out of the world, and reports its stop if the drain has it.
func (r *run) end(pod *pods.Peer) {
	r.change(r.ctx, pod, nil)
	if pod.Node != r.node || !r.inScope(pod) {
		return
	}
	w := r.describe(pod).Workload
	w.Phase = events.PhaseStopped
	r.record(port.Workload(w))
	if key := pods.GroupKey(w); key != "" {
		r.lost[key] = append(r.lost[key], w)
	}
}

// startReplacements reports whether any has found a node.
func (r *run) startReplacements() bool {
	placed := r.schedule(r.ctx)
	for _, pod := range placed {
		if r.isClosed(pod.Node) {
			r.returns[pods.OwnerOf(pod.Shape)]++
		}
		if pod.Node == r.node && r.inScope(pod) {
			r.record(port.Workload(r.describe(pod).Workload))
		}
	}
	return len(placed) > 0
}

func (r *run) passTime(work fsm.Work) bool {
	if !work.WakeAt.After(r.now) {
		return false
	}
	for _, w := range work.Open {
		if fsm.PreferenceOf(w).Until.Equal(work.WakeAt) {
			r.noteAwaited(func(b events.Blocker) bool { return b.Workload == pods.Label(w) })
		}
	}
	r.now = work.WakeAt
	r.record(port.TimePassed())
	return true
}

// finishBatchWork ends the batch work that the drain is held by, and that can run.
func (r *run) finishBatchWork(work fsm.Work) (finished bool) {
	blockers := r.drain.Blockers()
	for _, w := range work.Open {
		pod := r.find(r.node, w.UID)
		isAwaited := func(b events.Blocker) bool { return b.Workload == pods.Label(w) && endsWithThePod(b) }
		canFinish := w.Batch && pods.Fault(pod.Shape) == ""
		if canFinish && slices.ContainsFunc(blockers, isAwaited) {
			r.noteAwaited(isAwaited)
			r.end(pod)
			finished = true
		}
	}
	return finished
}

func endsWithThePod(b events.Blocker) bool {
	return b.Reason == events.ReasonJobRunning || b.Reason == events.ReasonDoNotDisrupt || b.Reason == events.ReasonDisruptionBudget
}

func (r *run) noteAwaited(chosen func(events.Blocker) bool) {
	for _, blocker := range r.drain.Blockers() {
		if chosen(blocker) && !slices.Contains(r.awaited, blocker) {
			r.awaited = append(r.awaited, blocker)
		}
	}
}

// readLast makes the final read, or reports a change in the gates' facts. It reports whether that was news.
func (r *run) readLast(work fsm.Work) bool {
	if work.CheckAfter == 0 && !work.Gated {
		return false
	}
	if r.rules.WaitReplacements && r.startReplacements() {
		return true
	}
	facts := events.Gates{Owners: r.owners()}
	if work.Gated {
		return r.record(port.Gates(facts))
	}
	return r.record(events.Event{Type: events.TypeCheck, Check: &events.Check{After: work.CheckAfter, NodeChecked: true, Gates: &facts}})
}

func (r *run) owners() (owners []events.Owner) {
	if !r.rules.WaitReplacements {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(r.lost)) {
		first := r.lost[key][0]
		var others []*corev1.Pod
		for _, pod := range r.groups[first.Namespace][key] {
			others = append(others, pod.Record())
		}
		owner := gates.OwnerOf(r.lost[key], others, r.began)
		wanted, err := r.wantedBy(first)
		if err != nil {
			r.fault = fmt.Errorf("reading %s: %w", first.Owner, err)
		}
		owner.Wanted = wanted
		if why := r.overdrawn[key]; why != "" {
			owner.Trouble = why
		}
		owners = append(owners, owner)
	}
	return owners
}

func (r *run) wantedBy(pod events.Workload) (*int, error) {
	key := pods.GroupKey(pod)
	if count, known := r.wanted[key]; known {
		return count, nil
	}
	count, err := targets.Replicas(r.ctx, r.cluster.Client, pod.Namespace, pod.Controller)
	r.wanted[key] = count
	return count, err
}
